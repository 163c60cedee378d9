"""Fit the polynomials and tables of the float32 math functions, and write coefficients.h.

Run it as `python toolchain/fit_coefficients.py`, and then check the result with tests/simd.
"""

import math
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

HEADER = Path(__file__).parents[1] / "templates/include/npugen/simd/coefficients.h"
# From here on, the function rounds to 1.
TANH_END = 9.125
ERF_END = 3.9296875
# From here on, it rounds to 0.
ERFC_END = 10.125

erf = np.vectorize(math.erf)
erfc = np.vectorize(math.erfc)


def single(value: float) -> float:
    return float(np.float32(value))


def nodes(low: float, high: float) -> Array:
    """Points that crowd towards the ends, where a fit errs most."""
    return (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(400) + 0.5) / 400)


def minimax(basis: Array, wanted: Array) -> Array:
    """Lawson's iteration: least squares, with the worst points weighted ever more."""
    weights = np.ones(len(wanted))
    sizes = np.abs(basis).max(axis=0)
    for _ in range(100):
        root = np.sqrt(weights)
        terms = np.linalg.lstsq(basis / sizes * root[:, None], wanted * root)[0] / sizes
        weights *= np.abs(basis @ terms - wanted) + 1e-300
        weights /= weights.sum()
    return np.asarray(terms)


def fit(x: Array, wanted: Array, powers: Iterable[int], unit: Array) -> list[float]:
    """The coefficients of these powers of x, for the least error as a share of `unit`.

    They are rounded to float32 one by one, so that the later ones make up for the earlier.
    """
    basis = np.stack([x**power / unit for power in powers], axis=1)
    rest = wanted / unit
    terms = []
    for k in range(basis.shape[1]):
        terms.append(single(minimax(basis[:, k:], rest)[0]))
        rest = rest - terms[-1] * basis[:, k]
    return terms


def quartic(function: Callable[[Array], Array], low: float, high: float, at: float) -> list[float]:
    x = nodes(low, high)
    if at == 0:
        return [0.0, *fit(x, function(x), range(1, 5), function(x))]
    return fit(x - at, function(x), range(5), function(x))


def tanh_pieces() -> tuple[list[float], list[list[float]]]:
    centres, pieces = [0.0] * 32, [[0.0] * 5] * 32
    for code in range(127 * 8, 127 * 8 + 27):
        low, high = (2 ** (c // 8 - 127) * (1 + c % 8 / 8) - 17 / 16 for c in (code, code + 1))
        low, high = max(low, 0), min(high, TANH_END)
        # The last piece is centred on the end, so that it gives exactly 1 there.
        centre = 0 if low == 0 else TANH_END if high == TANH_END else (low + high) / 2
        centres[code % 32], pieces[code % 32] = centre, quartic(np.tanh, low, high, centre)
    return centres, pieces


def erf_pieces() -> list[list[float]]:
    return [quartic(erf, max(k - 0.5, 0) / 8, (k + 0.5) / 8, k / 8) for k in range(32)]


def log_reciprocal(sixteenths: int) -> float:
    """A float near 16 / sixteenths, whose logarithm is all but a float itself."""
    bits = np.float32(16 / sixteenths).view(np.int32) + np.arange(-64, 65, dtype=np.int32)
    candidates = bits.view(np.float32).astype(np.float64)
    logs = np.log(candidates)
    return float(candidates[np.abs(logs - logs.astype(np.float32)).argmin()])


def polynomials() -> Iterable[tuple[str, str, list[float]]]:
    r = nodes(-0.3467, 0.3467)
    yield "expm1_terms", "exp(r) = 1 + r + r**2 P(r)", fit(r, np.expm1(r) - r, range(2, 7), r)
    f = nodes(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    yield "log_terms", "log(1 + f) = f + f**2 P(f)", fit(f, np.log1p(f) - f, range(2, 10), f)
    x = nodes(0, 1.62)
    sine = np.sin(x)
    yield "sin_terms", "sin(x) = x + x**3 P(x**2)", fit(x, sine - x, range(3, 11, 2), sine)
    x = nodes(0, 4)
    terms = fit(x, np.log(erfc(x)) + x, range(1, 10), erf(x) / erfc(x))
    yield "log_erfc_terms", "log(1 - erf(x)) = x P(x) - x up to 4", terms
    t = nodes(2 / (2 + ERFC_END), 1)
    x = 2 / t - 2
    scaled = erfc(x) * np.exp(x * x) / t
    meaning = "erfc(x) = exp(-x**2) t P(t), where t = 2 / (2 + x)"
    yield "erfc_terms", meaning, fit(t, scaled, range(10), scaled)


def eighths() -> Iterable[tuple[str, str, list[float]]]:
    yield "exp2_eighths", "2**(k / 8)", [2 ** (k / 8) for k in range(8)]
    r = nodes(-0.0867, 0.0867)
    yield "exp_quarter_terms", "exp(r) = 1 + r P(r)", fit(r, np.expm1(r), range(1, 5), np.exp(r))
    r = nodes(-0.0434, 0.0434)
    terms = [1.0, *fit(r, np.expm1(r), range(1, 4), np.exp(r))]
    yield "exp_eighth_terms", "exp(r) / 2**64 = P(r)", [term / 2**64 for term in terms]


def tables() -> Iterable[tuple[str, str, list[float] | list[list[float]]]]:
    yield "exp2_steps", "2**(k / 32)", [2 ** (k / 32) for k in range(32)]
    r = nodes(-0.01084, 0.01084)
    yield "exp_step_terms", "exp(r) = 1 + r P(r)", fit(r, np.expm1(r), (1, 2), np.exp(r))
    reciprocals = [log_reciprocal(k if k >= 12 else k + 16) if k else 1.0 for k in range(16)]
    yield "log_reciprocals", "About 16 / k, at k % 16 for k from 12 to 24", reciprocals
    yield "log_steps", "Their logarithms, negated", [math.log(1 / value) for value in reciprocals]
    r = nodes(-1 / 26, 1 / 24)
    # Next to 1, where the step is 0, the error counts against r. Elsewhere the result is larger.
    unit = np.where(np.abs(r) < 1 / 31, np.abs(r), 0.2)
    yield "log_step_terms", "log(1 + r) = r P(r)", [1.0, *fit(r, np.log1p(r) - r, (2, 3, 4), unit)]
    centres, pieces = tanh_pieces()
    yield "tanh_centres", "Where each piece of tanh is expanded", centres
    yield "tanh_pieces", "By power, then by piece", np.transpose(pieces).tolist()
    yield "erf_pieces", "By power, then by piece", np.transpose(erf_pieces()).tolist()


def literal(values: list[float] | list[list[float]]) -> str:
    entries = (
        literal(value) if isinstance(value, list) else f"{np.float32(value)!s}f" for value in values
    )
    return "{" + ", ".join(entries) + "}"


def declaration(name: str, meaning: str, values: list[float] | list[list[float]]) -> str:
    sizes = "".join(f"[{size}]" for size in np.shape(values))
    body = textwrap.fill(literal(values), 100, initial_indent="    ", subsequent_indent="     ")
    return f"/* {meaning} */\nstatic const f32 npg_{name}{sizes} =\n{body};\n"


def main() -> None:
    parts = [
        "/* Written by toolchain/fit_coefficients.py. */\n",
        *(declaration(*entry) for entry in polynomials()),
        "#if NPG_TABLE_SIZE == 8\n",
        *(declaration(*entry) for entry in eighths()),
        "#elif NPG_TABLE_SIZE == 32",
        f"#define NPG_TANH_END {TANH_END}f\n#define NPG_ERF_END {ERF_END}f\n",
        *(declaration(*entry) for entry in tables()),
        "#endif\n",
    ]
    HEADER.write_text("\n".join(parts))


if __name__ == "__main__":
    main()
