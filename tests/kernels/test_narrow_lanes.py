"""8- and 16-bit integers in lanes of their own width, against NumPy's int64."""

import re

import numpy as np
import pytest
from formulas import program

from npugen.lower import lower
from npugen.lower.printer import format_plan
from npugen.runtime.targets import TARGETS

NUMPY = {
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "clip": np.clip,
    "int8": lambda x: x.astype(np.int8).astype(np.int64),
    "uint8": lambda x: x.astype(np.uint8).astype(np.int64),
}
# The dtypes of `a`, `b` and the result, a formula, and the bits of the lanes that it gets.
MAPS = [
    ("uint8 uint8 uint8", "max(min(a, b), 7)", 8),
    ("uint8 uint8 uint8", "(a * 3 - b) ^ ~(b << 2)", 8),
    ("uint8 uint8 uint8", "(a >> 3) + b // 7 + (a & 15)", 8),
    ("int8 int8 int8", "min(a, b) + abs(a) + (b >> 2)", 8),
    ("uint8 uint8 bool", "(a > b) | (a == 200)", 8),
    ("uint8 uint8 uint8", "min(a + b, 255)", 16),
    ("uint8 uint8 uint8", "abs(a - b)", 16),
    ("uint8 uint8 uint8", "(a * 77 + b * 179 + 128) >> 8", 16),
    ("uint8 uint8 uint8", "(a + b + b) // 3", 16),
    ("uint8 int8 int8", "max(a, b)", 16),
    ("uint8 uint8 int16", "uint8(a + b) - 2 * b", 16),
    ("int16 int16 int16", "max(a, b) - (a >> 9)", 16),
    ("uint16 uint16 uint16", "min(a, b) // 10", 16),
    ("uint8 uint8 uint8", "(a * b * 3) >> 9", 32),
    ("uint16 int16 int16", "min(a, b)", 32),
    ("int8 int8 int8", "(a - b) // 3", 32),
    ("int16 int16 int16", "clip(a + b, -32768, 32767)", 32),
]
FOLDS = [
    ("uint8 uint8 int64", "sum", "abs(a - b)", 16),
    ("int8 int8 int64", "sum", "min(a, b)", 8),
    ("uint8 uint8 int32", "max", "a & b", 8),
    ("int8 int8 int32", "min", "max(a, b)", 8),
    ("uint16 uint16 int64", "sum", "max(a, b)", 16),
    ("int16 int16 int32", "max", "min(a, b)", 16),
]


def indexed(formula, subscripts):
    return re.sub(r"\b[ab]\b", rf"\g<0>[{subscripts}]", formula)


def operands(dtypes):
    """Every pair of bytes, or as many pairs of words with their limits, and a ragged tail."""
    values = [np.linspace(np.iinfo(x).min, np.iinfo(x).max, 256).round().astype(x) for x in dtypes]
    return [np.resize(x.ravel(), 256 * 256 + 37) for x in np.meshgrid(*values)]


def expected(formula, a, b):
    return eval(formula, NUMPY | {"a": a.astype(np.int64), "b": b.astype(np.int64)})


def lane_bits(line, dtypes, shapes):
    tensors = {"a": f"{dtypes[0]} {shapes[0]}", "b": f"{dtypes[1]} {shapes[0]}"}
    built = lower(program(line, tensors, {"y": f"{dtypes[2]} {shapes[1]}"}), TARGETS["x86-64-v3"])
    text = format_plan(built.variants[0].plan)
    return next((bits for bits in (8, 16) if f"load_as{bits}" in text), 32)


@pytest.fixture(scope="module")
def maps(kernel):
    """All in one kernel, where each has a loop of its own."""
    inputs, outputs, lines = {}, {}, []
    for n, (dtypes, formula, _) in enumerate(MAPS):
        a, b, y = dtypes.split()
        inputs |= {f"a{n}": f"{a}[N{n}]", f"b{n}": f"{b}[N{n}]"}
        outputs[f"y{n}"] = f"{y}[N{n}]"
        lines.append(f"y{n}[i] = " + indexed(formula, "i").replace("[", f"{n}["))
    return kernel(inputs, outputs, *lines)(
        *(x for row in MAPS for x in operands(row[0].split()[:2]))
    )


@pytest.mark.parametrize("n", range(len(MAPS)), ids=[row[1] for row in MAPS])
def test_a_map_gets_the_narrowest_lanes_that_keep_its_values(maps, n):
    dtypes, formula, bits = MAPS[n]
    *given, result = dtypes.split()
    np.testing.assert_array_equal(maps[n], expected(formula, *operands(given)).astype(result))
    assert lane_bits(f"y[i] = {indexed(formula, 'i')}", dtypes.split(), ("N", "N")) == bits


@pytest.mark.slow
@pytest.mark.parametrize(("dtypes", "reducer", "formula", "bits"), FOLDS)
def test_a_fold_takes_narrow_terms(kernel, dtypes, reducer, formula, bits):
    first, second, result = dtypes.split()
    line = f"y[i] = {reducer}({indexed(formula, 'i, k')} for k in N)"
    folded = kernel({"a": f"{first}[M, N]", "b": f"{second}[M, N]"}, {"y": f"{result}[M]"}, line)
    for shape in [(4, 16393), (40, 1601), (1, 5_000_000)]:
        a, b = (np.resize(x, shape) for x in operands([first, second]))
        np.testing.assert_array_equal(
            folded(a, b), getattr(expected(formula, a, b), reducer)(axis=1)
        )
    assert lane_bits(line, dtypes.split(), ("M, N", "M")) == bits


def test_a_padded_window_is_narrow_inside_its_borders(kernel):
    inside = "0 <= i + r < H and 0 <= j + s < W"
    line = f"y[i, j] = max(x[i + r, j + s] for r in range(-1, 2) for s in range(-1, 2) if {inside})"
    dilate = kernel({"x": "uint8[H, W]"}, {"y": "uint8[H, W]"}, line)
    for shape in [(9, 64), (9, 65), (7, 331), (1, 200)]:
        x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (3, 3))
        np.testing.assert_array_equal(dilate(x), windows.max(axis=(2, 3)))


def test_a_sum_of_the_largest_terms_never_overflows_its_int32_part(kernel):
    line = "y[i] = sum(x[i, j, k] * x[i, j, k] for j in P for k in range(N - 1))"
    total = kernel({"x": "uint8[M, P, N]"}, {"y": "int64[M]"}, line)
    for p, n in [(1, 3_000_000), (60_000, 3), (40_000, 18), (20_000, 66), (9_000, 130)]:
        assert total(np.full((4, p, n), 255, np.uint8)).tolist() == [255 * 255 * p * (n - 1)] * 4
