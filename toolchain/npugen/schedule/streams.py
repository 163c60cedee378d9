"""Writing large outputs past the caches, which saves reading what they overwrite."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import ONE, call, mul, product
from npugen.ir.expr import FALSE, TRUE, Expr, integer
from npugen.ir.program import Role
from npugen.loops.blocks import accesses, is_output_store, nodes, path_to, statements
from npugen.loops.lanes import Lanes
from npugen.loops.layout import field_count
from npugen.loops.nest import (
    Buffer,
    Load,
    Loop,
    Mode,
    Parallel,
    Statement,
    Store,
    Transfer,
)
from npugen.loops.plan import Plan
from npugen.runtime.targets import LINE_BYTES, Target
from npugen.schedule.transformation import Level, require, transformation


@transformation(Level.MEMORY)
def stream(plan: Plan, loop: Loop, name: str) -> Plan:
    """For the stores of that output that fill whole lines, in the calls where it is large."""
    task, *_ = path_to(plan.body, loop)
    is_whole = loop.mode is Mode.VECTOR and not loop.predicated
    require(is_whole and isinstance(task, Parallel), "a vector loop that threads share")
    read = {node.buffer.name for node in nodes(plan.body) if isinstance(node, Load)}
    fills = (x for x in statements(plan.body) if isinstance(x, Transfer) and not x.outward)
    require(name not in read.union(x.buffer.name for x in fills), "an output that nothing reads")
    lanes, is_updated = Lanes.of(loop, plan.target), plan.mutable([name])

    def marked(statement: Statement, depth: int) -> Statement:
        if isinstance(statement, Store | Transfer):
            is_its = (statement.buffer.name, statement.buffer.role) == (name, Role.OUTPUT)
            if is_its and not is_updated and _writes_lines(statement, lanes, depth):
                return replace(statement, far=_is_far(statement.buffer, plan.target))
        deeper = depth + isinstance(statement, Loop)
        return statement.map_blocks(lambda body: tuple(marked(x, deeper) for x in body))

    done = marked(loop, -1)
    require(done != loop, "stores of an output that fill whole cache lines")
    return plan.replacing(loop, done)


def _writes_lines(write: Store | Transfer, lanes: Lanes, depth: int) -> bool:
    """Whether each cache line is written whole and at once, `depth` loops inside the vectors."""
    if isinstance(write, Transfer):
        return depth == 0
    span = lanes.loop.copies * lanes.width * write.buffer.dtype.itemsize
    is_dense = lanes.step(write.subscripts[0]) is ONE and not field_count(write.buffer)
    is_alone = sum(map(is_output_store, accesses(lanes.loop.body))) == 1
    return is_dense and (span % LINE_BYTES == 0 or (depth == 0 and is_alone))


def is_beyond_caches(buffer: Buffer, target: Target) -> Expr:
    """Whether it would be gone from the last cache before anything read it again."""
    if any(isinstance(var, Buffer) for size in buffer.shape for var in size.free):
        return FALSE
    return call("ge", product(buffer.shape), target.last_cache_bytes // buffer.dtype.itemsize)


def _is_far(buffer: Buffer, target: Target) -> Expr | None:
    is_large = is_beyond_caches(buffer, target)
    return None if is_large is FALSE else call("and", is_large, _has_whole_lines(buffer))


def _has_whole_lines(buffer: Buffer) -> Expr:
    """Where rows end inside a cache line, plain and streaming stores would fight over that line."""
    if field_count(buffer):
        return TRUE
    *outer, last = buffer.stored_axes
    rows = product(buffer.shape[axis.axis] for axis in outer)
    row = buffer.shape[last.axis] if last.part == "whole" else integer(last.block)
    ends_a_line = call("eq", call("mod", mul(row, buffer.dtype.itemsize), LINE_BYTES), 0)
    return call("or", call("eq", rows, 1), ends_a_line)
