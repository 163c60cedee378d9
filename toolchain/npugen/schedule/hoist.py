"""Making a stage of a value that the loops of another would compute again and again."""

from __future__ import annotations

from functools import partial

from npugen.ir.expr import Component, Expr, Read, substitute
from npugen.ir.program import Result, Role, Stage, Tensor
from npugen.loops.plan import Plan, all_axes, is_rectangular, map_stage, unused_name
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
    place, shape = tuple(axis.var for axis in axes), tuple(axis.stop for axis in axes)
    tensors, results = dict(plan.program.tensors), []
    for each in values:
        tensor = Tensor(unused_name(name, tensors), Role.LOCAL, each.dtype, shape)
        tensors[tensor.name] = tensor
        results.append(Result(tensor.name, place, each))
    stored = {x.value: Read(x.value.dtype, x.tensor, place) for x in results}
    first = with_fresh_indices(Stage(axes, tuple(results)))
    second = map_stage(stage, partial(substitute, values=stored))
    return plan.replacing_stage(stage, first, second, tensors=tensors.values())
