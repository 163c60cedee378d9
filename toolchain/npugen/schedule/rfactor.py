"""Folding a reduction in parts that a stage of their own stores, and merging those."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import (
    ZERO,
    add,
    call,
    ceildiv,
    constant,
    mul,
    product,
)
from npugen.ir.builder import Builder
from npugen.ir.expr import (
    TRUE,
    Axis,
    Component,
    Expr,
    Kind,
    Reduction,
    integer,
)
from npugen.ir.places import outermost_folds
from npugen.ir.program import Stage
from npugen.loops.arguments import Derived
from npugen.loops.nest import Monoid, fresh
from npugen.loops.plan import CheckStage, Plan, is_rectangular
from npugen.runtime.dtypes import DType
from npugen.schedule.hoist import with_producer
from npugen.schedule.transformation import Illegal, Level, require, require_within, transformation

_LEAST_ELEMENTS = 1 << 14
_MOST_CHUNKS = 256
_ALIGNMENT = 64


@transformation(Level.STAGES)
def rfactor(plan: Plan, stage: Stage, fold: Expr, *, terms: int = 0) -> Plan:
    """Threads can share the chunks, whose limits depend on the sizes alone.

    A chunk has about so many `terms`, or else enough to be worth a task.
    """
    if not isinstance(fold, Component) or fold not in outermost_folds(stage):
        raise Illegal("a reduction that is inside no other")
    is_open = not isinstance(stage, CheckStage) and not plan.has_named_loops(stage)
    require(is_open and not stage.turns, "a stage in no loop, whose axes no directive names")
    require_within("terms", terms, 0, 1 << 30)
    whole, builder = fold.reduction, Builder(plan.program)
    (chunk, part), monoid = _chunks(whole, stage.axes, terms), whole.reducer
    assert isinstance(monoid, Monoid)
    names = (f"partial_{var.name.rpartition('.')[2]}" for var in monoid.left)
    states = (Component(var.dtype, part, at) for at, var in enumerate(monoid.left))
    elements = builder.locals((chunk, *stage.axes), *zip(names, states, strict=True))
    partials = tuple(read(chunk.var, *(axis.var for axis in stage.axes)) for read in elements)
    # There are few parts, so they are merged in order, which takes the least code.
    merger = replace(monoid, items=monoid.right, step=monoid.combine, commutative=False)
    merge = Reduction(merger, (chunk,), TRUE, partials)
    # Other reductions stay as they are, even if they hold this one.
    folds = outermost_folds(stage)
    merged: dict[Expr, Expr] = {
        x: replace(x, reduction=merge) if x.reduction is whole else x for x in folds
    }
    return with_producer(plan, stage, builder, merged)


def _chunks(whole: Reduction, axes: tuple[Axis, ...], terms: int) -> tuple[Axis, Reduction]:
    first, *others = whole.axes
    is_short = (constant(first.stop) or _ALIGNMENT) < _ALIGNMENT
    can_cut = whole.reducer.associative and is_rectangular(first)
    require(can_cut and not is_short, "an associative reducer over a long axis of a fixed extent")
    sizes = (x.stop for x in (*(() if terms else axes), *others) if is_rectangular(x))
    enough = ceildiv(integer(terms or _LEAST_ELEMENTS), call("max", product(sizes), 1))
    least = call("max", ceildiv(first.stop, _MOST_CHUNKS), enough)
    unit = 1 if others else _ALIGNMENT
    units = ceildiv(least, unit)
    length = mul(Derived(DType.INT64, "CHUNK", Kind.SIZE, value=units), unit)
    count = Derived(DType.INT64, "CHUNKS", Kind.SIZE, value=ceildiv(first.stop, mul(units, unit)))
    chunk = Axis(fresh("chunk"), ZERO, count)
    start = mul(chunk.var, length)
    piece = Axis(first.var, start, call("min", add(start, length), first.stop))
    return chunk, replace(whole, axes=(piece, *others))
