"""Cutting an axis by its remainders, so that a transposed convolution multiplies no zeros."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from npugen.ir.arith.algebra import (
    ZERO,
    add,
    all_of,
    call,
    ceildiv,
    conjuncts,
    constant,
    is_tame,
    mul,
    replace_in,
    simplify,
    sub,
)
from npugen.ir.arith.polynomial import polynomial, slope
from npugen.ir.expr import Axis, Call, Component, Const, Expr, Reduction, Var, rewriter
from npugen.ir.program import Stage, map_stage
from npugen.loops.names import stem_of
from npugen.loops.nest import twin
from npugen.loops.plan import Phase, Plan, is_rectangular
from npugen.schedule.tiling import require_open
from npugen.schedule.transformation import Fixed, Level, require, require_within, transformation


@transformation(Level.TILING)
def split_phases(plan: Plan, stage: Stage, period: Fixed, axis: int) -> Plan:
    """Each turn takes the elements that leave one remainder, so `i % period` is fixed in it.

    A reduction with the filter `(i - r) % period == 0` then steps from one such `r` to the next.
    """
    require_open(plan, stage)
    require_within("axis", axis, 0, len(stage.axes) - 1)
    old = stage.axes[axis]
    require(is_rectangular(old) and is_tame(period), "an axis that is not cut, and an integer")
    phase = Phase(twin(old.var, name=f"{stem_of(old.var)}_phase"), ZERO, period)

    def rule(node: Expr) -> Expr:
        if isinstance(node, Component):
            return replace(node, reduction=_in_steps(node.reduction, period, phase.var))
        return node

    new = map_stage(stage, lambda x: rewriter(rule)(_stepped(x, old.var, period, phase.var)))
    part = Axis(old.var, ZERO, ceildiv(sub(old.stop, phase.var), period))
    axes = tuple(part if x.var is old.var else x for x in new.axes)
    new = replace(new, axes=axes, turns=(*new.turns, phase))
    return plan.replacing_stage(stage, new).assuming([call("ge", period, 1)])


def _stepped(expr: Expr, index: Var, period: Expr, first: Expr) -> Expr:
    """With `index * period + first` for `index`, which then leaves `//` and `%` by `period`."""

    @cache
    def visit(node: Expr) -> Expr:
        match node:
            case Call(op="floordiv" | "mod" as op, args=(a, b)) if b is period and is_tame(a):
                if (rise := slope(a, index)) not in (None, ZERO):
                    part = call(op, visit(replace_in(a, {index: first})), period)
                    return part if op == "mod" else add(part, mul(rise, index))
        if node is index:
            return add(mul(index, period), first)
        return node.with_operands(tuple(map(visit, node.operands)))

    return simplify(visit(expr))


def _in_steps(over: Reduction, period: Expr, phase: Var) -> Reduction:
    indices = {x.var for x in over.axes}
    if not all(indices.isdisjoint(x.start.free | x.stop.free) for x in over.axes):
        return over
    for condition in conjuncts(over.when):
        match condition:
            case Call(op="eq", args=(Call(op="mod", args=(a, b)), Const(value=0))) if b is period:
                used = [x for x in over.axes if x.var in a.free]
                if phase not in a.free or len(used) != 1 or not is_tame(a):
                    continue
                (axis,) = used
                rise = constant(slope(a, axis.var) or ZERO)
                if rise not in (1, -1) or axis.start is not ZERO or not is_tame(axis.stop):
                    continue
                first = call("mod", mul(polynomial(a).split(axis.var)[1].expr(), -rise), period)
                rest = all_of(x for x in conjuncts(over.when) if x is not condition)
                when, *values = (_stepped(x, axis.var, period, first) for x in (rest, *over.values))
                part = Axis(axis.var, ZERO, ceildiv(sub(axis.stop, first), period))
                axes = tuple(part if x is axis else x for x in over.axes)
                return replace(over, axes=axes, when=when, values=tuple(values))
    return over
