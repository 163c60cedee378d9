"""Turning a mask into the range of a reduction, so that the terms that it rules out are skipped."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import (
    ZERO,
    add,
    all_of,
    call,
    conjuncts,
    constant,
    has_data,
    number,
    replace_in,
    select,
    slack,
    sub,
)
from npugen.ir.arith.intervals import bound
from npugen.ir.arith.polynomial import slope
from npugen.ir.expr import (
    TRUE,
    Axis,
    Call,
    Component,
    Const,
    Expr,
    Reduction,
    free_in,
    substitute,
)
from npugen.ir.places import outermost_folds
from npugen.ir.program import Stage, map_stage, tensors_in
from npugen.loops.contraction import multiplied, term_of
from npugen.loops.plan import Plan, is_rectangular
from npugen.passes.substitution import definition
from npugen.schedule.tile_stages import TileStages, is_finite
from npugen.schedule.tiling import require_open
from npugen.schedule.transformation import Illegal, Level, require, transformation

_NEED = "a sum or a maximum over one axis, with a mask that cuts off an end of its range"


@transformation(Level.TILING)
def skip_masked(plan: Plan, stage: Stage, fold: Expr) -> Plan:
    """The mask is a filter, or makes a maximum's term -inf or a factor of a sum's term 0."""
    require_open(plan, stage)
    if not (isinstance(fold, Component) and fold in outermost_folds(stage)):
        raise Illegal(_NEED)
    over, (axis, *others) = fold.reduction, fold.reduction.axes
    require(not others and not plan.mutable(tensors_in(fold)), _NEED)
    masks, checks = list(conjuncts(over.when)), TileStages(plan, stage.when)
    when = all_of(x for x in masks if _narrowed(axis, [x]) is axis)
    skipped: Expr | None = None
    if over.reducer.name == "max":
        masks += _mask(plan, over.values[0], -math.inf)
    elif over.reducer.name == "sum" and fold.dtype.is_float and over.when is TRUE:
        masks, skipped = _mask_of_a_sum(plan, stage, over, checks)
    part = _narrowed(axis, masks)
    require(part is not axis, _NEED)
    narrowed = replace(over, axes=(part,), when=when)
    values: dict[Expr, Expr] = {
        x: replace(x, reduction=narrowed) if x.reduction is over else x
        for x in outermost_folds(stage)
    }
    if skipped is not None:
        is_cut = call("lt", call("max", sub(part.stop, part.start), 0), sub(axis.stop, axis.start))
        values[fold] = call("add", values[fold], select(is_cut, skipped, number(fold.dtype, 0)))
    return plan.replacing_stage(
        stage, *checks.stages, map_stage(stage, partial(substitute, values=values))
    )


def _narrowed(axis: Axis, masks: Iterable[Expr]) -> Axis:
    start, stop = axis.start, axis.stop
    for margin in (x.expr() for x in map(slack, masks) if x and not has_data(x.expr())):
        rest, rise = replace_in(margin, {axis.var: ZERO}), constant(slope(margin, axis.var) or ZERO)
        start = call("max", start, sub(0, rest)) if rise == 1 else start
        stop = call("min", stop, add(rest, 1)) if rise == -1 else stop
    return Axis(axis.var, start, stop)


def _mask(plan: Plan, value: Expr, otherwise: float) -> list[Expr]:
    """Conditions of which each must hold, or `value` is `otherwise`."""
    match definition(value, plan.program):
        case Call(op="select", args=(condition, _, Const(value=other))) if other == otherwise:
            return list(conjuncts(condition))
        case Call(op="select", args=(condition, Const(value=other), _)) if other == otherwise:
            return [call("not", x) for x in _disjuncts(condition)]
    return []


def _disjuncts(condition: Expr) -> Iterator[Expr]:
    match condition:
        case Call(op="or", args=args):
            yield from itertools.chain(*map(_disjuncts, args))
        case _:
            yield condition


def _mask_of_a_sum(
    plan: Plan, stage: Stage, over: Reduction, checks: TileStages
) -> tuple[list[Expr], Expr]:
    """The mask, and a skipped term. That is 0 or NaN, once the factors that vary are finite."""
    (axis,), masks, varying = over.axes, list[Expr](), list[Expr]()
    one = number(over.values[0].dtype, 1)

    def skipped(term: Expr) -> Expr:
        match term:
            case _ if axis.var not in term.free:
                return term
            case Call(op="mul", args=args):
                return multiplied(map(skipped, args))
            case Call(op="div" | "div_by", args=(a, b, *_)) if axis.var not in b.free:
                return call("div", skipped(a), b)
            case Call(op="exp" | "exp_nonpositive", args=(Call(op="sub", args=(z, r)),)):
                if axis.var not in r.free and not masks and (found := _mask(plan, z, -math.inf)):
                    masks.extend(found)
                    return call("exp", call("sub", Const(z.dtype, -math.inf), r))
            case _ if not masks and (found := _mask(plan, term, 0)):
                masks.extend(found)
                return number(term.dtype, 0)
        varying.append(term)
        return one

    value = skipped(term_of(over))
    cuts = (x for x in masks if _narrowed(axis, [x]) is not axis)
    rows = free_in(cuts) & {x.var for x in stage.axes}
    # Otherwise the check would take as long as the terms that it saves.
    is_cheap = is_rectangular(axis) and all(rows.isdisjoint(x.free) for x in varying)
    require(is_cheap or not varying, "other factors that are the same for all rows of the mask")
    for factor, end in itertools.product(varying, _ends(axis, masks, stage.axes)):
        checks.check(stage.turns, (*stage.axes[:-1], end, *stage.axes[-1:]), is_finite(factor))
    return masks, value


def _ends(axis: Axis, masks: Iterable[Expr], rows: Sequence[Axis]) -> Iterator[Axis]:
    """The parts of `axis` that the masks cut off for any of the `rows`."""
    part = _narrowed(axis, masks)
    if part.start is not axis.start:
        stop = bound(part.start, rows, upper=True) or axis.stop
        yield replace(axis, stop=call("min", stop, axis.stop))
    if part.stop is not axis.stop:
        start = bound(part.stop, rows, upper=False) or axis.start
        yield replace(axis, start=call("max", start, axis.start))
