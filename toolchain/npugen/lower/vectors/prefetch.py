"""Fetching inputs before they are needed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from npugen.ir.expr import FALSE, TRUE, Expr, integer, walk
from npugen.lower.blocks import (
    accesses,
    is_output_store,
    loops,
    nodes,
    stores_only_outputs,
)
from npugen.lower.integers.algebra import (
    ONE,
    ZERO,
    add,
    call,
    ceildiv,
    constant,
    product,
    replace_in,
    select,
    sub,
)
from npugen.lower.integers.polynomial import polynomial, slope
from npugen.lower.nest import Block, Buffer, If, Load, Loop, Mode, Order, Prefetch, Statement
from npugen.lower.operations import cycles_of
from npugen.lower.plan import Plan
from npugen.lower.stages.prepare import OUTER_INDEX
from npugen.lower.vectors.cost import is_heavy, work_of
from npugen.lower.vectors.streams import is_beyond_caches
from npugen.lower.vectors.traffic import Stream, group_size, is_picked_by, streams_in

_BYTES_AHEAD_IN_COLUMNS = 512
_STREAM_CYCLES = 3.0
# The next row is fetched only if it can wait in the second cache.
_LONGEST_ROW = 1 << 16

_Hints = dict[Statement, list[If]]


def add_prefetches(plan: Plan) -> Plan:
    hints: _Hints = {}
    for root in plan.body if plan.tuned else ():
        seen: set[tuple[Buffer, Expr]] = set()
        for stream in streams_in((root,), (), None, plan.target.lanes):
            # One hint serves a later pass over the same row, and a stencil's neighbours.
            row = polynomial(
                replace_in(
                    stream.offset, {x.var: ZERO for x in stream.around[len(stream.outside) :]}
                )
            )
            if (key := (stream.access.buffer, (row - row.constant).expr())) not in seen:
                seen.add(key)
                for loop, hint in _hints(stream, hints):
                    hints.setdefault(loop, []).append(hint)

    def hinted(statement: Statement) -> Statement:
        own = _grouped(hints.get(statement, []))
        return statement.map_blocks(lambda body: (*own, *map(hinted, body)))

    return replace(plan, body=tuple(map(hinted, plan.body)))


def _grouped(hints: list[If]) -> Block:
    """Those that have one condition share a branch."""
    branches: dict[Expr, Block] = {}
    for hint in (x for x in hints if x.body and x.condition is not FALSE):
        branches[hint.condition] = branches.get(hint.condition, ()) + hint.body
    always = branches.pop(TRUE, ())
    return (*always, *(If(*branch, is_rare=True) for branch in branches.items()))


def _hints(stream: Stream, placed: _Hints) -> Iterator[tuple[Loop, If]]:
    """Each hint with the loop at whose start it goes."""
    loop, access = stream.around[-1], stream.access
    # From a cache, the processor's own fetching keeps up, and hints cost more than they save.
    passes, is_large = _passes(stream), is_beyond_caches(access.buffer)
    if len(passes) > 1 and loop.var is passes[0].var:
        yield from ((x, If(is_large, (hint,))) for x, hint in _next_row(stream, passes, placed))
    else:
        is_scattered = slope(stream.offset, loop.var) is None and not _only_streams(loop)
        yield loop, If(TRUE if is_scattered else is_large, tuple(_ahead(stream)))


def _next_row(
    stream: Stream, passes: list[Loop], placed: _Hints
) -> Iterator[tuple[Loop, Prefetch]]:
    """The first pass over a row would wait for memory, so the passes fetch a later row."""
    rows, length = stream.outside[-1], passes[0].stop
    least = ceildiv(integer(stream.reach), length)
    turn = select(call("le", length, _LONGEST_ROW), call("max", least, rows.copies), 0)
    leisure = partial(_leisure, placed=placed)
    if len(passes) == 2 or rows.copies > 1 or any(map(is_heavy, passes)):
        later = max(passes[1:], key=leisure)
        yield later, stream.rows_ahead(rows, turn, later.var)
        return
    # Memory should never be idle. Each pass takes half of what those with more leisure leave.
    ranks = sorted(passes, key=leisure, reverse=True)
    done: Expr = ZERO
    for loop in passes:
        every = 1 << min(ranks.index(loop) + 1, len(passes) - 1)
        hint = stream.rows_ahead(rows, turn, add(done, call("floordiv", loop.var, every)))
        yield loop, replace(hint, every=every)
        done = add(done, call("floordiv", length, every))


def _has_edges(loop: Loop) -> bool:
    return any(isinstance(x, Load) and x.when is not TRUE for x in nodes(loop.body))


def _only_streams(loop: Loop) -> bool:
    is_map = loop.mode is Mode.VECTOR and loop.order is Order.FREE and not _has_edges(loop)
    return is_map and not is_heavy(loop) and stores_only_outputs(loop.body)


def _leisure(loop: Loop, placed: _Hints) -> float:
    """How long the loop takes for each line that it fetches. A store is time in which to fetch."""
    outputs = sum(map(is_output_store, accesses(loop.body)))
    cycles = sum(map(cycles_of, work_of(loop)))
    lines = 1 + len(placed.get(loop, ()))
    return (cycles + _STREAM_CYCLES * outputs) / lines


def _passes(stream: Stream) -> list[Loop]:
    """The vector loops that go over the stream's row one after another."""
    if not stream.outside or stream.around[-1].var is not stream.vector.var:
        return []
    rows, own = stream.outside[-1], stream.vector
    if slope(stream.offset, rows.var) in (None, ZERO) and not is_picked_by(stream.offset, rows):
        return []
    vectors = (x for x in loops(rows.body) if x.mode is Mode.VECTOR and not any(loops(x.body)))
    return [x for x in vectors if (x.start, x.stop) == (own.start, own.stop) and x.start is ZERO]


def _ahead(stream: Stream) -> Iterator[Prefetch]:
    loop, offset = stream.around[-1], stream.offset
    rows = next((x for x in stream.outside if group_size(x) > 1), None)
    if rows and slope(offset, rows.var) is not None:
        yield stream.rows_ahead(rows, group_size(rows), stream.vector.var)
    elif loop is stream.vector and stream.outside and is_picked_by(offset, stream.outside[-1]):
        yield from _picked_rows(stream, stream.outside[-1])
    elif (bands := _bands(stream)) is not None:
        # A short way along these rows lies the next of them, which is in use already.
        least = stream.reach
        band = sub(stream.moved({bands.var: add(bands.var, 1)}).offset, offset)
        yield stream.ahead(select(call("le", band, _LONGEST_ROW), call("max", band, least), least))
    elif (step := slope(offset, loop.var)) is not None:
        # Down a column, each row is a stream of its own.
        along = loop.var is stream.vector.var or constant(step)
        size = stream.access.buffer.dtype.itemsize
        yield stream.ahead(stream.reach if along else _BYTES_AHEAD_IN_COLUMNS // size)
    elif outer := [x for x in stream.outside if x.var in offset.free]:
        yield from _picked_rows(stream, outer[-1])


def _bands(stream: Stream) -> Loop | None:
    """The loop over a stencil's bands of rows, of which the last moves back to end with them."""
    if not stream.outside or stream.vector is not stream.around[-1]:
        return None
    bands, reads_data = stream.outside[-1], any(isinstance(x, Load) for x in walk([stream.offset]))
    is_uneven = slope(stream.offset, bands.var) is None and bands.var.name != OUTER_INDEX.name
    return bands if is_uneven and not reads_data else None


def _picked_rows(stream: Stream, outer: Loop) -> Iterator[Prefetch]:
    """For rows that data picks: those of a later turn of the loop outside the vectors."""
    if any(outer.var in x.control for x in stream.around):
        return
    inside = stream.around[len(stream.outside) :]
    each = product(x.extent for x in inside if x.is_fixed or x is stream.vector)
    wanted = integer(2 * stream.reach)
    turns = call("max", ceildiv(wanted, call("max", each, 1)), group_size(outer))
    row = stream.moved({outer.var: call("min", add(outer.var, turns), sub(outer.stop, 1))})
    yield row
    # Rows need not start on a cache line, and nothing else would fetch their last one.
    if slope(row.offset, stream.vector.var) is ONE:
        end = replace_in(row.offset, {stream.vector.var: sub(stream.vector.stop, 1)})
        yield replace(row, offset=end)
