"""Scanning a long row in blocks, which lanes and threads can share."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import ZERO, add, call, cast, constant, mul, sub
from npugen.ir.builder import Builder, Element
from npugen.ir.expr import TRUE, Axis, Component, Expr, integer, substitute, walk
from npugen.ir.places import outermost_folds
from npugen.ir.program import Stage, Update, map_stage, stage_nodes, written
from npugen.loops.arguments import derived
from npugen.loops.nest import fresh
from npugen.loops.plan import Plan, fixed_part, has_sort, is_rectangular
from npugen.passes.monoids import COMBINERS, may_reorder_to_nan
from npugen.passes.prefixes import widened_sum
from npugen.passes.substitution import Instantiation, with_fresh_indices
from npugen.schedule.transformation import (
    Illegal,
    Level,
    require,
    require_within,
    transformation,
)


@transformation(Level.PREFIXES)
def block_scan(plan: Plan, stage: Stage, length: int) -> Plan:
    """Each block's prefixes start afresh, and then take in the fold of all earlier blocks."""
    require_within("length", length, 2, 1 << 20)
    is_open = type(stage) is Stage and not (stage.turns or plan.is_scheduled(stage))
    require(is_open and not plan.has_named_loops(stage), "a first assignment that is in no loop")
    along, folds = _prefixes(stage)
    # The last block is never empty, so a total has no term that an exclusive prefix would not.
    whole = call("floordiv", call("max", sub(along.stop, 1), 0), length)
    block = _axis("block", derived("BLOCKS", whole))
    covered = mul(block.stop, length)
    builder = Builder(plan.program)
    earlier = {x: _earlier(builder, widened_sum(x), stage.axes, block, length) for x in folds}

    def piece(number: Expr, *axes: Axis) -> Stage:
        first, values = mul(number, length), dict[Expr, Expr]()
        for fold, before in earlier.items():
            count = substitute(fold.reduction.axes[0].stop, {along.var: axes[-1].var})
            parts = before(number), _from(widened_sum(fold), first, count)
            values[fold] = cast(fold.dtype, call(COMBINERS[fold.reduction.reducer.name], *parts))
        every = tuple(x for each in stage.axes for x in (axes if each is along else [each]))
        moved = map_stage(stage, partial(substitute, values=values))
        moved = map_stage(moved, partial(substitute, values={along.var: add(first, axes[-1].var)}))
        return Update(every, moved.results, when=moved.when)

    when, name = fixed_part(stage.when), along.var.name
    new = [
        *(replace(x, when=when) for x in builder.stages[len(plan.program.stages) :]),
        piece(block.var, block, _axis(name, integer(length))),
        piece(block.stop, _axis(name, sub(along.stop, covered))),
    ]
    results = (replace(builder.tensors[x], mutable=True) for x in written(stage))
    tensors = [*builder.tensors.values(), *results]
    plan = plan.replacing_stage(stage, *map(with_fresh_indices, new), tensors=tensors)
    return plan.assuming([call("lt", covered, along.stop)])


def _prefixes(stage: Stage) -> tuple[Axis, list[Component]]:
    """No other range may be ragged: it could be a prefix too, which blocks would make quadratic."""
    folds = [
        x
        for x in stage_nodes(stage)
        if isinstance(x, Component) and not all(map(is_rectangular, x.reduction.axes))
    ]
    is_plain = folds and set(folds) <= set(outermost_folds(stage)) and not has_sort(stage)
    for axis in filter(is_rectangular, stage.axes) if is_plain else ():
        if all(_is_prefix(fold, axis) for fold in folds):
            return axis, folds
    raise Illegal("built-in reductions of single values over `range(t)` or `range(t + 1)`")


def _is_prefix(fold: Component, along: Axis) -> bool:
    reduction, (own, *others) = fold.reduction, fold.reduction.axes
    is_exact = reduction.reducer.name in COMBINERS and not reduction.reducer.combine
    terms = (reduction.when, *reduction.values)
    return (
        is_exact
        and not (others or may_reorder_to_nan(reduction))
        and own.start is ZERO
        and constant(sub(own.stop, along.var)) in (0, 1)
        and not any(along.var in x.free for x in terms)
        and not any(isinstance(x, Component) for x in walk(terms))
    )


def _from(fold: Component, first: Expr, count: Expr) -> Component:
    """The fold of so many terms."""
    old, own = fold.reduction, _axis(fold.reduction.axes[0].var.name, count)
    moved = Instantiation({old.axes[0].var: add(first, own.var)})
    new = replace(old, axes=(own,), when=moved(old.when), values=tuple(map(moved, old.values)))
    return replace(fold, reduction=new)


def _earlier(
    builder: Builder, fold: Component, axes: tuple[Axis, ...], block: Axis, length: int
) -> Element:
    """Adds the stages that fold all the blocks before each, and reads that by a block's number."""
    own = _from(fold, mul(block.var, length), integer(length))
    others = [axis for axis in axes if axis.var in own.free]
    place, passed = [axis.var for axis in others], _axis("passed", block.var)
    (total,) = builder.locals((*others, block), ("total", own))
    totals = replace(fold.reduction, axes=(passed,), when=TRUE, values=(total(*place, passed.var),))
    all_blocks = replace(block, stop=add(block.stop, 1))
    (before,) = builder.locals((*others, all_blocks), ("before", replace(fold, reduction=totals)))
    return partial(before, *place)


def _axis(name: str, stop: Expr) -> Axis:
    return Axis(fresh(name), ZERO, stop)
