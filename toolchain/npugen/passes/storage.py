"""Giving each local the least memory that holds it: a row, a tile or just a variable."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import ONE, ZERO, constant, is_call_wide, sub
from npugen.ir.arith.intervals import bound, greatest
from npugen.ir.expr import Axis, Const, Expr, Kind, substitute
from npugen.ir.program import Role
from npugen.loops.blocks import accesses, loops, map_exprs, nodes, redirected, statements
from npugen.loops.dependence import is_private
from npugen.loops.nest import (
    UNSIZED,
    Allocate,
    Block,
    Buffer,
    Let,
    Load,
    Loop,
    Order,
    Statement,
    Store,
    fresh,
    load,
)
from npugen.loops.plan import Plan


def allocate_locals(plan: Plan) -> Plan:
    body = plan.body
    stores = (statement for statement in statements(body) if isinstance(statement, Store))
    # A local's size mentions no other local, so a buffer keeps its identity until its turn.
    for buffer in dict.fromkeys(x.buffer for x in stores if x.buffer.role is Role.LOCAL):
        if buffer.kept:
            body = (Allocate(buffer, buffer.shape), *body)
        elif UNSIZED not in buffer.shape:
            body = _allocated(body, buffer, ())
    return replace(plan, body=body)


def _allocated(block: Block, buffer: Buffer, around: tuple[Axis, ...]) -> Block:
    users = [at for at, statement in enumerate(block) if buffer in statement.mentions]
    first = block[users[0]]
    is_inside = len(users) == 1 and not any(buffer in expr.free for expr in first.exprs)
    if is_inside and not _spans_turns(first, buffer):
        inside = (*around, first.axis) if isinstance(first, Loop) else around
        inner = first.map_blocks(lambda body: _allocated(body, buffer, inside))
        return (*block[: users[0]], inner, *block[users[0] + 1 :])
    # `compute_at` has marked the place of its buffers already.
    rest = block[users[0] + isinstance(first, Allocate) :]
    return block[: users[0]] + _contracted(rest, buffer, around)


def _spans_turns(loop: Statement, buffer: Buffer) -> bool:
    """Whether one turn of a loop may read what an earlier one stored."""
    if not (isinstance(loop, Loop) and loop.order is Order.KEPT and buffer.mutable):
        return False
    stores = (x for x in loop.accesses if isinstance(x, Store) and x.buffer is buffer)
    return any(loop.var in at.free for x in stores for at in x.subscripts) and not is_private(
        loop, buffer
    )


def _contracted(block: Block, buffer: Buffer, around: tuple[Axis, ...]) -> Block:
    """Drops the axes that the loops `around` select, and lays out the rest as they are written."""
    uses = [access for access in accesses(block) if access.buffer is buffer]
    selected = {axis.var for axis in around}
    depths = {loop.var: depth for depth, loop in enumerate(loops(block))}
    kept = [
        at
        for at, subscript in enumerate(uses[0].subscripts)
        if not (buffer.shape[at] is ONE and subscript is ZERO)
        and not (subscript in selected and all(use.subscripts[at] is subscript for use in uses))
    ]
    kept.sort(
        key=lambda at: max((depths.get(v, -1) for v in uses[0].subscripts[at].free), default=-1)
    )
    places = dict.fromkeys(tuple(use.subscripts[at] for at in kept) for use in uses)
    stores = [use for use in uses if isinstance(use, Store)]
    stored = {tuple(store.subscripts[at] for at in kept) for store in stores}
    is_set_once = len(stores) == len(stored) == len(places) and all(x in block for x in stores)
    cells = {}
    if is_set_once and all(isinstance(x, Const) for place in places for x in place):
        names = {p: "".join([buffer.name, *(f"[{constant(x)}]" for x in p)]) for p in places}
        cells = {place: fresh(name, buffer.dtype, Kind.VALUE) for place, name in names.items()}
    starts, sizes = (
        zip(*(_window(block, stores, at, around) for at in kept), strict=True) if kept else ((), ())
    )
    small = replace(buffer, shape=tuple(bound(n, around, upper=True) or n for n in sizes))

    def moved(access: Load | Store) -> Expr | None:
        if access.buffer is not buffer:
            return None
        place = tuple(access.subscripts[at] for at in kept)
        return cells.get(place) or load(small, *map(sub, place, starts))

    return (*([] if cells else [Allocate(small, small.shape)]), *redirected(block, moved))


def _window(
    block: Block, stores: list[Store], at: int, around: tuple[Axis, ...]
) -> tuple[Expr, Expr]:
    """The start and the size of what `block` makes of one axis, which in a tile is only a part."""
    buffer, ranges = stores[0].buffer, {x.var: (x.start, x.stop) for x in loops(block)}
    found = {ranges.get(x.subscripts[at]) for x in stores}  # type: ignore[call-overload]
    if len(found) == 1 and not buffer.mutable and (limits := found.pop()) and limits[0] is not ZERO:
        start, stop = limits
        is_settled = all(x.changes.isdisjoint(start.free | stop.free) for x in block)
        if is_settled and (size := greatest(sub(stop, start), around, is_call_wide)):
            return start, size
    return ZERO, buffer.shape[at]


def forward_stores(plan: Plan) -> Plan:
    return replace(plan, body=tuple(_forwarded(plan.body)))


def _forwarded(block: Block) -> Iterator[Statement]:
    while block:
        statement, block = block[0], block[1:]
        if isinstance(statement, Store):
            stored = load(statement.buffer, *statement.subscripts)
            if statement.value is stored:
                continue
            users = [x for x in block if statement.buffer in x.mentions]
            moves = any(statement.buffer in x.free for x in statement.subscripts)
            is_kept = not moves and all(x.changes.isdisjoint(stored.free) for x in block if users)
            if is_kept and stored in nodes(users):
                var = fresh(f"{statement.buffer.name}_value", stored.dtype, Kind.VALUE)
                block = map_exprs(block, partial(substitute, values={stored: var}))
                yield Let(var, statement.value)
                statement = replace(statement, value=var)
        yield statement.map_blocks(lambda body: tuple(_forwarded(body)))
