"""Arranging loops that run in order, so that their state stays near and threads have work."""

from __future__ import annotations

from npugen.ir.arith.algebra import ONE, constant
from npugen.ir.arith.polynomial import slope
from npugen.ir.expr import Var
from npugen.ir.program import Role, Stage, Tensor, reads
from npugen.loops.blocks import loops, perfect_nest
from npugen.loops.nest import Loop, Order, Store
from npugen.loops.plan import Plan
from npugen.schedule.carry import cache_write, carry
from npugen.schedule.distribute import distribute
from npugen.schedule.hoist_loop import hoist_loop, partners_of
from npugen.schedule.transformation import attempt
from npugen.strategies.goal import Goal, for_each_loop

# Elements. With shorter runs of memory, two threads would fetch each other's lines.
_STRIP = 1024
_AHEAD = 128


def cache_states(plan: Plan, goal: Goal) -> Plan:
    for output in plan.program.with_role(Role.OUTPUT):
        if output.mutable and any(_is_revisited(output, stage) for stage in plan.program.stages):
            plan = attempt(cache_write, plan, output.name)
    return plan


def _is_revisited(output: Tensor, stage: Stage) -> bool:
    """True of a loop's state, and of a recurrence along the axis that lies contiguous."""
    counters = {turn.var for turn in stage.turns}
    for result in (x for x in stage.results if x.tensor == output.name and counters):
        if all(isinstance(at, Var) and at not in counters for at in result.subscripts):
            return True
        last = output.stored_axes[-1].axis
        others = {x.subscripts[last] for x in reads(stage) if x.tensor == output.name}
        if result.subscripts[last] in counters and others - {result.subscripts[last]}:
            return True
    return False


def hoist_independent_loops(plan: Plan, goal: Goal) -> Plan:
    return for_each_loop(plan, _hoisted)


def _hoisted(plan: Plan, turns: Loop) -> Plan:
    nests = (
        perfect_nest(x) for x in turns.body if isinstance(x, Loop) and turns.order is Order.KEPT
    )
    for inner in next(nests, []):
        if partners := partners_of(turns, inner):
            if _runs_along_rows(list(filter(None, partners))):
                return hoist_loop(plan, turns, inner, strip=_STRIP)
            plan = hoist_loop(plan, turns, inner)
            return _hoisted(plan, next(x for x in loops(plan.body) if x.var is turns.var))
    return plan


def _runs_along_rows(partners: list[Loop]) -> bool:
    """Whether each turn does little but pass over rows in memory, which are best taken whole."""
    if any(loop.pinned or any(loops(loop.body)) for loop in partners):
        return False
    moving = [
        (loop.var, access)
        for loop in partners
        for access in loop.accesses
        if any(loop.var in at.free for at in access.subscripts)
    ]
    lasts = [
        slope(x.subscripts[x.buffer.stored_axes[-1].axis], var)
        for var, x in moving
        if x.buffer.role is not Role.LOCAL
    ]
    # A local that the turns fill may need no memory at all, once its loop is innermost.
    fills = any(isinstance(x, Store) and _is_filled(x) for _, x in moving)
    return set(lasts) == {ONE} and not fills


def _is_filled(store: Store) -> bool:
    is_plain = len(store.subscripts) > 1 and all(isinstance(x, Var) for x in store.subscripts)
    return is_plain and store.buffer.mutable and store.buffer.role is Role.LOCAL


def carry_elements(plan: Plan, goal: Goal) -> Plan:
    for loop in [x for x in loops(plan.body) if x.order is Order.KEPT]:
        for name in dict.fromkeys(x.buffer.name for x in loop.body if isinstance(x, Store)):
            plan = attempt(
                carry, plan, next(x for x in loops(plan.body) if x.var is loop.var), name
            )
    return plan


def distribute_loops(plan: Plan, goal: Goal) -> Plan:
    """Those that no vector loop is around."""

    def choose(plan: Plan, loop: Loop) -> Plan:
        has_stores = any(isinstance(x, Store) for x in loop.accesses)
        is_short = (constant(loop.extent) or _AHEAD) < plan.target.lanes
        return attempt(distribute, plan, loop, _AHEAD) if has_stores and not is_short else plan

    return for_each_loop(plan, choose) if plan.tuned else plan
