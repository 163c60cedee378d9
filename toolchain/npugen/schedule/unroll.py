"""Writing out loops, one copy of the body for each iteration."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from npugen.ir.arith.algebra import add, call, constant
from npugen.ir.expr import TRUE
from npugen.loops.blocks import copy_of, transform
from npugen.loops.nest import Loop, Mode, Statement
from npugen.loops.plan import Plan
from npugen.passes.nesting import MOST_UNROLLED
from npugen.schedule.transformation import Level, require, transformation


@transformation(Level.NESTS)
def unroll(plan: Plan, loop: Loop) -> Plan:
    is_plain = loop.mode is Mode.SERIAL and loop.when is TRUE and not loop.parallel
    count = constant(loop.extent) or 0
    require(is_plain and 0 < count <= MOST_UNROLLED, f"a fixed extent up to {MOST_UNROLLED}")
    copies = (copy_of(loop.body, {loop.var: add(loop.start, step)}) for step in range(count))
    return plan.replacing(loop, *chain(*copies))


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
