"""Loop distribution: work that needs no earlier turn of a loop is done ahead, in vectors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import sub
from npugen.ir.costs import cycles_of
from npugen.ir.expr import TRUE, Expr, integer, substitute, walk
from npugen.loops.blocks import copy_of, loops, loops_around, map_exprs, statements, strip_mined
from npugen.loops.nest import Allocate, Load, Loop, Mode, Order, Sort, Store, load, scratch
from npugen.loops.plan import Plan
from npugen.schedule.transformation import Level, require, require_within, transformation

_LONGEST_STRIP = 1024
# Less work than this costs no more than storing and loading its result.
_LEAST_CYCLES = 1.5


@transformation(Level.VECTORS)
def distribute(plan: Plan, loop: Loop, length: int) -> Plan:
    require_within("length", length, 1, _LONGEST_STRIP)
    is_plain = (loop.order, loop.mode, loop.when, loop.step) == (Order.KEPT, Mode.SERIAL, TRUE, 1)
    around = loops_around(plan.body, loop)
    require(
        is_plain and not loop.pinned and all(x.mode is Mode.SERIAL for x in around),
        "a plain loop that runs in order, inside plain loops",
    )
    is_innermost = all(x.extent is integer(1) for x in loops(loop.body))
    require(is_innermost and not any(isinstance(x, Sort) for x in loop.body), "an innermost loop")
    values = list(dict.fromkeys(_independent(loop)))
    require(values, "some work that needs nothing of an earlier turn")
    strips, part = strip_mined(loop, length, "strip")
    buffers = {x: scratch("ahead", x.dtype, (integer(length),)) for x in values}
    at = sub(loop.var, strips.var)
    stores = tuple(Store(buffer, (at,), x) for x, buffer in buffers.items())
    ahead = replace(part, body=stores, order=Order.FREE, mode=Mode.VECTOR, copies=2)
    loads = {x: load(buffer, at) for x, buffer in buffers.items()}
    part = replace(part, body=map_exprs(loop.body, partial(substitute, values=loads)))
    room = (Allocate(buffer, buffer.shape) for buffer in buffers.values())
    return plan.replacing(loop, replace(strips, body=(*room, *copy_of((ahead,), {}), part)))


def _independent(loop: Loop) -> Iterator[Expr]:
    """The largest such values that are worth a buffer."""
    pending = [x for statement in statements(loop.body) for x in statement.exprs]
    seen: set[Expr] = set()
    for node in pending:
        if node in seen or loop.var not in node.free:
            continue
        seen.add(node)
        if node.free & loop.changes != {loop.var}:
            pending += node.operands
        elif not isinstance(node, Load) and _work(node, loop) >= _LEAST_CYCLES:
            yield node


def _work(value: Expr, loop: Loop) -> float:
    """Without that on the counter alone, which a processor predicts."""
    nodes = (x for x in walk([value]) if loop.var in x.free)
    return sum(cycles_of(x) for x in nodes if any(isinstance(n, Load) for n in walk([x])))
