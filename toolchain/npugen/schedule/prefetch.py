"""Placing the hints that fetch memory before it is needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

from npugen.ir.arith.algebra import ONE, ZERO, add, call, ceildiv, constant, select, sub
from npugen.ir.arith.polynomial import slope
from npugen.ir.costs import cycles_of
from npugen.ir.expr import FALSE, TRUE, Expr, integer
from npugen.ir.program import Role
from npugen.loops.blocks import (
    accesses,
    is_heavy,
    is_hint,
    is_output_store,
    loops,
    loops_around,
    nodes,
    statements,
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
from npugen.runtime.targets import LINE_BYTES, Target
from npugen.schedule.lookahead import LONGEST_ROW, reads_ahead, writes_ahead
from npugen.schedule.streams import has_whole_lines, is_beyond_caches
from npugen.schedule.traffic import Stream, elements_ahead, is_picked_by, streams_in
from npugen.schedule.transformation import Illegal, Level, require, transformation

_BYTES_AHEAD_IF_PICKED = 2048
_STREAM_CYCLES = 3.0


@transformation(Level.MEMORY)
def prefetch(plan: Plan, loop: Loop, load: Expr) -> Plan:
    """Fetches what that load of `loop` will read some way on, or in a later row."""
    stream = next((x for x in streams_in(plan, loop) if x.access is load), None)
    if stream is None:
        raise Illegal("a load of neighbours from an input, which moves on with every loop")
    hints: dict[int, tuple[Loop, list[If]]] = {}
    for host, hint in _hints(stream):
        hints.setdefault(id(host), (host, []))[1].append(hint)
    require(any(_grouped(own) for _, own in hints.values()), "a load whose next place is known")
    for host, own in hints.values():
        earlier = list(takewhile(is_hint, host.body))
        branches = [x if isinstance(x, If) else If(TRUE, (x,)) for x in earlier]
        body = (*_grouped(branches + own), *host.body[len(earlier) :])
        plan = plan.replacing(host, replace(host, body=body))
    return plan


@transformation(Level.MEMORY)
def prefetch_records(plan: Plan, loop: Loop) -> Plan:
    """Dense records are one stream, of which a vector takes several lines."""
    lanes = Lanes.of(loop, plan.target)

    def rule(fill: Statement) -> Iterator[Statement]:
        if isinstance(fill, Transfer) and fill.buffer.role is Role.INPUT and fill.step is ONE:
            fields, buffer = constant(fill.count), fill.buffer
            if fields and lanes.step(fill.offset) is fill.count:
                first = add(fill.offset, elements_ahead(buffer, plan.target))
                lines = range(0, fields * lanes.width, LINE_BYTES // buffer.dtype.itemsize)
                hints = (Prefetch(buffer, add(first, at)) for at in lines)
                yield from _grouped([_if_large(buffer, hints, plan.target)])
        yield fill

    body = transform(loop.body, rule)
    require(loop.mode is Mode.VECTOR and body != loop.body, "a vector loop that caches records")
    return plan.replacing(loop, replace(loop, body=body))


@transformation(Level.MEMORY)
def prefetch_stores(plan: Plan, loop: Loop) -> Plan:
    """A large output that cannot be written past the caches has to be read into them."""
    is_jammed = any(x.mode is Mode.JAM and loop in x.body for x in loops_around(plan.body, loop))
    hints = writes_ahead(loop, plan.target, is_jammed) if loop.mode is Mode.VECTOR else []
    require(hints, "a vector loop that streams a band of rows")
    large = _if_large(buffer := hints[0].buffer, hints, plan.target)
    is_ragged = call("and", large.condition, call("not", has_whole_lines(buffer)))
    body = (*_grouped([replace(large, condition=is_ragged)]), *loop.body)
    return plan.replacing(loop, replace(loop, body=body))


def _if_large(buffer: Buffer, hints: Iterable[Prefetch], target: Target) -> If:
    """From a cache, the processor's own fetching keeps up, and hints cost more than they save."""
    far = tuple(replace(x, far=True) for x in hints)
    return If(is_beyond_caches(buffer, target), far, is_rare=True)


def _grouped(hints: list[If]) -> Block:
    """Those that have one condition share a branch."""
    branches: dict[Expr, If] = {}
    for hint in (x for x in hints if x.body and x.condition is not FALSE):
        earlier = branches[hint.condition].body if hint.condition in branches else ()
        branches[hint.condition] = replace(hint, body=earlier + hint.body)
    always = branches.pop(TRUE).body if TRUE in branches else ()
    return (*always, *branches.values())


def _hints(stream: Stream) -> Iterator[tuple[Loop, If]]:
    """Each hint with the loop at whose start it goes."""
    loop, buffer, passes = stream.around[-1], stream.access.buffer, _passes(stream)
    if_large = partial(_if_large, buffer, target=stream.target)
    if len(passes) > 1 and loop.var is passes[0].var:
        yield from ((x, if_large([hint])) for x, hint in _next_row(stream, passes))
        return
    near = _BYTES_AHEAD_IF_PICKED // buffer.dtype.itemsize
    yield loop, if_large(reads_ahead(stream, if_picked=max(near, stream.reach)))
    # The processor cannot foresee scattered rows, even in a cache.
    if slope(stream.offset, loop.var) is None and not _only_streams(loop):
        is_small = call("not", is_beyond_caches(buffer, stream.target))
        yield loop, If(is_small, tuple(reads_ahead(stream, near)))


def _next_row(stream: Stream, passes: list[Loop]) -> Iterator[tuple[Loop, Prefetch]]:
    """The first pass over a row would wait for memory, so the passes fetch a later row."""
    rows, length = stream.outside[-1], passes[0].stop
    least = ceildiv(integer(stream.reach), length)
    turn = select(call("le", length, LONGEST_ROW), call("max", least, rows.copies), 0)
    if is_picked_by(stream.offset, rows):
        yield passes[-1], stream.rows_ahead(rows, turn, sub(length, 1))
    if len(passes) == 2 or rows.copies > 1 or any(map(is_heavy, passes)):
        later = max(passes[1:], key=_leisure)
        yield later, stream.rows_ahead(rows, turn, later.var)
        return
    # Memory should never be idle. Each pass takes half of what those with more leisure leave.
    ranks = sorted(passes, key=_leisure, reverse=True)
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


def _leisure(loop: Loop) -> float:
    """How long the loop takes for each line that it fetches. A store is time in which to fetch."""
    outputs = sum(map(is_output_store, accesses(loop.body)))
    cycles = sum(map(cycles_of, work_of(loop)))
    lines = 1 + len({x.buffer for x in statements(loop.body) if isinstance(x, Prefetch)})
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
