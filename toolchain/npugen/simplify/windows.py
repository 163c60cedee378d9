"""Counting a sliding window from its own start, so that all lanes take the same steps."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from npugen.ir.arith.algebra import ZERO, add, all_of, call, is_tame, replace_in, sub
from npugen.ir.expr import TRUE, Axis, Call, Component, Expr, Kind, Reduction
from npugen.simplify.engine import Context


def anchor_window(node: Expr, context: Context) -> Expr | None:
    """`k in range(max(i - 2, 0), i + 1)` becomes `i - 2 + k for k in 3 if i - 2 + k >= 0`."""
    if not isinstance(node, Component) or context.plan.has_named_loops(context.stage):
        return None
    return replace(
        node, reduction=reduce(_anchored, range(len(node.reduction.axes)), node.reduction)
    )


def _moves(expr: Expr) -> bool:
    return any(var.kind is Kind.INDEX for var in expr.free)


def _unclamped(limit: Expr, op: str) -> Expr:
    if isinstance(limit, Call) and limit.op == op and sum(map(_moves, limit.args)) == 1:
        return next(filter(_moves, limit.args))
    return limit


def _anchored(reduction: Reduction, at: int) -> Reduction:
    axis = reduction.axes[at]
    start, stop = _unclamped(axis.start, "max"), _unclamped(axis.stop, "min")
    if not (_moves(start) and is_tame(start) and is_tame(stop)) or _moves(sub(stop, start)):
        return reduction
    index = add(start, axis.var)
    clamps = [(axis.start, start, "ge"), (axis.stop, stop, "lt")]
    inside = all_of(
        call(op, index, next(arg for arg in limit.operands if arg is not plain))
        for limit, plain, op in clamps
        if limit is not plain
    )

    def moved(expr: Expr) -> Expr:
        return replace_in(expr, {axis.var: index})

    later = tuple(Axis(x.var, moved(x.start), moved(x.stop)) for x in reduction.axes[at + 1 :])
    # A range that data decides could be endless where the window lies outside its clamps.
    if inside is not TRUE and not all(is_tame(x.start) and is_tame(x.stop) for x in later):
        return reduction
    axes = (*reduction.axes[:at], Axis(axis.var, ZERO, sub(stop, start)), *later)
    when = call("and", inside, moved(reduction.when))
    return Reduction(reduction.reducer, axes, when, tuple(map(moved, reduction.values)))
