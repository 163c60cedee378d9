"""Reduction interchange: reducing down the columns of a matrix a few whole rows at a time.

Walking one vector's columns from top to bottom would touch a new page on every step. So the states
of a strip of columns live in buffers, and each pass across it folds a band of rows into them.
"""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import ZERO, add, call, ceildiv, mul, sub
from npugen.ir.expr import FALSE, TRUE, Expr, integer
from npugen.loops.blocks import copy_of, loops, rename
from npugen.loops.nest import (
    Allocate,
    Block,
    Fold,
    If,
    Loop,
    Mode,
    Order,
    Statement,
    fresh,
)
from npugen.loops.plan import Plan
from npugen.passes.stored_states import StoredStates
from npugen.schedule.transformation import Illegal, Level, require_within, transformation

_COLUMNS = 1024
_BANDS_TO_SETTLE = 10


def rows_of(columns: Loop) -> Loop | None:
    """The loop down each column. That over the outer part of `...` may be around it."""
    fold, inner = columns.body[0], list(loops(columns.body))
    if isinstance(fold, Fold) and (outer := _outer_batch(fold)):
        fold, inner = replace(fold, body=outer.body), inner[1:]
    is_open = columns.mode is Mode.VECTOR and not (columns.predicated or columns.pinned)
    is_plain = (columns.start, columns.when) == (ZERO, TRUE)
    if not (is_open and is_plain and isinstance(fold, Fold) and fold.body == tuple(inner)):
        return None
    is_uniform = len(inner) == 1 and columns.var not in inner[0].control
    return (
        inner[0] if is_uniform and (inner[0].mode, inner[0].when) == (Mode.SERIAL, TRUE) else None
    )


def _outer_batch(fold: Fold) -> Loop | None:
    match fold.body:
        case [Loop(mode=Mode.SERIAL, body=[Loop()]) as loop] if loop.var.is_outer_batch:
            return loop if loop.when is TRUE else None
    return None


def is_narrow(columns: Loop, lanes: int) -> Expr:
    """The states of a few vectors stay in registers, so those are walked down after all."""
    return call("le", columns.stop, 2 * columns.span(lanes))


@transformation(Level.TASKS)
def interchange(plan: Plan, columns: Loop, height: int) -> Plan:
    """Each band has `height` rows."""
    (fold, *rest), rows = columns.body, rows_of(columns)
    if not (rows and isinstance(fold, Fold) and columns.order is Order.FREE):
        raise Illegal("a vector loop that starts with a fold over one loop")
    require_within("height", height, 2, 8)
    strip, top = fresh(f"{columns.var.name}_strip"), fresh(f"{rows.var.name}_band")
    first = mul(strip, _COLUMNS)
    width = call("min", sub(columns.stop, first), _COLUMNS)
    states = [
        StoredStates(monoid, state, (integer(_COLUMNS),), (columns.var,))
        for monoid, state in zip(fold.monoids, fold.states, strict=True)
    ]

    def across(*body: Statement, predicated: bool) -> Block:
        return copy_of(
            (replace(columns, stop=width, body=body, predicated=predicated, copies=1),), {}
        )

    def placed(block: Block) -> Block:
        return rename(block, {columns.var: add(first, columns.var)})

    def update(count: int) -> Block:
        steps = (copy_of(rows.body, {rows.var: add(top, at)}) for at in range(count))
        block = placed(tuple(statement for step in steps for statement in step))
        settles = call("eq", call("mod", sub(top, rows.start), _BANDS_TO_SETTLE * height), 0)
        for stored in states:
            block = stored.updated(block, settles if count > 1 else TRUE)
        return across(*block, predicated=count == 1)

    spare = rows.end_of_groups(height)
    bands: Block = (
        Loop(top, rows.start, spare, update(height), Order.KEPT, step=height),
        *copy_of((Loop(top, spare, rows.stop, update(1), Order.KEPT),), {}),
    )
    if outer := _outer_batch(fold):
        bands = (replace(outer, body=bands, order=Order.KEPT),)
    results = dict.fromkeys(x for stored in states for x in stored.finished(stored.state))
    by_rows = (
        *(Allocate(buffer, buffer.shape) for stored in states for buffer in stored.buffers),
        *across(*(x for stored in states for x in stored.cleared()), predicated=True),
        *bands,
        *across(*results, *placed(tuple(rest)), predicated=True),
    )
    narrow = is_narrow(columns, plan.target.lanes)
    either = If(narrow, copy_of((columns,), {})), If(call("not", narrow), by_rows)
    body = by_rows if narrow is FALSE else either
    return plan.replacing(columns, Loop(strip, ZERO, ceildiv(columns.stop, _COLUMNS), body))
