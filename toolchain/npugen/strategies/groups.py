"""Reducing several short rows at once.

A short row waits mostly for its lanes to be merged. Rows side by side share that wait.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import call
from npugen.ir.expr import Expr
from npugen.ir.program import Role
from npugen.loops.blocks import accesses, loops, statements, transform, widest_output
from npugen.loops.lanes import dependents
from npugen.loops.nest import Block, Fold, Loop, Mode, Order, Statement
from npugen.passes.sums import needs_no_blocking
from npugen.runtime.targets import Target
from npugen.schedule.streams import is_beyond_caches
from npugen.schedule.vectorize import can_jam
from npugen.strategies.cost import shares_states

_LANE_BYTES = 4
_SHORT_ROW_BYTES = 2048


def group_rows(sketch: Block, most: int, target: Target) -> tuple[Block, list[Expr]]:
    """The sketch with up to `most` rows side by side, and what must hold for that to pay."""
    assumed: list[Expr] = []

    def rule(loop: Statement) -> Iterator[Statement]:
        if isinstance(loop, Loop) and _merges_lanes(loop):
            own = dependents(loop.body, [loop.var], of_lanes=False)
            states = max(len(own.intersection(x.targets)) for x in loop.body if isinstance(x, Fold))
            rows = most if 2 * states * most <= target.registers else most // 2
            loop = replace(loop, mode=Mode.JAM, copies=rows, body=tuple(map(_narrowed, loop.body)))
            assumed.extend(_is_short_enough(loop, target))
        yield loop

    if most == 1 or (grouped := transform(sketch, rule)) == sketch:
        return sketch, []
    folds = (x for x in statements(grouped) if isinstance(x, Fold))
    return grouped, [*assumed, *filter(None, (needs_no_blocking(x, target.lanes) for x in folds))]


def _merges_lanes(loop: Loop) -> bool:
    merges = any(isinstance(x, Fold) and shares_states(x) for x in loop.body)
    return merges and loop.order is Order.FREE and can_jam(loop)


def _narrowed(statement: Statement) -> Statement:
    """The rows hide the latency, so a loop needs no more vectors than one store takes."""
    if isinstance(statement, Loop):
        most = _LANE_BYTES // (widest_output(statement.body) or _LANE_BYTES)
        statement = replace(statement, copies=min(statement.copies, max(most, 1)))
    return statement.map_blocks(lambda body: tuple(map(_narrowed, body)))


def _is_short_enough(rows: Loop, target: Target) -> Iterator[Expr]:
    """The rows must fit the first cache, along with those of the inputs that are fetched ahead.

    Main memory serves longer rows faster one by one.
    """
    passes = [loop for loop in loops(rows.body) if loop.mode is Mode.VECTOR]
    buffers = {
        access.buffer
        for loop in passes
        for access in accesses(loop.body)
        if access.buffer in rows.changes or any(rows.var in x.free for x in access.subscripts)
    }
    column = sum(x.dtype.itemsize * (2 if x.role is Role.INPUT else 1) for x in buffers)
    inputs = sorted((x for x in buffers if x.role is Role.INPUT), key=lambda x: x.name)
    for extent in (loop.extent for loop in passes if loop.is_fixed and column):
        yield call("le", extent, target.l1_bytes // (rows.copies * column))
        for buffer in inputs:
            is_short = call("le", extent, _SHORT_ROW_BYTES // buffer.dtype.itemsize)
            yield call("or", is_short, call("not", is_beyond_caches(buffer, target)))
