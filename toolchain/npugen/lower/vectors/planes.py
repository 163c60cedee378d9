"""Splitting a large tensor of records into planes a strip at a time, and plane by plane.

Planes are often whole pages apart. Memory takes their lines much faster in runs than in turns.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import ONE, add, select
from npugen.ir.expr import FALSE, TRUE
from npugen.loops.blocks import copy_of, is_heavy, is_output_store, transform
from npugen.loops.lanes import Lanes
from npugen.loops.nest import Allocate, Loop, Mode, Order, Statement, Store, Transfer, fresh
from npugen.loops.plan import Plan
from npugen.lower.vectors.streams import is_beyond_caches

_FEWEST_PLANES = 3
_STRIP = 128


def write_planes_in_turn(plan: Plan) -> Plan:
    def rule(loop: Statement) -> Iterator[Statement]:
        if isinstance(loop, Loop) and (stores := _planes(loop, plan.target.lanes)):
            is_large = is_beyond_caches(stores[0].buffer)
            if is_large is not FALSE:
                done = select(is_large, loop.end_of_groups(_STRIP), loop.start)
                yield replace(_strips(loop, stores), stop=done)
                loop = replace(loop, start=done)
        yield loop

    is_tried = plan.tuned and not plan.program.schedule
    return replace(plan, body=transform(plan.body, rule)) if is_tried else plan


def _planes(loop: Loop, width: int) -> list[Store]:
    """The stores of a light loop that only reads records and writes the planes of one output."""
    if (loop.mode, loop.order, loop.when, loop.lean) != (Mode.VECTOR, Order.FREE, TRUE, False):
        return []
    stores = [x for x in loop.body if isinstance(x, Store) and is_output_store(x)]
    fills = [x for x in loop.body if isinstance(x, Transfer) and not x.outward]
    is_plain = all(isinstance(x, Allocate) or x in (*stores, *fills) for x in loop.body)
    if not (is_plain and fills and len(stores) >= _FEWEST_PLANES) or is_heavy(loop):
        return []
    lanes, buffer = Lanes.of(loop, width), stores[0].buffer
    are_runs = all(x.buffer is buffer and lanes.step(x.subscripts[0]) is ONE for x in stores)
    return stores if are_runs and all(x.buffer is not buffer for x in fills) else []


def _strips(loop: Loop, stores: list[Store]) -> Loop:
    first, fills = fresh(f"{loop.var.name}_strip"), [x for x in loop.body if x not in stores]
    runs = (replace(loop, start=first, stop=add(first, _STRIP), body=(*fills, x)) for x in stores)
    body = tuple(copy for run in runs for copy in copy_of((run,), {}))
    return Loop(first, loop.start, loop.stop, body, step=_STRIP)
