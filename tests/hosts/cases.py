"""Calls of the operators in specs.yaml that every host must get right, or refuse."""

from typing import NamedTuple

import numpy as np
import pytest

from npugen.runtime.dtypes import DType


class Case(NamedTuple):
    op: str
    inputs: list
    attrs: dict
    expected: object  # The outputs, or a pattern of the error.


def _ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape), dtype=dtype).reshape(shape)


_X, _X64, _W, _B = _ramp(2, 3, 5), _ramp(3, 5, dtype=float), _ramp(5), _ramp(4, 1, 1, 5)
_ALL = {"gain": 2.0, "shift": 3, "negate": True, "pair": [4.0, 1.0], "extra": [7, 8], "cap": -50.0}
_ROWS = np.random.default_rng(0).random((900, 700), np.float32)
_MASK = np.array([True, False, True])
_ONE = np.array(1, np.float32)
_INTS = _ramp(3, 5, dtype=np.int32)
_EXACT, _TENTH = {"gain": 1 / 3, "pair": [0.7, 0.0], "cap": 1e300}, float(np.float32(0.1))

RIGHT = {
    "all given": Case("affine", [_X, _W, _B], _ALL, [np.minimum(-(_X * _W * 2 + _B + 13), -50)]),
    "defaults": Case("affine", [_X64], {}, [_X64 * 0.1 + 0.5]),
    "a gap": Case("affine", [_X, None, _W], {"gain": 2.0}, [_X * 2 + _W]),
    "empty": Case("affine", [_X[:0], _W], {}, [_X[:0]]),
    "threads": Case("row_peak", [_ROWS], {}, [_ROWS.argmax(1), _ROWS.max(1)]),
    "rank 0": Case("row_peak", [_W], {}, [np.array(4), np.array(4, np.float32)]),
    "gather": Case("lookup", [_X[0], np.array([2, 0])], {}, [_X[0, [2, 0]]]),
    "scalar": Case("thin", [_X[0], np.array(3, np.float32)], {"step": 2}, [_X[0, :, ::2] * 3]),
    "names": Case("awkward", [_ONE, None, _ONE], {"T": 5}, [_ONE * 8]),
    "64-bit floats": Case("affine", [np.ones(2)], _EXACT, [np.full(2, 1 / 3 + 0.5 + 0.7)]),
    "a rounded default": Case(
        "affine", [np.ones(1)], {"gain": _TENTH}, [np.ones(1) * _TENTH + 0.5]
    ),
    "column and row": Case("outer_sum", [_INTS[:, :1], _INTS[0]], {}, [_INTS[:, :1] + _INTS[0]]),
    "number and matrix": Case("outer_sum", [_INTS[1, 1, ...], _INTS], {}, [_INTS + 6]),
    "1 beside 0": Case("outer_sum", [_INTS[:1], _INTS[:0, :1]], {}, [_INTS[:0]]),
    "by value": Case("head", [_W, np.array([2])], {}, [_W[:2]]),
}
for _dtype in DType:
    _a, _b = np.array([[1, 2, 0], [0, 0, 3]]).astype(_dtype.numpy)
    RIGHT[_dtype.value] = Case("choose", [_MASK, _a, _b], {}, [np.where(_MASK, _a, _b)])

WRONG = {
    "sizes": Case("affine", [_X, _W[:4]], {}, r"'weight' has shape \(4,\).* of 'x'"),
    "rank": Case("lookup", [_W, np.array([0])], {}, "must have 2 axes"),
    "index": Case("lookup", [_X[0], np.array([1, 3])], {}, "lookup: .*table"),
    "limit": Case("thin", [_X[0], _ONE], {"step": 0}, "`step` must be at least 1"),
    "length": Case("affine", [_X], {"pair": [1.0]}, "'pair' has length 1"),
    "no broadcast": Case("outer_sum", [_INTS, _INTS[:2]], {}, "must be 1 or M"),
    "no maximum": Case("row_peak", [_X[..., :0]], {}, "row_peak: "),
}

right_cases = pytest.mark.parametrize("case", RIGHT.values(), ids=RIGHT)
wrong_cases = pytest.mark.parametrize("case", WRONG.values(), ids=WRONG)

TWICE = ("twice", "x[...] * 2")
GELU = """g (float[m, n] x) => (float[m, n] y)
    <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    scaled = Div(x, root)  curve = Erf(scaled)  step = Add(curve, one)
    product = Mul(x, step)  y = Mul(product, half)
}"""


def assert_outputs(actual, case):
    for found, expected in zip(actual, case.expected, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
