"""Writing out loops: short fixed ones by themselves, and others where the schedule says so."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from npugen.ir.arith.algebra import add, call, constant
from npugen.ir.costs import is_slow
from npugen.ir.expr import TRUE
from npugen.loops.blocks import copy_of, loops, nodes, statements, transform
from npugen.loops.layout import MOST_FIELDS
from npugen.loops.nest import Loop, Mode, Order, Statement
from npugen.loops.plan import Plan
from npugen.lower.loops.stage_loops import SHORT_AXIS

_MOST_NODES = 600
# Rows can share the loads of a window only once it is written out.
_MOST_IN_A_WINDOW = 1400


def unroll_short_loops(plan: Plan) -> Plan:
    def rule(statement: Statement) -> Iterator[Statement]:
        if isinstance(statement, Loop) and (count := _short_count(statement)) is not None:
            for step in range(count):
                yield from copy_of(statement.body, {statement.var: add(statement.start, step)})
        else:
            yield statement

    return replace(plan, body=transform(plan.body, rule))


def _short_count(loop: Loop) -> int | None:
    count = constant(loop.extent)
    if count is None or count < 1 or loop.mode is not Mode.SERIAL or loop.when is not TRUE:
        return None
    if loop.parallel or (loop.pinned and count > 1):
        return None
    is_innermost = not any(loops(loop.body))
    longest = SHORT_AXIS if loop.order is Order.FREE else MOST_FIELDS if is_innermost else 1
    size = sum(1 for _ in chain(nodes(loop.body), statements(loop.body)))
    is_window = loop.order is not Order.FREE and not any(map(is_slow, nodes(loop.body)))
    most = _MOST_IN_A_WINDOW if is_window else _MOST_NODES
    return count if count == 1 or (count <= longest and count * size <= most) else None


def unroll_scheduled_loops(plan: Plan) -> Plan:
    def rule(statement: Statement) -> Iterator[Statement]:
        if not isinstance(statement, Loop) or statement.mode is not Mode.UNROLL:
            yield statement
            return
        is_whole = constant(statement.extent) == statement.copies and statement.when is TRUE
        for step in range(statement.copies):
            index = add(statement.start, step)
            if is_whole:
                yield from copy_of(statement.body, {statement.var: index})
            else:
                # The last tile of a split may be short, so each copy runs once or not at all.
                stop = call("min", add(index, 1), statement.stop)
                once = replace(statement, start=index, stop=stop, mode=Mode.SERIAL, copies=1)
                yield from copy_of((once,), {})

    return replace(plan, body=transform(plan.body, rule))
