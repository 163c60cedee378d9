"""Simplifying, bounding and proving, each against trying every value."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npugen.ir.arith.algebra import call, cast, simplify
from npugen.ir.arith.intervals import bound
from npugen.ir.arith.prover import in_range, proves
from npugen.ir.expr import Axis, Call, Const, Kind, Var, integer
from npugen.runtime.dtypes import DType

INDEX, SIZE = Var(DType.INT64, "i", Kind.INDEX), Var(DType.INT64, "N", Kind.SIZE)
ATTR = Var(DType.INT64, "a", Kind.SMALL)
AXIS = Axis(INDEX, integer(0), SIZE)
POINTS = [
    {SIZE: n, INDEX: i, ATTR: a}
    for n, a in itertools.product(range(7), range(-3, 4))
    for i in range(n)
]
MEANINGS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "ge")},
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}


def value(expr, point):
    if isinstance(expr, Call):
        return MEANINGS[expr.op](*(value(arg, point) for arg in expr.args))
    return expr.value if isinstance(expr, Const) else point[expr]


def operations(inner):
    ops = st.sampled_from(["add", "sub", "mul", "floordiv", "mod", "min", "max"])
    return st.builds(lambda op, *args: Call(DType.INT64, op, args), ops, inner, inner)


leaves = st.sampled_from([INDEX, SIZE, ATTR]) | st.integers(-4, 4).map(integer)
expressions = st.recursive(leaves, operations, max_leaves=6)
seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@seeded
@given(expressions, expressions)
@pytest.mark.slow
def test_simplifying_keeps_the_value(a, b):
    for expr in (a, Call(DType.BOOL, "lt", (a, b))):
        assert all(value(simplify(expr), point) == value(expr, point) for point in POINTS)


@seeded
@given(expressions)
def test_bounds_enclose_every_value(expr):
    low, high = (bound(simplify(expr), [AXIS], upper=upper) for upper in (False, True))
    for point in POINTS:
        assert low is None or value(low, point) <= value(expr, point)
        assert high is None or value(expr, point) <= value(high, point)


@seeded
@given(expressions, expressions)
def test_what_is_proved_is_true(a, b):
    goal = call("le", simplify(a), simplify(b))
    assert not proves(in_range(AXIS), goal) or all(value(goal, point) for point in POINTS)


def test_a_strided_window_is_proved_to_end_inside_its_input():
    windows = Axis(INDEX, integer(0), call("add", call("floordiv", call("sub", SIZE, 3), ATTR), 1))
    known = [*in_range(windows), call("ge", ATTR, 1)]
    start = call("mul", INDEX, ATTR)
    assert proves(known, call("lt", call("add", start, 2), SIZE))
    assert not proves(known, call("lt", call("add", start, 3), SIZE))


def test_nothing_is_concluded_from_a_sum_that_may_wrap():
    wide = Var(DType.INT64, "offset", Kind.ATTR)
    assert not proves([call("lt", call("add", wide, 1), SIZE)], call("lt", wide, SIZE))


def test_a_size_keeps_its_value_as_an_int32_only_if_it_is_known_to_fit():
    narrowed = cast(DType.INT64, cast(DType.INT32, SIZE))
    goal = call("ge", narrowed, SIZE)
    assert proves([call("ge", SIZE, 0), call("lt", SIZE, 1 << 31)], goal)
    assert not proves([call("ge", SIZE, 0), call("le", SIZE, 1 << 31)], goal)
