"""Which axes run as one, and which reductions are folded in parts."""

from __future__ import annotations

from npugen.ir.arith.algebra import constant, has_data, product
from npugen.ir.places import outermost_folds
from npugen.ir.program import reads
from npugen.loops.plan import Plan
from npugen.schedule.block_scan import block_scan
from npugen.schedule.collapse import collapse, neighbours
from npugen.schedule.privatize import privatize
from npugen.schedule.rfactor import rfactor
from npugen.schedule.transformation import attempt
from npugen.strategies.goal import Goal

# Elements. An odd number of cache lines, so that the blocks in a vector's lanes share no set.
_BLOCK = 1040


def collapse_axes(plan: Plan, goal: Goal) -> Plan:
    for tensor in plan.program.arguments if plan.tuned and not goal.products else ():
        for axis, _ in reversed(list(neighbours(tensor))):
            merged = attempt(collapse, plan, tensor.name, axis)
            # Whether the axes of a broadcast input lie back to back differs from call to call.
            changed = (x for x in merged.program.arguments if x != plan.program.tensors[x.name])
            if merged is not plan and not any(x.broadcast for x in changed):
                return collapse_axes(merged, goal)
    return plan


def cut_prefixes(plan: Plan, goal: Goal) -> Plan:
    """Only where they are as much work as any other stage."""
    depths = [(x, len(x.turns) + len(x.axes)) for x in plan.program.stages if goal.chunked]
    for stage, depth in depths:
        if depth == max(each for _, each in depths):
            plan = attempt(block_scan, plan, stage, _BLOCK)
    return plan


def cut_scatters(plan: Plan, goal: Goal) -> Plan:
    for stage in plan.program.stages if goal.chunked else ():
        if any(has_data(at) for result in stage.results for at in result.subscripts):
            plan = attempt(privatize, plan, stage)
    return plan


def cut_reductions(plan: Plan, goal: Goal) -> Plan:
    for back in range(-len(plan.program.stages), 0) if goal.chunked else ():
        stage = plan.program.stages[back]
        # Where each read lacks an axis of the result, as in a product, threads have enough to do.
        is_needed = any(x.free.issuperset(axis.var for axis in stage.axes) for x in reads(stage))
        for fold in outermost_folds(stage) if is_needed else ():
            terms = constant(product(axis.stop for axis in fold.reduction.axes))
            if terms is None or terms > _BLOCK:
                plan = attempt(rfactor, plan, plan.program.stages[back], fold)
    return plan
