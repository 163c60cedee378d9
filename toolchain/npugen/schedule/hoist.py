"""Making a stage of a value that the loops of another would compute again and again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from npugen.ir.builder import Builder
from npugen.ir.expr import Axis, Component, Expr, Read, substitute, walk
from npugen.ir.program import Stage, map_stage, tensors_in
from npugen.loops.plan import (
    Plan,
    all_axes,
    fixed_part,
    insert_before,
    is_rectangular,
    turns_needed,
)
from npugen.passes.stage_loops import memory_order
from npugen.passes.substitution import with_fresh_indices
from npugen.schedule.transformation import Level, require, transformation


@transformation(Level.STAGES)
def hoist(plan: Plan, stage: Stage, value: Expr) -> Plan:
    require(not plan.has_named_loops(stage), "a stage whose loops no directive names")
    require(
        value not in (x for turn in stage.turns for x in walk([turn.start, turn.stop])),
        "a value of its own",
    )
    is_sort = isinstance(value, Component) and value.reduction.reducer.sorts
    depth, inner = (
        turns_around(plan, stage, value),
        list(all_axes(stage).values())[len(stage.axes) :],
    )
    around = (*stage.turns[depth:], *memory_order(plan.program.tensors, stage), *inner)
    axes = tuple(Axis(x.var, x.start, x.stop) for x in around if x.var in value.free)
    require(
        all(map(is_rectangular, axes)) and not is_sort, "a value whose indices have fixed ranges"
    )
    values: list[Expr] = [value]
    if isinstance(value, Component):
        name, states = value.reduction.reducer.name, enumerate(value.reduction.reducer.left)
        values = [Component(var.dtype, value.reduction, at) for at, var in states]
    else:
        name = value.tensor if isinstance(value, Read) else getattr(value, "op", "value")
    builder = Builder(plan.program)
    elements = builder.locals(axes, *((name, each) for each in values))
    stored = {
        x: read(*(axis.var for axis in axes)) for x, read in zip(values, elements, strict=True)
    }
    return with_producer(plan, stage, builder, stored, depth)


def turns_around(plan: Plan, stage: Stage, value: Expr) -> int:
    """How many of the loops around `stage` a stage for `value` must stay in."""
    ragged = (
        at for at, x in enumerate(stage.turns, 1) if x.var in value.free and not is_rectangular(x)
    )
    tensors = tensors_in(value) if stage.turns else ()
    return max([turns_needed(plan.program.stages, stage, tensors), *ragged])


def with_producer(
    plan: Plan, stage: Stage, builder: Builder, values: Mapping[Expr, Expr], depth: int = 0
) -> Plan:
    """The builder's last stage goes before `stage`, in `depth` of its loops. `values` read it."""
    # The producer may be skipped, so neither the reader's ranges nor its own guard may read it.
    second = replace(map_stage(stage, partial(substitute, values=values)), axes=stage.axes)
    first = replace(builder.stages[-1], turns=stage.turns[:depth], when=fixed_part(second.when))
    stages = [second if x is stage else x for x in plan.program.stages]
    insert_before(stages, second, with_fresh_indices(first))
    return plan.with_stages(stages, builder.tensors.values())
