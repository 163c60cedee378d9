"""The table of operations, and the references of those that only lowering uses."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from formulas import program
from numpy.testing import assert_array_equal

from npugen.ir.bounds import Bounds
from npugen.ir.operations import OPERATIONS, apply, interval
from npugen.spec.diagnostics import SpecError

INTERNAL = [op for op, row in OPERATIONS.items() if row.typing is None]
FLOATS = np.float32([-math.inf, -300.5, -2.5, -0.0, 0.0, 0.1, 1.5, 70000, math.inf, math.nan])


@pytest.mark.parametrize("op", INTERNAL)
def test_a_formula_cannot_call_what_lowering_introduces(op):
    call = f"{op}({', '.join(['x[i]'] * OPERATIONS[op].arity)})"
    with pytest.raises(SpecError, match=f"unknown function `{op}`"):
        program(f"y[i] = {call}", {"x": "float32 N"}, {"y": "float32 N"})


@pytest.mark.parametrize("op", [op for op, row in OPERATIONS.items() if row.exact or row.interval])
def test_the_columns_of_an_integer_operation_agree(op):
    row = OPERATIONS[op]
    for numbers in itertools.product((-7, -1, 0, 1, 2, 5), repeat=row.arity):
        result = apply(op, *map(np.int64, numbers)).item()
        if row.exact and not (op == "pow" and numbers[1] < 0):
            assert row.exact(*numbers) == result, numbers
        if bounds := interval(op, *(Bounds(n - 1, n + 1) for n in numbers)):
            assert bounds.low <= result <= bounds.high, numbers


def test_cheaper_forms_give_what_they_stand_for():
    a, b, c = np.meshgrid(FLOATS, FLOATS, FLOATS)
    top, bottom = np.meshgrid(np.int32([-(2**21), -7, 0, 9]), np.int32([-3, 0, 2, 2**16]))
    with np.errstate(all="ignore"):
        cases = [
            ("muladd", (a, b, c), a * b + c),
            ("exp_nonpositive", (-abs(a),), np.exp(-abs(a), dtype=np.float64).astype(np.float32)),
            ("div_by", (a, b, 1 / b), a / b),
            ("floordiv_small", (top, bottom), top // bottom),
            ("mod_small", (top, bottom), top % bottom),
            ("highest", (a, b), np.maximum(a, b)),
            ("lowest", (a, b), np.minimum(a, b)),
            ("round_f16", (a,), a.astype(np.float16).astype(np.float32)),
            ("round_bf16", (a,), a.astype(ml_dtypes.bfloat16).astype(np.float32)),
        ]
    for op, operands, expected in cases:
        assert_array_equal(apply(op, *operands), expected, op, strict=True)
        single = apply(op, *(np.asarray(x.flat[-2]) for x in operands))
        assert_array_equal(single, np.asarray(expected.flat[-2]), op, strict=True)


def test_a_running_maximum_moves_only_for_a_new_extreme():
    best, moves = np.float32(-math.inf), []
    for item in np.float32([-0.0, 0.0, -1, 2, 2, -math.nan, math.nan, 3]):
        best, before = apply("highest", best, item), best
        moves.append(apply("differs", best, before).item())
    assert moves == [True, False, False, True, False, True, False, False]


def test_casts_within_limits():
    limits = np.float32(-128), np.float32(127)
    truncated = np.int32([-128, -128, -2, 0, 0, 0, 1, 127, 127, 0])
    rounded = np.int32([-128, -128, -2, 0, 0, 0, 2, 127, 127, 0])
    assert_array_equal(apply("truncate_within", FLOATS, *limits), truncated, strict=True)
    assert_array_equal(apply("round_within", FLOATS, *limits), rounded, strict=True)


def test_rounding_to_odd_lets_a_second_rounding_be_the_only_one():
    near_ties = 1 + 2.0**-11 + np.array([-(2.0**-40), 0, 2.0**-40])
    odd = apply("odd", near_ties)
    assert odd.dtype == np.float32
    assert odd.astype(np.float16).tolist() == [1, 1, 1 + 2.0**-10]
