"""Writing each row out during a pass over the next one.

A row's last pass mostly waits for its stores, and the passes before it leave the stores idle.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import call
from npugen.ir.arith.polynomial import sort_key
from npugen.ir.expr import TRUE, Var
from npugen.loops.blocks import (
    accesses,
    copy_of,
    is_hint,
    loops,
    rename,
    statements,
    stores_only_outputs,
    transform,
)
from npugen.loops.nest import (
    Allocate,
    Assign,
    Block,
    Buffer,
    Fold,
    If,
    Let,
    Loop,
    Mode,
    Order,
    Statement,
    Transfer,
    twin,
)
from npugen.loops.plan import Plan
from npugen.schedule.transformation import Level, require, transformation
from npugen.vectorise.primitives import number


@transformation(Level.OVERLAP)
def pipeline(plan: Plan, rows: Loop, host: Loop) -> Plan:
    """The last pass over each row runs inside the pass `host` over the next."""
    is_host = any(x is host for x in hosts_in(rows))
    require(is_host, "rows that end in a pass of stores, and a fold that leaves its inputs intact")
    last = rows.body[-1]
    assert isinstance(last, Loop)
    return plan.replacing(rows, *_overlapped(rows, last, host))


def _is_plain_pass(loop: Loop) -> bool:
    is_whole = (
        loop.mode is Mode.VECTOR and loop.when is TRUE and not (loop.predicated or loop.pinned)
    )
    return is_whole and not any(loops(loop.body))


def _last_pass(rows: Loop) -> Loop | None:
    last = rows.body[-1]
    if (rows.order, rows.mode, rows.when) != (Order.FREE, Mode.SERIAL, TRUE):
        return None
    if not (isinstance(last, Loop) and last.is_fixed and _is_plain_pass(last)):
        return None
    return last if stores_only_outputs(last.body) else None


def hosts_in(rows: Loop) -> list[Loop]:
    """The loops of folds in which the buffers of the row before are still there to read."""
    if (last := _last_pass(rows)) is None:
        return []
    needed = {var for var in last.mentions if isinstance(var, Buffer)}
    hosts = []
    for statement in (x for x in rows.body if not isinstance(x, Allocate)):
        written = needed & statement.changes
        loop = _row_loop(statement, last) if isinstance(statement, Fold) else None
        if loop and all(_is_read_in_step(buffer, statement, loop, last) for buffer in written):
            hosts.append(loop)
        if written:
            break
    return hosts


def _row_loop(fold: Fold, last: Loop) -> Loop | None:
    """The fold's vector loop, if it goes once over the range of `last`, whole or in bursts."""
    match list(loops(fold.body)):
        case [outer]:
            inner = outer
        case [outer, inner] if inner.start is outer.var and outer.step > 1:
            pass
        case _:
            return None
    is_same = (outer.start, outer.stop) == (last.start, last.stop)
    return inner if is_same and _is_plain_pass(inner) else None


def _is_read_in_step(buffer: Var, fold: Statement, host: Loop, last: Loop) -> bool:
    """Whether each element of the buffer is read just before the fold writes it again."""
    both = (fold, *rename(last.body, {last.var: host.var}))
    if any(isinstance(x, Transfer) and x.buffer is buffer for x in statements(both)):
        return False
    return {x.subscripts for x in accesses(both) if x.buffer is buffer} == {(host.var,)}


def _overlapped(rows: Loop, last: Loop, host: Loop) -> Block:
    own = (last.mentions & rows.changes) - last.changes
    carried = sorted((var for var in own if not isinstance(var, Buffer)), key=sort_key)
    earlier = {var: twin(var, name=f"last_{var.name}") for var in carried}
    work = rename(tuple(x for x in last.body if not is_hint(x)), earlier)
    # Hints go on looking ahead from this row, of which nothing but its number is known yet.
    hints = (x for x in last.body if is_hint(x) and x.mentions & own <= {rows.var})
    guest = (*hints, If(call("lt", rows.start, rows.var), work))

    def rule(statement: Statement) -> Iterator[Statement]:
        if statement == host:
            statement = replace(host, body=copy_of(guest, {last.var: host.var}) + host.body)
        yield statement

    rest = tuple(x for x in rows.body[:-1] if not isinstance(x, Allocate))
    body = (*transform(rest, rule), Assign(tuple(earlier.values()), tuple(earlier)))
    # Values are computed ahead of the `If`, so the first row's must be harmless.
    firsts = {var: rows.start if var is rows.var else number(var.dtype, 1) for var in carried}
    return (
        *(x for x in rows.body if isinstance(x, Allocate)),
        *(Let(earlier[var], first) for var, first in firsts.items()),
        replace(rows, body=body, order=Order.KEPT),
        If(call("lt", rows.start, rows.stop), (replace(last, body=work),)),
    )
