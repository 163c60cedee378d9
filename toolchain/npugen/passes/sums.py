"""Blocked accumulation: a long sum runs in strips, and after each its part moves into a total.

A float leaves the rounding error of that move behind, so the error does not grow with the length.
Small integers have an int32 for their part, which no strip can overflow.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import add, call, cast, constant, number, select
from npugen.ir.arith.narrowing import unwidened
from npugen.ir.arith.prover import proves
from npugen.ir.expr import FALSE, Call, Const, Expr, Var, integer
from npugen.loops.blocks import is_register_tile, loops, statements, strip_mined, transform
from npugen.loops.nest import Assign, Block, Fold, If, Let, Loop, Mode, Statement, fresh, twin
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType

_STRIP = 32
# A register tile pays for each strip once per accumulator. BLAS runs at least as long.
_TILE_STRIP = 256


def settled(part: Var, total: Var) -> Assign:
    moved, zero = call("add", total, cast(total.dtype, part)), number(part.dtype, 0)
    if not part.dtype.is_float:
        return Assign((part, total), (zero, moved))
    error = call("sub", part, call("sub", moved, total))
    # Once the total is infinite, the error is NaN and means nothing.
    is_finite = call("lt", call("abs", moved), Const(part.dtype, math.inf))
    return Assign((part, total), (select(is_finite, error, zero), moved))


def block_sums(plan: Plan) -> Plan:
    def visit(strip: int, block: Block) -> Block:
        done = []
        for statement in block:
            is_tile = isinstance(statement, Loop) and is_register_tile(statement)
            statement = statement.map_blocks(partial(visit, _TILE_STRIP if is_tile else strip))
            if isinstance(statement, Fold):
                statement = _narrowed(_compensated(statement, strip, plan), plan.target.lanes)
            done.append(statement)
        return tuple(done)

    return replace(plan, body=visit(_STRIP, plan.body))


def needs_no_blocking(fold: Fold, lanes: int) -> Expr | None:
    """When a float sum along one row needs no compensation."""
    match list(loops(fold.body)) if any(x.is_float_sum for x in fold.monoids) else None:
        case [Loop(mode=Mode.VECTOR, is_fixed=True) as row] if constant(row.extent) is None:
            return call("le", row.extent, 2 * _STRIP * row.span(lanes))
    return None


def _compensated(fold: Fold, strip: int, plan: Plan) -> Fold:
    parts = [
        x[0] for monoid, x in zip(fold.monoids, fold.states, strict=True) if monoid.is_float_sum
    ]
    steps, lanes = 1.0, plan.target.lanes
    for loop in (loop for loop in loops(fold.body) if not loop.changes.isdisjoint(parts)):
        share = loop.span(lanes) if loop.mode is Mode.VECTOR else 1
        steps *= max((constant(loop.extent) or math.inf) / share, 1)
    if steps <= 2 * strip or proves(plan.assumptions, needs_no_blocking(fold, lanes) or FALSE):
        return fold
    return _blocked(fold, {part: twin(part, name="total") for part in parts}, strip, lanes)


def _narrowed(fold: Fold, lanes: int) -> Fold:
    terms = {
        x[0]: m.int32_terms for m, x in zip(fold.monoids, fold.states, strict=True) if m.int32_terms
    }
    updates = sum(isinstance(x, Assign) and x.vars[0] in terms for x in statements(fold.body))
    copies = max((loop.copies for loop in loops(fold.body)), default=1)
    # The first strip is double, tails may double it again, and one copy may take all the terms.
    if not updates or not (strip := min(terms.values()) // (4 * copies * updates)):
        return fold
    parts = {total: twin(total, name="part", dtype=DType.INT32) for total in terms}

    def rule(update: Statement) -> Iterator[Statement]:
        match update:
            case Assign(vars=(total,), values=(Call(op="add", args=(old, wide)),)) if old is total:
                if (part := parts.get(total)) and (term := unwidened(wide)):
                    update = replace(update, vars=(part,), values=(call("add", part, term),))
        yield update

    fold = replace(fold, body=transform(fold.body, rule))
    return _blocked(fold, {part: total for total, part in parts.items()}, strip, lanes)


def _blocked(fold: Fold, totals: dict[Var, Var], strip: int, lanes: int) -> Fold:
    """Of each part and its total, one is the fold's state. The first strip is a double one."""
    others = dict((a, b) if a in fold.targets else (b, a) for a, b in totals.items())
    start = [Let(other, number(other.dtype, 0)) for other in others.values()]

    def rule(loop: Statement) -> Iterator[Statement]:
        updated = {x.vars[0] for x in loop.children if isinstance(x, Assign)}
        if isinstance(loop, Loop) and (own := [part for part in totals if part in updated]):
            width = loop.span(lanes)
            start.append(Let(count := fresh("pending"), integer(-strip * width)))
            strips, part = strip_mined(loop, strip * width, "strip")
            length = call("max", part.extent, width)
            settle = Assign((count,), (length,)), *(settled(x, totals[x]) for x in own)
            is_due = If(call("gt", count, strip * width), settle, is_rare=True)
            loop = replace(strips, body=(Assign((count,), (add(count, length),)), is_due, part))
        yield loop

    body = transform(fold.body, rule)
    end = (Assign((x,), (call("add", x, cast(x.dtype, other)),)) for x, other in others.items())
    return replace(fold, body=(*start, *body, *end))
