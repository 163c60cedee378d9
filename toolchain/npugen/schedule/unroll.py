"""Writing out the iterations of a loop: all of them, or a few in each turn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from npugen.ir.arith.algebra import add, call, ceildiv, constant, mul, sub
from npugen.ir.expr import FALSE, TRUE
from npugen.loops.blocks import copy_of, loops, nested, perfect_nest, transform
from npugen.loops.dependence import can_repeat
from npugen.loops.nest import Loop, Mode, Order, Statement
from npugen.loops.plan import Plan
from npugen.passes.nesting import MOST_UNROLLED
from npugen.schedule.split import is_plain
from npugen.schedule.transformation import Level, require, require_within, transformation

_MOST_COPIES = 16


@transformation(Level.NESTS)
def unroll(plan: Plan, loop: Loop) -> Plan:
    is_plain = loop.mode is Mode.SERIAL and loop.when is TRUE and not loop.parallel
    count = constant(loop.extent) or 0
    require(is_plain and 0 < count <= MOST_UNROLLED, f"a fixed extent up to {MOST_UNROLLED}")
    steps = reversed(range(count)) if loop.descending else range(count)
    copies = (copy_of(loop.body, {loop.var: add(loop.start, step)}) for step in steps)
    return plan.replacing(loop, *chain(*copies))


@transformation(Level.ITERATIONS)
def interleave(plan: Plan, loop: Loop, copies: int, tail: str) -> Plan:
    """`tail` is `none`, which assumes whole groups, or `shift`, which moves the last group back."""
    *outer, last = perfect_nest(loop)
    require(is_plain(loop) and not any(loops(last.body)), "a perfect nest, from 0 to a size")
    require_within("copies", copies, 2, _MOST_COPIES)
    first, stop = mul(loop.var, copies), call("floordiv", loop.stop, copies)
    assumed = call("eq", call("mod", loop.stop, copies), 0)
    if tail != "none":
        may_repeat = loop.order is Order.FREE and can_repeat(loop)
        require(tail == "shift" and may_repeat, "`none`, or `shift` if iterations may repeat")
        first, stop = call("min", first, sub(loop.stop, copies)), ceildiv(loop.stop, copies)
        assumed = call("ge", loop.stop, copies)
    require(assumed is not FALSE, "an extent that the copies fit")
    bodies = [copy_of(last.body, {loop.var: add(first, at)}) for at in range(copies)]
    body = nested([*outer[1:], last] if outer else [], tuple(chain(*bodies)))
    return plan.replacing(loop, replace(loop, stop=stop, body=body)).assuming([assumed])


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
