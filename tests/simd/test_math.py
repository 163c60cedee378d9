"""The math functions are within 4 ULP of a more precise result, and right at special values.

With NPUGEN_MATH_STEP=1 every float32 is tried, for minutes a function. `-s` shows the errors.
"""

import math
import os

import numpy as np
import pytest
from simd.probe import assert_same, edge_values, operands_of

STEP = int(os.environ.get("NPUGEN_MATH_STEP", 16411))
CHUNK = 2**20

REFERENCES = {
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": lambda x: np.fromiter(map(math.erf, x.tolist()), x.dtype),
    "erfc": lambda x: np.fromiter(map(math.erfc, x.tolist()), x.dtype),
    "sin": np.sin,
    "cos": np.cos,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    **{name: getattr(np, name) for name in ("log10", "tan", "sinh", "cosh")},
    **{f"a{x}": getattr(np, f"arc{x}") for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}


def worst_error(got, exact, *operands):
    """In units in the last place. A NaN, an infinity or the sign of a zero must be just right."""
    rounded = exact.astype(got.dtype)
    special = ~np.isfinite(exact) | (exact == 0)
    assert_same(got[special], rounded[special], "special", *(x[special] for x in operands))
    assert (np.signbit(got) == np.signbit(exact))[~special].all()

    # An infinity counts as the value one step past the largest float.
    info = np.finfo(got.dtype)
    end = exact.dtype.type(2) ** info.maxexp
    got, exact = (np.clip(x[~special].astype(exact.dtype), -end, end) for x in (got, exact))
    octave = np.clip(np.frexp(exact)[1], info.minexp + 1, info.maxexp)
    errors = np.ldexp(np.abs(got - exact), info.nmant + 1 - octave)
    if not errors.size:
        return 0.0, []
    return float(errors.max()), [float(x[~special][errors.argmax()]) for x in operands]


def hard_values(dtype):
    """Where the functions change method, cancel, overflow or underflow."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    limits = np.array([info.max, info.tiny, info.smallest_subnormal], np.float64)
    quarter_turns = np.concatenate([np.arange(2000), rng.integers(0, 2**20, 20000)]) * np.pi / 2
    points = np.concatenate([np.log(limits), np.log2(limits), np.arange(320) / 32, quarter_turns])
    bits = points.astype(dtype).view(f"i{info.bits // 8}")
    sizes = np.concatenate([(bits + step).view(dtype) for step in (-1, 0, 1)])
    spread = [rng.uniform(0, end, 40000).astype(dtype) for end in (2, 10, 1.2 * np.log(info.max))]
    sizes = np.concatenate([sizes, *spread])
    return np.concatenate([sizes, -sizes, edge_values(f"f{info.bits}")])


def whole_range():
    yield hard_values(np.float32)
    for start in range(0, 2**32, STEP * CHUNK):
        bits = np.arange(start, min(start + STEP * CHUNK, 2**32), STEP)
        yield bits.astype(np.uint32).view(np.float32)


@pytest.mark.parametrize("name", REFERENCES)
def test_float32_functions(probe, name):
    error, where = max(
        worst_error(probe.apply(f"{name}_f32", x), REFERENCES[name](x.astype(np.float64)), x)
        for x in whole_range()
    )
    print(f"{name}: {error:.2f} ULP at {where}")
    assert error <= 4


def test_the_shorter_exponential_is_right_up_to_zero(probe):
    error, where = max(
        worst_error(probe.apply("exp_nonpositive_f32", x), np.exp(x.astype(np.float64)), x)
        for x in (-np.abs(values) for values in whole_range())
    )
    print(f"exp_nonpositive: {error:.2f} ULP at {where}")
    assert error <= 4
    assert probe.apply("exp_nonpositive_f32", np.float32([0, -np.inf])).tolist() == [1, 0]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a longer float than float64")
@pytest.mark.parametrize("name", REFERENCES)
def test_float64_functions(probe, name):
    x = np.concatenate([hard_values(np.float64)[::3], *operands_of("f64")])
    exact = REFERENCES[name](x.astype(np.longdouble))
    error, where = worst_error(probe.apply(f"{name}_f64", x), exact, x)
    print(f"{name}: {error:.2f} ULP at {where}")
    assert error <= 4


@pytest.mark.parametrize("t", ["f32", "f64"])
def test_powers(probe, t):
    x, y = operands_of(t, t)
    # C leaves open what a signalling NaN does to pow(1, y) and pow(x, 0).
    x, y = x * 1, y * 1
    # Bases near 1 with huge exponents need the most of the logarithm.
    rng = np.random.default_rng(0)
    bases = np.exp(rng.standard_normal(50_000) * 10 ** rng.uniform(-6, 1, 50_000)).astype(x.dtype)
    exponents = (rng.uniform(-100, 88, 50_000) / np.log(bases)).astype(x.dtype)
    x, y = np.r_[x, bases], np.r_[y, exponents]
    exact = np.power(x, y, dtype=np.float64)
    assert worst_error(probe.apply(f"pow_{t}", x, y), exact, x, y)[0] <= 1


@pytest.mark.parametrize("t", ["f32", "f64"])
def test_functions_of_two_floats(probe, t):
    y, x = operands_of(t, t)
    exact = np.arctan2(y, x, dtype=np.float64)
    assert worst_error(probe.apply(f"atan2_{t}", y, x), exact, y, x)[0] <= 4
    assert_same(probe.apply(f"copysign_{t}", y, x), np.copysign(y, x), "copysign", y, x)


@pytest.mark.parametrize("t", ["f32", "f64"])
def test_the_log_of_gamma(probe, t):
    x = np.r_[np.geomspace(1e-30, 1e30, 999), -np.arange(40) - 0.25].astype(edge_values(t).dtype)
    exact, eps = [*map(math.lgamma, x.tolist())], np.finfo(x.dtype).eps
    np.testing.assert_allclose(probe.apply(f"lgamma_{t}", x), exact, 4 * eps, 4 * eps)
    assert (
        probe.apply(f"lgamma_{t}", np.array([0, -3, 1, 2], x.dtype)).tolist()
        == [np.inf] * 2 + [0] * 2
    )


@pytest.mark.parametrize("t", ["f32", "f64"])
def test_whole_results_are_exact(probe, t):
    def apply(name, *operands):
        arrays = [np.array(operand, edge_values(t).dtype) for operand in operands]
        return probe.apply(f"{name}_{t}", *arrays).tolist()

    octaves = list(range(-149, 128))
    powers = [2.0**n for n in octaves]
    assert apply("exp2", octaves) == powers
    assert apply("log2", powers) == octaves
    assert apply("pow", [10, 3, -2, 81], [3, 5, 7, 0.5]) == [1000, 243, -128, 9]
    assert apply("exp", [0, -np.inf]) == apply("cos", [0]) + apply("log", [1]) == [1, 0]
    assert apply("sigmoid", [-np.inf, 0, 50, np.inf]) == [0, 0.5, 1, 1]
    assert apply("expm1", [-np.inf, -50]) == [-1, -1]
    assert apply("erfc", [-np.inf, -30, 0, 30, np.inf]) == [2, 2, 1, 0, 0]
    for name in ("tanh", "erf"):
        assert apply(name, [-np.inf, -30, 30, np.inf]) == [-1, -1, 1, 1]


@pytest.mark.parametrize("name", ["tanh", "erf", "sigmoid", "sin", "cos"])
def test_bounded_functions_never_pass_one(probe, name):
    x = hard_values(np.float32)
    assert np.nanmax(np.abs(probe.apply(f"{name}_f32", x))) == 1
