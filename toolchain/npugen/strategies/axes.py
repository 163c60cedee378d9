"""Which axes run as one, and which reductions are folded in parts."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from npugen.ir.arith.algebra import call, constant, mul, product
from npugen.ir.expr import FALSE, Component, Expr, Read, Var, walk
from npugen.ir.program import Stage
from npugen.loops.plan import Plan, stage_nodes
from npugen.schedule.collapse import collapse, neighbours
from npugen.schedule.grouped_axes import collapse_groups
from npugen.schedule.rfactor import is_reordered_freely, outermost_folds, rfactor
from npugen.schedule.transformation import attempt
from npugen.strategies.goal import Goal

# Each channel gets a state in memory, which must be worth filling.
_MOST_CHANNELS, _STEPS_A_CHANNEL = 64, 4


def collapse_axes(plan: Plan, goal: Goal) -> Plan:
    for tensor in plan.program.arguments if plan.tuned else ():
        for axis, _ in reversed(list(neighbours(tensor))):
            merged = attempt(collapse, plan, tensor.name, axis)
            # Whether the axes of a broadcast input lie back to back differs from call to call.
            changed = (x for x in merged.program.arguments if x != plan.program.tensors[x.name])
            if merged is not plan and not any(x.broadcast for x in changed):
                return collapse_axes(merged, goal)
    return plan


def join_groups(plan: Plan, goal: Goal) -> Plan:
    return next((joined for joined, _ in group_joins(plan)), plan) if goal.joins_groups else plan


def group_joins(plan: Plan) -> Iterator[tuple[Plan, Expr]]:
    """Each way to run groups and their channels as one axis, and when that pays."""
    for name, steps in chain.from_iterable(map(_reduced_groups, plan.program.stages)):
        size = plan.program.tensors[name].shape[-1]
        is_long = call("ge", steps, mul(size, _STEPS_A_CHANNEL))
        pays = call("and", call("le", size, _MOST_CHANNELS), is_long)
        if pays is not FALSE and (joined := attempt(collapse_groups, plan, name)) is not plan:
            yield joined, pays


def _reduced_groups(stage: Stage) -> Iterator[tuple[str, Expr]]:
    """Where a reduction takes a group's channels at each of so many steps along other axes."""
    own = {axis.var: axis.stop for axis in stage.axes}
    wholes = (x.reduction for x in stage_nodes(stage) if isinstance(x, Component))
    for whole in filter(is_reordered_freely, wholes):
        inner = {axis.var: axis.stop for axis in whole.axes}
        for read in (x for x in walk(whole.values) if isinstance(x, Read)):
            match read.subscripts:
                case (*_, Var() as group, Var() as member) if group in own and member in inner:
                    steps = product(stop for var, stop in inner.items() if var is not member)
                    if {*own, *inner} == set(read.subscripts) and not constant(steps):
                        yield read.tensor, steps


def reduce_channels_first(plan: Plan, goal: Goal) -> Plan:
    return _in_parts(plan, "channels") if plan.tuned else plan


def cut_reductions(plan: Plan, goal: Goal) -> Plan:
    return _in_parts(plan, "chunks") if goal.chunked else plan


def _in_parts(plan: Plan, parts: str) -> Plan:
    for back in range(-len(plan.program.stages), 0):
        for fold in outermost_folds(plan.program.stages[back]):
            plan = attempt(rfactor, plan, plan.program.stages[back], fold, parts)
    return plan
