"""Hints for data that streams through the caches: fetch it early, and write it past them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.expr import TRUE, Call, Const, Expr, integer
from npugen.ir.program import Role
from npugen.lower.algebra import ONE, ZERO, add, call, cast, constant, mul, product, replace_in, sub
from npugen.lower.lanes import Lanes
from npugen.lower.layout import field_count, stored_axes
from npugen.lower.nest import (
    Block,
    Buffer,
    Do,
    If,
    Load,
    Loop,
    Mode,
    Parallel,
    Prefetch,
    Statement,
    Store,
    Transfer,
    accesses,
    nodes,
    statements,
)
from npugen.lower.plan import Plan
from npugen.lower.polynomial import polynomial, slope
from npugen.lower.prepare import OUTER_INDEX
from npugen.runtime.dtypes import DType

_BYTES_AHEAD = 2048
_BYTES_AHEAD_IN_ROWS = 512
# An output this large would be gone from the last cache before anything read it.
_FAR_BYTES = float(16 << 20)


def hint_streams(plan: Plan) -> Plan:
    if not plan.tuned:
        return plan
    read = {node.buffer for node in nodes(plan.body) if isinstance(node, Load)}
    read |= {x.buffer for x in statements(plan.body) if isinstance(x, Transfer) and not x.outward}
    return replace(plan, body=tuple(_hinted(x, plan.target.lanes, read) for x in plan.body))


def _hinted(root: Statement, width: int, read: set[Buffer]) -> Statement:
    if not isinstance(root, Parallel):
        return root
    body = _Hinter(width, read).block(root.body, (), None)
    flags = dict.fromkeys(
        x.far for x in statements(body) if isinstance(x, Store | Transfer) and x.far
    )
    fences = (If(far, (Do(Call(DType.INT64, "stream_fence", ())),)) for far in flags)
    return replace(root, body=(*body, *fences))


class _Hinter:
    def __init__(self, width: int, read: set[Buffer]) -> None:
        self.width, self.read = width, read
        self.fetched: set[tuple[Buffer, Expr]] = set()

    def block(self, block: Block, around: tuple[Loop, ...], lanes: Lanes | None) -> Block:
        done: list[Statement] = []
        for statement in block:
            if isinstance(statement, Loop):
                inside = Lanes.of(statement, self.width) if statement.mode is Mode.VECTOR else lanes
                body = self.block(statement.body, (*around, statement), inside)
                statement = replace(statement, body=body)
            elif statement.children:
                statement = statement.map_blocks(lambda body: self.block(body, around, lanes))
            elif lanes is not None and not lanes.loop.lean:
                loads = (x for x in accesses((statement,)) if isinstance(x, Load))
                done += [hint for load in loads for hint in self._prefetch(load, around, lanes)]
                if isinstance(statement, Store) and self._is_streamed(statement, around, lanes):
                    statement = replace(statement, far=_is_far(statement.buffer))
                    if any(
                        isinstance(x, Load) and x.when is not TRUE for x in nodes(lanes.loop.body)
                    ):
                        done += _prefetch_unless_far(statement)
                elif isinstance(statement, Transfer) and around[-1].var is lanes.loop.var:
                    if statement.outward and self._is_write_only(statement.buffer):
                        statement = replace(statement, far=_is_far(statement.buffer))
            done.append(statement)
        return tuple(done)

    def _prefetch(self, load: Load, around: tuple[Loop, ...], lanes: Lanes) -> Iterator[Prefetch]:
        (offset,), loop = load.subscripts, around[-1]
        if load.buffer.role is not Role.INPUT or lanes.step(offset) is not ONE:
            return
        # What some loop reads again and again is in the cache already.
        if any(x.var not in offset.free for x in around if _advances(x, around)):
            return
        # One hint serves a later pass over the same row, and a stencil's neighbours.
        row = polynomial(replace_in(offset, {loop.var: ZERO, lanes.loop.var: ZERO}))
        key = load.buffer, (row - row.constant).expr()
        if key in self.fetched:
            return
        self.fetched.add(key)
        outside = around[: _position(lanes.loop, around)]
        groups = [(x.var, x.copies) for x in outside if x.mode is Mode.JAM]
        groups += [(loop.var, x.step) for x in outside if x.var is loop.start and x.step > 1]
        if groups and slope(offset, groups[0][0]) is not None:
            # Rows are taken a few at a time, so fetch the next few.
            ahead = replace_in(offset, {groups[0][0]: add(*groups[0])})
        elif loop.var is lanes.loop.var:
            ahead = add(offset, _BYTES_AHEAD // load.buffer.dtype.itemsize)
        elif (step := slope(offset, loop.var)) is not None:
            # Down a column, each row is a stream of its own.
            distance = _BYTES_AHEAD if constant(step) else _BYTES_AHEAD_IN_ROWS
            ahead = add(offset, distance // load.buffer.dtype.itemsize)
        else:
            # Rows picked by data: fetch those of the next turn of the loop outside the vectors.
            outer = [x for x in outside if x.var in offset.free]
            if not outer or any(outer[-1].var in x.control for x in around):
                return
            turn = call("min", add(outer[-1].var, 1), sub(outer[-1].stop, 1))
            ahead = replace_in(offset, {outer[-1].var: turn})
        yield Prefetch(load.buffer, ahead)

    def _is_write_only(self, buffer: Buffer) -> bool:
        return buffer.role is Role.OUTPUT and buffer not in self.read

    def _is_streamed(self, store: Store, around: tuple[Loop, ...], lanes: Lanes) -> bool:
        (offset,), loop = store.subscripts, around[-1]
        if not self._is_write_only(store.buffer) or field_count(store.buffer):
            return False
        # Each cache line must be written whole, and at once.
        span = lanes.loop.copies * self.width * store.buffer.dtype.itemsize
        return lanes.step(offset) is ONE and (loop.var is lanes.loop.var or span % 64 == 0)


def _prefetch_unless_far(store: Store) -> Iterator[Statement]:
    """A stencil's rows often end inside a line, and then need the lines that they overwrite."""
    if store.far is not None:
        ahead = add(store.subscripts[0], _BYTES_AHEAD // store.buffer.dtype.itemsize)
        yield If(call("not", store.far), (Prefetch(store.buffer, ahead),))


def _position(loop: Loop, around: tuple[Loop, ...]) -> int:
    return [x.var for x in around].index(loop.var)


def _advances(loop: Loop, around: tuple[Loop, ...]) -> bool:
    """Whether it does more than deal out the range of a loop inside it."""
    return loop.var.name != OUTER_INDEX.name and not any(loop.var in x.control for x in around)


def _is_far(buffer: Buffer) -> Expr | None:
    if any(isinstance(var, Buffer) for size in buffer.shape for var in size.free):
        return None
    size: Expr = Const(DType.FLOAT64, float(buffer.dtype.itemsize))
    for extent in buffer.shape:
        size = call("mul", size, cast(DType.FLOAT64, extent))
    is_large = call("ge", size, Const(DType.FLOAT64, _FAR_BYTES))
    # Where rows end inside a cache line, plain and streaming stores would fight over that line.
    *outer, last = stored_axes(buffer)
    rows = product(buffer.shape[axis.axis] for axis in outer)
    row = buffer.shape[last.axis] if last.part == "whole" else integer(last.block)
    has_whole_lines = call("eq", call("mod", mul(row, buffer.dtype.itemsize), 64), 0)
    if field_count(buffer):
        return is_large
    return call("and", is_large, call("or", call("eq", rows, 1), has_whole_lines))
