"""Dissolving a stage into its readers."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.program import (
    Role,
    Stage,
    Update,
    map_stage,
    shared_turns,
    tensors_in,
    tensors_read,
    written,
)
from npugen.loops.plan import CheckStage, Plan, has_sort
from npugen.loops.refusals import refuse
from npugen.passes.substitution import inliner
from npugen.schedule.transformation import Illegal, Level, require, transformation

_DEEPEST = 120


@transformation(Level.INLINING)
def inline(plan: Plan, stage: Stage) -> Plan:
    require(is_local(plan, stage) and not plan.is_scheduled(stage), "an unscheduled local stage")
    require(can_move(plan, stage), "a stage with no sort, whose operands stay as they are")
    return _inlined(plan, stage)


def inline_on_request(plan: Plan) -> Plan:
    """Drops what nothing needs, and follows each `compute_inline()`."""
    plan = plan.with_stages(_live(plan))
    asked = {x.tensor: x for x in plan.program.schedule if x.name == "compute_inline"}
    for back in range(-len(plan.program.stages), 0):
        stage = plan.program.stages[back]
        if request := next((asked[name] for name in written(stage) if name in asked), None):
            try:
                plan = _inlined(plan, stage)
            except Illegal:
                problem = "so many stages are inlined into each other that the formula is too deep"
                help = "leave this stage to be scheduled automatically"
                raise refuse(request, problem, help) from None
    return plan


def is_local(plan: Plan, stage: Stage) -> bool:
    results = (plan.program.tensors.get(name) for name in written(stage))
    return all(tensor and tensor.role is Role.LOCAL for tensor in results)


def can_move(plan: Plan, stage: Stage) -> bool:
    """Whether its formula gives the same wherever it is read, and is cheap to say there."""
    stages, names = plan.program.stages, written(stage)
    if plan.mutable(names) or isinstance(stage, Update) or has_sort(stage):
        return False
    operands = plan.mutable(tensors_read(stage))
    for reader in readers_of(plan, stage) if operands or not stage.axes else ():
        if not tensors_in(
            *(x for turn in reader.turns for x in (turn.start, turn.stop))
        ).isdisjoint(names):
            return False
        depth, (first, last) = len(shared_turns(stage, reader)), map(stages.index, (stage, reader))
        looping = (x for x in stages[last:] if len(shared_turns(x, reader)) > depth)
        if any(operands.intersection(written(x)) for x in (*stages[first : last + 1], *looping)):
            return False
    return True


def depth_of(stage: Stage) -> int:
    return max(result.value.depth for result in stage.results)


def readers_of(plan: Plan, stage: Stage) -> list[Stage]:
    later = plan.program.stages[plan.program.stages.index(stage) + 1 :]
    return [x for x in later if not tensors_read(x).isdisjoint(written(stage))]


def _inlined(plan: Plan, stage: Stage) -> Plan:
    require(depth_of(stage) <= _DEEPEST, f"a formula that nests at most {_DEEPEST} deep")
    others = [x for x in plan.program.stages if x is not stage]
    rewrite = inliner([stage], {name for x in others for name in written(x)})
    inlined = {id(reader): map_stage(reader, rewrite) for reader in readers_of(plan, stage)}
    return plan.with_stages(inlined.get(id(other), other) for other in others)


def _live(plan: Plan) -> list[Stage]:
    """The stages without the results that nothing needs. A scheduled stage stays whole."""
    needed = {tensor.name for tensor in plan.program.with_role(Role.OUTPUT)}
    # In a loop, an earlier stage may need a later one.
    size = -1
    while size < (size := len(needed)):
        live: list[Stage] = []
        for stage in reversed(plan.program.stages):
            results = tuple(result for result in stage.results if result.tensor in needed)
            if isinstance(stage, CheckStage) or (results and plan.is_scheduled(stage)):
                results = stage.results
            if results:
                live.insert(0, replace(stage, results=results))
                needed.update(tensors_read(live[0]))
    return live
