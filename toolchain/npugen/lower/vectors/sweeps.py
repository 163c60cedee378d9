"""Reducing down the columns of a matrix a few whole rows at a time.

Walking one vector's columns from top to bottom would touch a new page on every step. So the states
of a strip of columns live in buffers, and each sweep across the strip folds a few rows into them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from npugen.ir.arith.algebra import ZERO, add, call, ceildiv, is_fixed, mul, sub
from npugen.ir.arith.polynomial import slope
from npugen.ir.expr import FALSE, TRUE, Expr, Var, integer
from npugen.ir.program import Role
from npugen.loops.blocks import copy_of, loops, nodes, rename, transform
from npugen.loops.layout import offset_of
from npugen.loops.nest import (
    Allocate,
    Block,
    Fold,
    If,
    Let,
    Load,
    Loop,
    Mode,
    Order,
    Statement,
    Store,
    fresh,
    load,
    scratch,
)
from npugen.loops.plan import Plan
from npugen.lower.loops.stored_states import StoredStates
from npugen.lower.vectors.cost import estimate

_COLUMNS = 1024
_ROWS = 3
_ROWS_IN_A_BURST = 10 * _ROWS
_SET_PERIOD = 2048  # bytes
_CROWD = 32


def sweep_columns(plan: Plan) -> Plan:
    def rule(loop: Statement) -> Iterator[Statement]:
        if isinstance(loop, Loop) and _walks_down(loop, plan):
            loop = _swept(loop, plan.target.lanes)
        yield loop

    return replace(plan, body=transform(_with_columns_apart(plan.body, frozenset(), plan), rule))


def _with_columns_apart(block: Block, around: frozenset[Var], plan: Plan) -> Block:
    """A fold over the results of columns that are read only once waits until they are swept."""
    done: list[Statement] = []
    for statement in block:
        match statement:
            case Loop(mode=Mode.SERIAL, pinned=False):
                inside = _with_columns_apart(statement.body, around | {statement.var}, plan)
                done.append(replace(statement, body=inside))
            case Fold(body=(Loop() as columns,)) if _is_read_once(columns, around, plan):
                *ahead, rest = _distributed(columns)
                done += *ahead, replace(statement, body=(rest,))
            case _:
                done.append(statement)
    return tuple(done)


def _is_read_once(columns: Loop, around: frozenset[Var], plan: Plan) -> bool:
    is_whole = columns.is_fixed and (columns.start, columns.when) == (ZERO, TRUE)
    if not (is_whole and _walks_down(replace(columns, order=Order.FREE), plan)):
        return False
    (rows,) = loops(columns.body)
    return any(around <= x.free for x in _column_loads(columns, rows, plan))


def _distributed(columns: Loop) -> Block:
    """A loop that keeps the result of each column, and one that does the rest of the work."""
    fold, *rest = columns.body
    assert isinstance(fold, Fold)
    kept = {x: scratch(f"{x.name}_column", x.dtype, (columns.stop,)) for x in chain(*fold.states)}
    stores = (Store(buffer, (columns.var,), x) for x, buffer in kept.items())
    loads = (Let(x, load(buffer, columns.var)) for x, buffer in kept.items())
    return (
        *(Allocate(buffer, buffer.shape) for buffer in kept.values()),
        *copy_of((replace(columns, body=(fold, *stores), order=Order.FREE),), {}),
        replace(columns, body=(*loads, *rest)),
    )


def _walks_down(loop: Loop, plan: Plan) -> bool:
    if loop.mode is not Mode.VECTOR or loop.order is not Order.FREE or loop.lean or loop.pinned:
        return False
    fold, inner = loop.body[0], list(loops(loop.body))
    if not isinstance(fold, Fold) or len(inner) != 1 or fold.body != (inner[0],):
        return False
    is_short = call("le", inner[0].extent, _ROWS)
    is_small = TRUE in (_is_narrow(loop, plan.target.lanes), is_short)
    return not is_small and bool(_column_loads(loop, inner[0], plan))


def _is_narrow(columns: Loop, lanes: int) -> Expr:
    """The states of a few vectors stay in registers, so those are walked down after all."""
    return call("le", columns.stop, 2 * columns.span(lanes))


def _column_loads(columns: Loop, rows: Loop, plan: Plan) -> list[Load]:
    """A window that slides along a row, and rows that data picks, do not count."""
    inputs = (x for x in nodes(rows.body) if isinstance(x, Load) and x.buffer.role is Role.INPUT)
    plain = [x for x in inputs if {columns.var, rows.var} <= set(x.subscripts)]
    return plain if plain and not estimate((columns,), plan.target.lanes).has_tiles else []


def crowded_columns(plan: Plan) -> Iterator[Expr]:
    """When columns that are passed over again do not stay in the cache, as they share one set."""
    for columns in (x for x in loops(plan.body) if x.mode is Mode.VECTOR):
        passes = list(loops(columns.body))
        if len(passes) < 2 or any(x.mode is Mode.JAM or any(loops(x.body)) for x in passes):
            continue
        # A column that is kept in a buffer lies close together there.
        if any(isinstance(x, Allocate) for x in columns.body):
            continue
        for read in _column_loads(columns, passes[0], plan) if passes[0].is_fixed else ():
            pitch = slope(offset_of(read.buffer, read.subscripts), passes[0].var)
            if pitch is not None and is_fixed(pitch):
                rest = call("mod", pitch, _SET_PERIOD // read.buffer.dtype.itemsize)
                yield call("and", call("eq", rest, 0), call("ge", passes[0].extent, _CROWD))


def _swept(columns: Loop, lanes: int) -> Loop:
    fold, *rest = columns.body
    assert isinstance(fold, Fold)
    (rows,) = loops(fold.body)
    strip, sweep = fresh(f"{columns.var.name}_strip"), fresh(f"{rows.var.name}_sweep")
    first = mul(strip, _COLUMNS)
    width = call("min", sub(columns.stop, first), _COLUMNS)
    states = [
        StoredStates(monoid, state, (integer(_COLUMNS),), (columns.var,))
        for monoid, state in zip(fold.monoids, fold.states, strict=True)
    ]

    def across(*body: Statement, lean: bool) -> Block:
        return copy_of((replace(columns, stop=width, body=body, lean=lean, copies=1),), {})

    def placed(block: Block) -> Block:
        return rename(block, {columns.var: add(first, columns.var)})

    def update(count: int) -> Block:
        steps = (copy_of(rows.body, {rows.var: add(sweep, at)}) for at in range(count))
        block = placed(tuple(statement for step in steps for statement in step))
        settles = call("eq", call("mod", sub(sweep, rows.start), _ROWS_IN_A_BURST), 0)
        for stored in states:
            block = stored.updated(block, settles if count > 1 else TRUE)
        return across(*block, lean=count == 1)

    spare = rows.end_of_groups(_ROWS)
    sweeps = (
        Loop(sweep, rows.start, spare, update(_ROWS), Order.KEPT, step=_ROWS),
        *copy_of((Loop(sweep, spare, rows.stop, update(1), Order.KEPT),), {}),
    )
    results = dict.fromkeys(x for stored in states for x in stored.finished(stored.state))
    swept = (
        *(Allocate(buffer, buffer.shape) for stored in states for buffer in stored.buffers),
        *across(*(x for stored in states for x in stored.cleared()), lean=True),
        *sweeps,
        *across(*results, *placed(tuple(rest)), lean=True),
    )
    is_narrow = _is_narrow(columns, lanes)
    body = If(is_narrow, copy_of((columns,), {})), If(call("not", is_narrow), swept)
    return Loop(strip, ZERO, ceildiv(columns.stop, _COLUMNS), swept if is_narrow is FALSE else body)
