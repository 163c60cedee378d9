"""Giving each local the least memory that holds it: a row, a tile or just a variable."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import ONE, ZERO, constant
from npugen.ir.arith.intervals import bound
from npugen.ir.expr import Axis, Const, Expr, Kind, substitute
from npugen.ir.program import Role
from npugen.loops.blocks import accesses, loops, map_exprs, nodes, redirected, statements
from npugen.loops.nest import (
    Allocate,
    Block,
    Buffer,
    Let,
    Load,
    Loop,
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
        body = _allocated(body, buffer, ())
    return replace(plan, body=body)


def _allocated(block: Block, buffer: Buffer, around: tuple[Axis, ...]) -> Block:
    users = [at for at, statement in enumerate(block) if buffer in statement.mentions]
    first = block[users[0]]
    if len(users) == 1 and not any(buffer in expr.free for expr in first.exprs):
        inside = (*around, first.axis) if isinstance(first, Loop) else around
        inner = first.map_blocks(lambda body: _allocated(body, buffer, inside))
        return (*block[: users[0]], inner, *block[users[0] + 1 :])
    # `compute_at` has marked the place of its buffers already.
    rest = block[users[0] + isinstance(first, Allocate) :]
    return block[: users[0]] + _contracted(rest, buffer, around)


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
    is_set_once = len(stores) == len(places) and all(store in block for store in stores)
    cells = {}
    if is_set_once and all(isinstance(x, Const) for place in places for x in place):
        names = {p: "".join([buffer.name, *(f"[{constant(x)}]" for x in p)]) for p in places}
        cells = {place: fresh(name, buffer.dtype, Kind.VALUE) for place, name in names.items()}
    sizes = (buffer.shape[at] for at in kept)
    small = replace(buffer, shape=tuple(bound(n, around, upper=True) or n for n in sizes))

    def moved(access: Load | Store) -> Expr | None:
        if access.buffer is not buffer:
            return None
        place = tuple(access.subscripts[at] for at in kept)
        return cells.get(place) or load(small, *place)

    return (*([] if cells else [Allocate(small, small.shape)]), *redirected(block, moved))


def forward_stores(plan: Plan) -> Plan:
    return replace(plan, body=tuple(_forwarded(plan.body)))


def _forwarded(block: Block) -> Iterator[Statement]:
    while block:
        statement, block = block[0], block[1:]
        if isinstance(statement, Store):
            stored = load(statement.buffer, *statement.subscripts)
            users = [x for x in block if statement.buffer in x.mentions]
            if stored in nodes(users) and not any(statement.buffer in x.changes for x in users):
                var = fresh(f"{statement.buffer.name}_value", stored.dtype, Kind.VALUE)
                block = map_exprs(block, partial(substitute, values={stored: var}))
                yield Let(var, statement.value)
                statement = replace(statement, value=var)
        yield statement.map_blocks(lambda body: tuple(_forwarded(body)))
