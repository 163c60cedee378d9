"""Fetching memory before it is needed."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import ZERO, add, call, ceildiv, mul, product, replace_in, select, sub
from npugen.ir.arith.polynomial import polynomial, slope
from npugen.ir.expr import FALSE, TRUE, Expr, integer, walk
from npugen.ir.program import Role
from npugen.loops.blocks import accesses, changed_in, loops, loops_around
from npugen.loops.layout import Stride
from npugen.loops.nest import If, Load, Loop, Mode, Order, Prefetch
from npugen.loops.plan import Plan
from npugen.schedule.streams import is_beyond_caches
from npugen.schedule.transformation import Illegal, Level, require, transformation

# A later row is fetched only if it can wait in the second cache.
_LONGEST_ROW = 1 << 16


@transformation(Level.MEMORY)
def prefetch(plan: Plan, loop: Loop, load: Expr, along: Loop, host: Loop) -> Plan:
    """`host` fetches what that load of `loop` reads some turns of `along` later.

    `host` is `loop` itself, or another pass over the same row.
    """
    around = [*loops_around(plan.body, loop), loop]
    vector = next((x for x in around if x.mode is Mode.VECTOR), None)
    if not (vector and isinstance(load, Load) and load in loads_of(loop)):
        raise Illegal("a load of an input, in a vector loop")
    is_outer = along in around[: around.index(vector)]
    require(along is vector or is_outer, "the vector loop, or one around it")
    is_plain = along.when is TRUE and not any(along.var in x.control for x in around)
    require(is_plain, "a loop that skips nothing, and sets the range of no other")
    require(host is loop or (is_outer and host in passes_over(along, loop)), "a pass over that row")
    (offset,), reach = load.subscripts, plan.target.prefetch_bytes // load.buffer.dtype.itemsize
    column: Expr = host.var if loop is vector else vector.var
    # From a cache, the processor's own fetching keeps up, and hints cost more than they save.
    when = is_beyond_caches(load.buffer, plan.target)
    require(when is not FALSE, "an input that may be larger than the caches")
    if any(isinstance(x, Load) and along.var in x.free for x in walk([offset])):
        # Data picks the row. It need not start on a cache line, so its last one is fetched too.
        row = product(x.extent for x in around[around.index(vector) :] if x.is_fixed or x is vector)
        turns = call("max", ceildiv(integer(reach), call("max", row, 1)), group_size(along))
        later = call("min", add(along.var, turns), sub(along.stop, 1))
        columns = column, sub(vector.stop, 1)
        places = [replace_in(offset, {vector.var: x, along.var: later}) for x in columns]
    else:
        require(slope(offset, loop.var) is not None, "a load whose next place is known")
        apart = sub(replace_in(offset, {along.var: add(along.var, group_size(along))}), offset)
        if is_outer and loop is vector and group_size(along) > 1:
            column = _as_one_stream(offset, along, host, plan.target.lanes)
        is_near = call("le", apart, _LONGEST_ROW) if vector.var not in apart.free else FALSE
        ahead = select(is_near, call("max", apart, reach), reach)
        places = [add(replace_in(offset, {vector.var: column}), ahead)]
    hints, body = [Prefetch(load.buffer, x) for x in places], host.body
    is_shared = isinstance(body[0], If) and body[0].condition is when
    branch = If(when, (*(body[0].children if is_shared else ()), *hints), is_rare=True)
    return plan.replacing(host, replace(host, body=(branch, *body[is_shared:])))


def _as_one_stream(offset: Expr, rows: Loop, host: Loop, lanes: int) -> Expr:
    """Memory serves one stream faster than several, so a group of dense rows is fetched in turn."""
    pitch, count = slope(offset, rows.var), group_size(rows)
    if not isinstance(pitch, Stride):
        return host.var
    written_out = polynomial(offset).split(pitch)[0].constant
    row = add(call("mod", sub(rows.var, rows.start), count), written_out)
    is_dense = call("eq", pitch, host.stop)
    shift = mul(row, select(is_dense, sub(lanes, pitch), 0))
    return add(mul(host.var, select(is_dense, count, 1)), shift)


def loads_of(loop: Loop) -> list[Load]:
    """Of inputs, where the place is known as a turn starts, and not those of loops inside."""
    inner = changed_in(loop.body)
    found = (x for x in accesses(loop.body) if isinstance(x, Load) and x.buffer.role is Role.INPUT)
    return [x for x in found if loop.var in x.free and inner.isdisjoint(x.free)]


def passes_over(rows: Loop, vector: Loop) -> list[Loop]:
    """`vector` and the later loops that go over the same row, all directly inside `rows`."""
    own = (x for x in loops(rows.body) if not (loops_around(rows.body, x) or any(loops(x.body))))
    same = [x for x in own if (x.mode, x.start, x.stop) == (Mode.VECTOR, ZERO, vector.stop)]
    return same[same.index(vector) :] if vector in same else []


def group_size(rows: Loop) -> int:
    """How many rows it takes at a time, side by side or in a band."""
    return rows.copies if rows.mode is Mode.JAM else rows.step if rows.order is Order.KEPT else 1
