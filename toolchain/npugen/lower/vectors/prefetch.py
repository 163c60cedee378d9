"""Placing the hints that fetch memory before it is needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import ONE, ZERO, add, call, ceildiv, constant, replace_in, select, sub
from npugen.ir.arith.polynomial import polynomial, slope
from npugen.ir.costs import cycles_of
from npugen.ir.expr import FALSE, TRUE, Expr, integer
from npugen.ir.program import Role
from npugen.loops.blocks import (
    accesses,
    is_heavy,
    is_output_store,
    loops,
    nodes,
    stores_only_outputs,
    transform,
    work_of,
)
from npugen.loops.lanes import Lanes
from npugen.loops.nest import (
    Block,
    Buffer,
    If,
    Load,
    Loop,
    Mode,
    Order,
    Prefetch,
    Statement,
    Transfer,
)
from npugen.loops.plan import Plan
from npugen.lower.vectors.lookahead import LONGEST_ROW, reads_ahead, writes_ahead
from npugen.lower.vectors.streams import has_whole_lines, is_beyond_caches
from npugen.lower.vectors.traffic import Stream, elements_ahead, is_picked_by, streams_in
from npugen.runtime.targets import LINE_BYTES

_BYTES_AHEAD_IF_PICKED = 2048
_STREAM_CYCLES = 3.0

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

    jams = (x for x in loops(plan.body) if x.mode is Mode.JAM)
    jammed = {x.var for rows in jams for x in rows.body if isinstance(x, Loop)}

    def with_moves(loop: Statement) -> Iterator[Statement]:
        if isinstance(loop, Loop) and loop.mode is Mode.VECTOR:
            rule = partial(_after_its_hints, lanes=Lanes.of(loop, plan.target.lanes))
            hints = _if_not_streamed(writes_ahead(loop, plan.target.lanes, loop.var in jammed))
            loop = replace(loop, body=(*hints, *transform(loop.body, rule)))
        yield loop

    return replace(plan, body=transform(tuple(map(hinted, plan.body)), with_moves))


def _after_its_hints(fill: Statement, lanes: Lanes) -> Iterator[Statement]:
    """Dense records are one stream, of which a vector takes several lines."""
    if isinstance(fill, Transfer) and fill.buffer.role is Role.INPUT and fill.step is ONE:
        fields, buffer = constant(fill.count), fill.buffer
        if fields and lanes.step(fill.offset) is fill.count:
            first = add(fill.offset, elements_ahead(buffer, lanes.width))
            lines = range(0, fields * lanes.width, LINE_BYTES // buffer.dtype.itemsize)
            hints = (Prefetch(buffer, add(first, at)) for at in lines)
            yield from _grouped([_if_large(buffer, hints)])
    yield fill


def _if_large(buffer: Buffer, hints: Iterable[Prefetch]) -> If:
    """From a cache, the processor's own fetching keeps up, and hints cost more than they save."""
    return If(is_beyond_caches(buffer), tuple(replace(x, far=True) for x in hints), is_rare=True)


def _if_not_streamed(hints: list[Prefetch]) -> Block:
    """A large output that cannot be written past the caches has to be read into them."""
    if not hints:
        return ()
    large = _if_large(buffer := hints[0].buffer, hints)
    is_ragged = call("not", has_whole_lines(buffer))
    return _grouped([replace(large, condition=call("and", large.condition, is_ragged))])


def _grouped(hints: list[If]) -> Block:
    """Those that have one condition share a branch."""
    branches: dict[Expr, If] = {}
    for hint in (x for x in hints if x.body and x.condition is not FALSE):
        earlier = branches[hint.condition].body if hint.condition in branches else ()
        branches[hint.condition] = replace(hint, body=earlier + hint.body)
    always = branches.pop(TRUE).body if TRUE in branches else ()
    return (*always, *branches.values())


def _hints(stream: Stream, placed: _Hints) -> Iterator[tuple[Loop, If]]:
    """Each hint with the loop at whose start it goes."""
    loop, buffer, passes = stream.around[-1], stream.access.buffer, _passes(stream)
    if len(passes) > 1 and loop.var is passes[0].var:
        yield from ((x, _if_large(buffer, [hint])) for x, hint in _next_row(stream, passes, placed))
        return
    near = _BYTES_AHEAD_IF_PICKED // buffer.dtype.itemsize
    yield loop, _if_large(buffer, reads_ahead(stream, if_picked=max(near, stream.reach)))
    # The processor cannot foresee scattered rows, even in a cache.
    if slope(stream.offset, loop.var) is None and not _only_streams(loop):
        yield loop, If(call("not", is_beyond_caches(buffer)), tuple(reads_ahead(stream, near)))


def _next_row(
    stream: Stream, passes: list[Loop], placed: _Hints
) -> Iterator[tuple[Loop, Prefetch]]:
    """The first pass over a row would wait for memory, so the passes fetch a later row."""
    rows, length = stream.outside[-1], passes[0].stop
    least = ceildiv(integer(stream.reach), length)
    turn = select(call("le", length, LONGEST_ROW), call("max", least, rows.copies), 0)
    leisure = partial(_leisure, placed=placed)
    if is_picked_by(stream.offset, rows):
        yield passes[-1], stream.rows_ahead(rows, turn, sub(length, 1))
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
