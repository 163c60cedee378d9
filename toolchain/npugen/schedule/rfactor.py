"""Folding a reduction in parts that a stage of their own stores, and merging those."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import (
    ZERO,
    add,
    call,
    ceildiv,
    constant,
    mul,
    product,
)
from npugen.ir.expr import (
    TRUE,
    Axis,
    Component,
    Expr,
    Kind,
    Read,
    Reduction,
    integer,
    substitute,
)
from npugen.ir.program import Result, Role, Stage, Tensor
from npugen.loops.arguments import Derived
from npugen.loops.nest import Monoid, fresh
from npugen.loops.plan import CheckStage, Plan, is_rectangular, map_stage, unused_name
from npugen.passes.places import outermost_folds
from npugen.passes.substitution import with_fresh_indices
from npugen.runtime.dtypes import DType
from npugen.schedule.transformation import Illegal, Level, require, transformation

_LEAST_ELEMENTS = integer(1 << 14)
_MOST_CHUNKS = 256
_ALIGNMENT = 64


@transformation(Level.STAGES)
def rfactor(plan: Plan, stage: Stage, fold: Expr) -> Plan:
    """Threads can share the chunks, whose limits depend on the sizes alone."""
    if not isinstance(fold, Component) or fold not in outermost_folds(stage):
        raise Illegal("a reduction that is inside no other")
    is_open = not isinstance(stage, CheckStage) and not plan.has_named_loops(stage)
    require(is_open, "a stage whose loops no directive names")
    whole, tensors = fold.reduction, dict(plan.program.tensors)
    (chunk, part), monoid = _chunks(whole, stage.axes), whole.reducer
    assert isinstance(monoid, Monoid)
    place, shape = zip(*((axis.var, axis.stop) for axis in (chunk, *stage.axes)), strict=True)
    results = []
    for at, var in enumerate(monoid.left):
        name = unused_name(f"partial_{var.name.rpartition('.')[2]}", tensors)
        tensors[name] = Tensor(name, Role.LOCAL, var.dtype, shape)
        results.append(Result(name, place, Component(var.dtype, part, at)))
    # There are few parts, so they are merged in order, which takes the least code.
    merger = replace(monoid, items=monoid.right, step=monoid.combine, commutative=False)
    merge = Reduction(
        merger, (chunk,), TRUE, tuple(Read(x.value.dtype, x.tensor, place) for x in results)
    )
    # Other reductions stay as they are, even if they hold this one.
    folds = outermost_folds(stage)
    merged = {x: replace(x, reduction=merge) if x.reduction is whole else x for x in folds}
    first = with_fresh_indices(Stage((chunk, *stage.axes), tuple(results)))
    second = map_stage(stage, partial(substitute, values=merged))
    return plan.replacing_stage(stage, first, second, tensors=tensors.values())


def _chunks(whole: Reduction, axes: tuple[Axis, ...]) -> tuple[Axis, Reduction]:
    first, *others = whole.axes
    is_short = (constant(first.stop) or _ALIGNMENT) < _ALIGNMENT
    can_cut = whole.reducer.associative and is_rectangular(first)
    require(can_cut and not is_short, "an associative reducer over a long axis of a fixed extent")
    inner = call("max", product(axis.stop for axis in (*axes, *others) if is_rectangular(axis)), 1)
    least = call("max", ceildiv(first.stop, _MOST_CHUNKS), ceildiv(_LEAST_ELEMENTS, inner))
    unit = 1 if others else _ALIGNMENT
    units = ceildiv(least, unit)
    length = mul(Derived(DType.INT64, "CHUNK", Kind.SIZE, value=units), unit)
    count = Derived(DType.INT64, "CHUNKS", Kind.SIZE, value=ceildiv(first.stop, mul(units, unit)))
    chunk = Axis(fresh("chunk"), ZERO, count)
    start = mul(chunk.var, length)
    piece = Axis(first.var, start, call("min", add(start, length), first.stop))
    return chunk, replace(whole, axes=(piece, *others))
