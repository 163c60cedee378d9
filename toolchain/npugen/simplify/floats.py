"""Rules that make float arithmetic cheaper."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations

import numpy as np

from npugen.ir.arith.algebra import call, replace_in, select, simplify
from npugen.ir.expr import TRUE, Axis, Call, Component, Const, Expr, Var, walk
from npugen.ir.program import Program, tensors_in
from npugen.passes.substitution import definition
from npugen.runtime.dtypes import DType
from npugen.simplify.engine import Context

_ONE = Const(DType.FLOAT32, 1.0)


def use_roots(node: Expr, context: Context) -> Expr | None:
    """In place of a power whose literal exponent is in quarters."""
    match node:
        case Call(op="pow", args=(base, Const(value=float(exponent)))):
            pass
        case _:
            return None
    zero, one, infinity = (Const(node.dtype, value) for value in (0.0, 1.0, math.inf))
    # Unlike a root, a power ignores the sign of a zero or an infinity.
    x = select(call("eq", base, Const(node.dtype, -math.inf)), infinity, call("add", base, zero))
    half = call("sqrt", x)
    quarter = call("sqrt", half)
    fractions = {0.25: quarter, 0.5: half, 0.75: call("mul", half, quarter)}
    if -exponent in fractions:
        return call("div", one, fractions[-exponent])
    return call("mul", x, half) if exponent == 1.5 else fractions.get(exponent)


def put_limit_last(node: Expr, context: Context) -> Expr | None:
    """Only the second operand is tested for NaN. If it changes less often, that leaves the loop."""
    match node:
        case Call(op="min" | "max", args=(a, b)) if a.dtype.is_float:
            return replace(node, args=(b, a)) if context.depth(a) < context.depth(b) else None
    return None


def use_reciprocal(node: Expr, context: Context) -> Expr | None:
    """For a divisor that is a loop invariant. The result has the same bits as the division's."""
    corrects = context.plan.tuned and context.plan.target.divides_slowly
    match node:
        case Call(op="div", args=(x, Const() as d)) if _has_exact_reciprocal(d):
            return call("mul", x, Const(d.dtype, 1 / d.value))
        case Call(dtype=DType.FLOAT32, op="div", args=(x, d)) if corrects:
            # Beside a reduction, as in a mean, one division costs nothing.
            is_reduced = any(isinstance(part, Component) for part in walk([x]))
            if context.depth(x) > context.depth(d) and not is_reduced:
                return call("div_by", x, d, call("div", _ONE, d))
    return None


def _has_exact_reciprocal(divisor: Const) -> bool:
    tiny = float(np.finfo(divisor.dtype.numpy).tiny)
    return tiny <= abs(divisor.value) <= 1 / tiny and abs(math.frexp(divisor.value)[0]) == 0.5


def use_bounded_exp(node: Expr, context: Context) -> Expr | None:
    """An exponential that cannot overflow takes fewer steps."""
    match node:
        case Call(dtype=DType.FLOAT32, op="exp", args=(x,)):
            if _sign(x) < 0 or _is_less_its_peak(x, context.axes, context.plan.program):
                return replace(node, op="exp_nonpositive")
    return None


def _sign(x: Expr) -> int:
    """1 if it is never below 0, -1 if it is never above, and 0 if that is not known."""
    match x:
        case Const(value=value):
            return (value > 0) - (value < 0)
        case Call(op="abs"):
            return 1
        case Call(op="neg", args=(a,)):
            return -_sign(a)
        case Call(op="mul", args=(a, b)):
            return 1 if a is b else _sign(a) * _sign(b)
    return 0


def _is_less_its_peak(x: Expr, axes: Mapping[Var, Axis], program: Program) -> bool:
    """True for `x[j] - max(x[k] for k in N)`, which is never positive."""
    if not (isinstance(x, Call) and x.op == "sub"):
        return False
    term, peak = x.args[0], definition(x.args[1], program)
    may_change = any(program.tensors[name].mutable for name in tensors_in(x))
    if not isinstance(peak, Component) or may_change:
        return False
    over = peak.reduction
    if over.reducer.name != "max" or over.when is not TRUE:
        return False
    for own in permutations((x for x in axes.values() if x.var in term.free), len(over.axes)):
        same = {theirs.var: ours.var for theirs, ours in zip(over.axes, own, strict=True)}
        is_inside = all(
            (theirs.start, theirs.stop) == (ours.start, ours.stop)
            for theirs, ours in zip(over.axes, own, strict=True)
        )
        if is_inside and replace_in(over.values[0], same) is simplify(term):
            return True
    return False
