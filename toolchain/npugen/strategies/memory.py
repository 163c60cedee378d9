"""What is fetched ahead or written past the caches, to keep memory busy."""

from __future__ import annotations

from itertools import dropwhile

from npugen.ir.arith.algebra import ZERO, replace_in
from npugen.ir.arith.polynomial import polynomial, slope
from npugen.ir.costs import cycles_of
from npugen.ir.expr import Var
from npugen.ir.program import Role
from npugen.loops.blocks import accesses, is_output_store, loops_around, work_of
from npugen.loops.lanes import Lanes
from npugen.loops.layout import is_unit
from npugen.loops.nest import Buffer, Load, Loop, Mode, Order
from npugen.loops.plan import Plan
from npugen.schedule.prefetch import group_size, loads_of, passes_over, prefetch
from npugen.schedule.streams import stream
from npugen.schedule.transformation import attempt
from npugen.strategies.goal import Goal, is_few, loop_at, loop_paths

_STORE_CYCLES = 3.0


def stream_outputs(plan: Plan, goal: Goal) -> Plan:
    for path in list(loop_paths(plan.body)) if plan.tuned else ():
        loop = loop_at(plan.body, path)
        changed = {x.name for x in loop.changes if isinstance(x, Buffer) and x.role is Role.OUTPUT}
        for name in sorted(changed) if loop.mode is Mode.VECTOR else ():
            plan = attempt(stream, plan, loop_at(plan.body, path), name)
    return plan


def prefetch_streams(plan: Plan, goal: Goal) -> Plan:
    """One hint serves a later pass over the same row, and a stencil's neighbours."""
    served = set()
    for path in sorted(loop_paths(plan.body)) if plan.tuned else ():
        loop = loop_at(plan.body, path)
        around = [*loops_around(plan.body, loop), loop]
        inside = list(dropwhile(lambda x: x.mode is not Mode.VECTOR, around))
        for load in loads_of(loop) if inside and not inside[0].predicated else ():
            row = polynomial(replace_in(load.subscripts[0], {x.var: ZERO for x in inside}))
            key = path[0], load.buffer, row - row.constant
            moving = [x for x in around if x.var in load.free or not is_few(x, plan, goal)]
            if key not in served and _is_stream(load, moving, Lanes.of(inside[0], plan.target)):
                served.add(key)
                plan = _fetched(plan, loop_at(plan.body, path), load)
    return plan


def _is_stream(load: Load, around: list[Loop], lanes: Lanes) -> bool:
    """What some loop visits again and again is in the cache already."""
    dealers = frozenset[Var]().union(*(x.control for x in around))
    moving = (x.var for x in around if x.var not in dealers and not x.var.is_outer_batch)
    return load.free.issuperset(moving) and is_unit(lanes.step(load.subscripts[0]))


def _fetched(plan: Plan, loop: Loop, load: Load) -> Plan:
    around = [*loops_around(plan.body, loop), loop]
    at, vector = next((at, x) for at, x in enumerate(around) if x.mode is Mode.VECTOR)
    outside = [x for x in around[:at] if x.var in load.free and not x.var.is_outer_batch]
    rows = next((x for x in outside if group_size(x) > 1), outside[-1] if outside else vector)
    # The first pass over a row waits for memory, so the one with most else to do fetches the next.
    host = max(passes_over(rows, loop)[1:], key=_cycles, default=loop)
    is_one_run = group_size(rows) == 1 and slope(load.subscripts[0], rows.var) is not None
    # The turns of an ordered loop may go backwards, or take only a strip of each row.
    is_one_run = is_one_run and not (rows.order is Order.KEPT and rows is not vector)
    along = vector if is_one_run and host is loop else rows
    return attempt(prefetch, plan, loop, load, along, host)


def _cycles(loop: Loop) -> float:
    """A store is time in which to fetch."""
    outputs = sum(map(is_output_store, accesses(loop.body)))
    return sum(map(cycles_of, work_of(loop))) + _STORE_CYCLES * outputs
