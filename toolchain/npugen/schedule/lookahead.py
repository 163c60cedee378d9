"""How far ahead of a loop's accesses to fetch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import (
    ONE,
    add,
    call,
    ceildiv,
    constant,
    product,
    replace_in,
    select,
    sub,
)
from npugen.ir.arith.polynomial import slope
from npugen.ir.expr import integer, walk
from npugen.loops.layout import Stride
from npugen.loops.nest import OUTER_INDEX, Load, Loop, Prefetch, Store
from npugen.runtime.targets import Target
from npugen.schedule.traffic import Stream, elements_ahead, group_size, is_picked_by

_BYTES_AHEAD_IN_COLUMNS = 512
# The next row is fetched only if it can wait in the second cache.
LONGEST_ROW = 1 << 16


def reads_ahead(stream: Stream, if_picked: int) -> Iterator[Prefetch]:
    """Rows that data picks are fetched about `if_picked` elements ahead."""
    loop, offset = stream.around[-1], stream.offset
    rows = next((x for x in stream.outside if group_size(x) > 1), None)
    if rows and slope(offset, rows.var) is not None:
        yield stream.rows_ahead(rows, group_size(rows), stream.vector.var)
    elif loop is stream.vector and stream.outside and is_picked_by(offset, stream.outside[-1]):
        yield from _picked_rows(stream, stream.outside[-1], if_picked)
    elif (bands := _bands(stream)) is not None:
        # A short way along these rows lies the next of them, which is in use already.
        least = stream.reach
        band = sub(stream.moved({bands.var: add(bands.var, 1)}).offset, offset)
        yield stream.ahead(select(call("le", band, LONGEST_ROW), call("max", band, least), least))
    elif (step := slope(offset, loop.var)) is not None:
        # Down a column, each row is a stream of its own.
        along = loop.var is stream.vector.var or constant(step)
        size = stream.access.buffer.dtype.itemsize
        yield stream.ahead(stream.reach if along else _BYTES_AHEAD_IN_COLUMNS // size)
    elif outer := [x for x in stream.outside if x.var in offset.free]:
        yield from _picked_rows(stream, outer[-1], if_picked)


def writes_ahead(loop: Loop, target: Target, is_jammed: bool) -> list[Prefetch]:
    """For a band of rows that a vector loop writes at once, which the processor cannot foresee."""
    stores = [x for x in loop.body if isinstance(x, Store) and x.far]
    offsets = [x.subscripts[0] for x in stores]
    if len({x.buffer for x in stores}) != 1:
        return []
    buffer, pitch = stores[0].buffer, sub(offsets[1], offsets[0]) if offsets[1:] else None
    is_band = is_jammed or (isinstance(pitch, Stride) and pitch.axis == -2)
    if not is_band or any(loop.changes & x.free != {loop.var} for x in offsets):
        return []
    return [Prefetch(buffer, add(x, elements_ahead(buffer, target))) for x in offsets]


def _bands(stream: Stream) -> Loop | None:
    """The loop over a stencil's bands of rows, of which the last moves back to end with them."""
    if not stream.outside or stream.vector is not stream.around[-1]:
        return None
    bands, reads_data = stream.outside[-1], any(isinstance(x, Load) for x in walk([stream.offset]))
    is_uneven = slope(stream.offset, bands.var) is None and bands.var.name != OUTER_INDEX.name
    return bands if is_uneven and not reads_data else None


def _picked_rows(stream: Stream, outer: Loop, elements: int) -> Iterator[Prefetch]:
    """For rows that data picks: those of a later turn of the loop outside the vectors."""
    if any(outer.var in x.control for x in stream.around):
        return
    inside = stream.around[len(stream.outside) :]
    each = product(x.extent for x in inside if x.is_fixed or x is stream.vector)
    turns = call("max", ceildiv(integer(elements), call("max", each, 1)), group_size(outer))
    row = stream.moved({outer.var: call("min", add(outer.var, turns), sub(outer.stop, 1))})
    yield row
    # Rows need not start on a cache line, and nothing else would fetch their last one.
    if slope(row.offset, stream.vector.var) is ONE:
        end = replace_in(row.offset, {stream.vector.var: sub(stream.vector.stop, 1)})
        yield replace(row, offset=end)
