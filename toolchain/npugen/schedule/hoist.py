"""Making a stage of a value that the loops of another would compute again and again."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from npugen.ir.builder import Builder
from npugen.ir.expr import Component, Expr, Read, substitute
from npugen.ir.program import Stage
from npugen.loops.plan import Plan, all_axes, is_rectangular, map_stage
from npugen.passes.stage_loops import memory_order
from npugen.passes.substitution import with_fresh_indices
from npugen.schedule.transformation import Level, require, transformation


@transformation(Level.STAGES)
def hoist(plan: Plan, stage: Stage, value: Expr) -> Plan:
    require(not plan.has_named_loops(stage), "a stage whose loops no directive names")
    inner = list(all_axes(stage).values())[len(stage.axes) :]
    axes = tuple(
        axis
        for axis in (*memory_order(plan.program.tensors, stage), *inner)
        if axis.var in value.free
    )
    require(all(map(is_rectangular, axes)), "a value whose indices have fixed ranges")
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
    return with_producer(plan, stage, builder, stored)


def with_producer(plan: Plan, stage: Stage, builder: Builder, values: Mapping[Expr, Expr]) -> Plan:
    """The builder's last stage goes before `stage`, whose `values` then read it."""
    first = with_fresh_indices(builder.stages[-1])
    second = map_stage(stage, partial(substitute, values=values))
    stages = (
        x for each in plan.program.stages for x in ([first, second] if each is stage else [each])
    )
    return plan.with_stages(stages, builder.tensors.values())
