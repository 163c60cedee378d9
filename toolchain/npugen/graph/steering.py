"""Branches, and ways to make them go where the trial inputs do not take them.

A rule rewrites a branch as an expression, so that nodes and formulas are steered alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from npugen.graph.nodes.pointwise import COMPARISONS
from npugen.ir.expr import Call, Cast, Const, Expr
from npugen.runtime.dtypes import DType

CLAMPS = ("min", "max")
BRANCHING = (*CLAMPS, *COMPARISONS)

_FLOAT, _BOOL = DType.FLOAT64, DType.BOOL
_ZERO = Const(_FLOAT, 0.0)


@dataclass(frozen=True)
class Branch:
    """A clamp or a comparison of values that depend on the inputs.

    `bound` is its other operand, where that is one fixed number.
    """

    place: Hashable
    op: str = field(compare=False)
    bound: float | None = field(compare=False)
    description: str = field(compare=False)

    @property
    def is_at_edge(self) -> bool:
        """Whether only NaN or an infinity can turn it."""
        return self.bound is not None and not math.isfinite(self.bound)


Rule = Callable[[Call], Expr]
Steering = Mapping[Branch, Rule]


def pinned(way: bool, branch: Call) -> Expr:
    """The branch, always going one way."""
    return branch.args[way] if branch.op in CLAMPS else Const(_BOOL, way)


def poisoned(way: bool, clamp: Call) -> Expr:
    """The clamp of floats, giving NaN wherever it goes one way."""
    goes = Call(_BOOL, "lt" if way else "gt", clamp.args)
    if not clamp.dtype.is_float:
        return clamp
    return Call(clamp.dtype, "select", (goes, Const(clamp.dtype, math.nan), clamp))


def scrambled(frequency: float, sign: int, bound: float | None, branch: Call) -> Expr:
    """The branch, decided by a pseudo-random order of its operands' values. `sign` reverses it.

    `max(x, c)` and `x if c < x else c` still agree, but no longer with `x`, nor with a test of
    `2 * x`. Given a `bound`, only where one operand is that number is the decision changed.
    """
    a, b = (x if x.dtype is _FLOAT else Cast(_FLOAT, _FLOAT, x) for x in branch.args)
    angle = _call("mul", _call("sub", _logarithm(a), _logarithm(b)), frequency)
    is_equality = branch.op in ("eq", "ne")
    wave = _call("mul", _call("cos" if is_equality else "sin", angle), sign)
    if branch.op in CLAMPS:
        takes_first = _test("lt" if branch.op == "min" else "gt", wave, _ZERO)
        steered = Call(branch.dtype, "select", (takes_first, *branch.args))
    else:
        steered = _test({"eq": "gt", "ne": "le"}.get(branch.op, branch.op), wave, _ZERO)
    applies = _test("not", _test("isnan", wave))
    if bound is not None:
        slack = abs(bound) * 1e-7 * branch.args[0].dtype.is_float
        at_bound = (_test("le", _call("abs", _call("sub", x, bound)), slack) for x in (a, b))
        applies = _test("and", applies, _test("or", *at_bound))
    return Call(branch.dtype, "select", (applies, steered, branch))


def _logarithm(x: Expr) -> Expr:
    """Of the size of `x`, and shifted where that is negative, so that `-x` differs from `x`."""
    shift = _call("select", _test("lt", x, _ZERO), 0.7, 0)
    return _call("add", _call("log", _call("max", _call("abs", x), 1e-300)), shift)


def _call(op: str, *args: Expr | float, dtype: DType = _FLOAT) -> Call:
    operands = (x if isinstance(x, Expr) else Const(_FLOAT, float(x)) for x in args)
    return Call(dtype, op, tuple(operands))


def _test(op: str, *args: Expr | float) -> Call:
    return _call(op, *args, dtype=_BOOL)
