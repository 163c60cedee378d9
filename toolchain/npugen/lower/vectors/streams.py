"""Writing large outputs past the caches, which saves reading what they overwrite."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import ONE, call, cast, mul, product
from npugen.ir.expr import FALSE, TRUE, Call, Const, Expr, integer
from npugen.ir.program import Role
from npugen.loops.blocks import accesses, is_output_store, nodes, statements
from npugen.loops.lanes import Lanes
from npugen.loops.layout import field_count
from npugen.loops.nest import Block, Buffer, Do, If, Load, Loop, Mode, Parallel, Store, Transfer
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType
from npugen.runtime.targets import LINE_BYTES

# An output this large would be gone from the last cache before anything read it.
_FAR_BYTES = float(16 << 20)


def stream_outputs(plan: Plan) -> Plan:
    if not plan.tuned:
        return plan
    read = {node.buffer for node in nodes(plan.body) if isinstance(node, Load)}
    read |= {x.buffer for x in statements(plan.body) if isinstance(x, Transfer) and not x.outward}

    def marked(block: Block, lanes: Lanes | None, depth: int) -> Block:
        done = []
        for statement in block:
            if isinstance(statement, Loop) and statement.mode is Mode.VECTOR and not statement.lean:
                body = marked(statement.body, Lanes.of(statement, plan.target.lanes), 0)
                statement = replace(statement, body=body)
            elif isinstance(statement, Store | Transfer) and lanes and statement.buffer not in read:
                if statement.buffer.role is Role.OUTPUT and _writes_lines(statement, lanes, depth):
                    statement = replace(statement, far=_is_far(statement.buffer))
            else:
                deeper = depth + isinstance(statement, Loop)
                statement = statement.map_blocks(partial(marked, lanes=lanes, depth=deeper))
            done.append(statement)
        return tuple(done)

    def fenced(task: Parallel) -> Parallel:
        body = marked(task.body, None, 0)
        flags = (x.far for x in statements(body) if isinstance(x, Store | Transfer) and x.far)
        fence = Do(Call(DType.INT64, "stream_fence", ()))
        return replace(task, body=(*body, *(If(far, (fence,)) for far in dict.fromkeys(flags))))

    return replace(plan, body=tuple(fenced(x) if isinstance(x, Parallel) else x for x in plan.body))


def _writes_lines(write: Store | Transfer, lanes: Lanes, depth: int) -> bool:
    """Whether each cache line is written whole and at once, `depth` loops inside the vectors."""
    if isinstance(write, Transfer):
        return depth == 0
    span = lanes.loop.copies * lanes.width * write.buffer.dtype.itemsize
    is_dense = lanes.step(write.subscripts[0]) is ONE and not field_count(write.buffer)
    is_alone = sum(map(is_output_store, accesses(lanes.loop.body))) == 1
    return is_dense and (span % LINE_BYTES == 0 or (depth == 0 and is_alone))


def is_beyond_caches(buffer: Buffer) -> Expr:
    if any(isinstance(var, Buffer) for size in buffer.shape for var in size.free):
        return FALSE
    size: Expr = Const(DType.FLOAT64, float(buffer.dtype.itemsize))
    for extent in buffer.shape:
        size = call("mul", size, cast(DType.FLOAT64, extent))
    is_large = call("ge", size, Const(DType.FLOAT64, _FAR_BYTES))
    return is_large if isinstance(is_large, Const) else Call(DType.BOOL, "flag", (is_large,))


def _is_far(buffer: Buffer) -> Expr | None:
    is_large = is_beyond_caches(buffer)
    return None if is_large is FALSE else call("and", is_large, has_whole_lines(buffer))


def has_whole_lines(buffer: Buffer) -> Expr:
    """Where rows end inside a cache line, plain and streaming stores would fight over that line."""
    if field_count(buffer):
        return TRUE
    *outer, last = buffer.stored_axes
    rows = product(buffer.shape[axis.axis] for axis in outer)
    row = buffer.shape[last.axis] if last.part == "whole" else integer(last.block)
    ends_a_line = call("eq", call("mod", mul(row, buffer.dtype.itemsize), LINE_BYTES), 0)
    return call("or", call("eq", rows, 1), ends_a_line)
