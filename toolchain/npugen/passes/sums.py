"""Keeping long float sums accurate.

A sum runs in short bursts. After each, its running part moves into a total and leaves the
rounding error of that move behind, so the error does not grow with the length.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import ONE, ZERO, add, call, constant, select
from npugen.ir.arith.prover import proves
from npugen.ir.expr import Const, Expr, Var, integer
from npugen.loops.blocks import is_register_tile, loops, strip_mined, transform
from npugen.loops.nest import Assign, Block, Fold, If, Let, Loop, Mode, Statement, fresh, twin
from npugen.loops.plan import Plan

_BURST = 32
# A register tile pays for each burst once per accumulator. BLAS runs at least as long.
_TILE_BURST = 256


def settled(part: Var, total: Var) -> Assign:
    moved = call("add", total, part)
    error = call("sub", part, call("sub", moved, total))
    # Once the total is infinite, the error is NaN and means nothing.
    is_finite = call("lt", call("abs", moved), Const(part.dtype, float("inf")))
    return Assign((part, total), (select(is_finite, error, Const(part.dtype, 0.0)), moved))


def compensate_sums(plan: Plan) -> Plan:
    def visit(burst: int, block: Block) -> Block:
        done = []
        for statement in block:
            is_tile = isinstance(statement, Loop) and is_register_tile(statement)
            statement = statement.map_blocks(partial(visit, _TILE_BURST if is_tile else burst))
            if isinstance(statement, Fold) and _parts(statement):
                is_short = needs_no_bursts(statement, plan.target.lanes)
                if not (is_short and proves(plan.assumptions, is_short)):
                    statement = _compensated(statement, burst, plan.target.lanes)
            done.append(statement)
        return tuple(done)

    return replace(plan, body=visit(_BURST, plan.body))


def _parts(fold: Fold) -> list[Var]:
    pairs = zip(fold.monoids, fold.states, strict=True)
    return [state[0] for monoid, state in pairs if monoid.is_float_sum]


def needs_no_bursts(fold: Fold, lanes: int) -> Expr | None:
    """When a sum along one row needs no compensation."""
    match list(loops(fold.body)) if _parts(fold) else None:
        case [Loop(mode=Mode.VECTOR, is_fixed=True) as row] if constant(row.extent) is None:
            return call("le", row.extent, 2 * _BURST * row.span(lanes))
    return None


def _compensated(fold: Fold, burst: int, lanes: int) -> Fold:
    """A sum that ends within its first two bursts never touches its total."""
    parts = _parts(fold)
    if _steps(fold.body, parts, lanes) <= 2 * burst:
        return fold
    totals = {part: twin(part, name="total") for part in parts}
    begun, counts = fresh("has_total"), []
    zeros = tuple(Let(total, Const(total.dtype, 0.0)) for total in totals.values())
    begin: Block = (If(call("eq", begun, 0), (Assign((begun,), (ONE,)), *zeros)),)
    start: Block = (Let(begun, ZERO),)
    if any(x.mode is Mode.VECTOR and any(loops(x.body)) for x in loops(fold.body)):
        # The tail of a vector loop has one copy, and could not clear the totals of the others.
        begin, start = (), (Let(begun, ONE), *zeros)

    def rule(loop: Statement) -> Iterator[Statement]:
        own = [part for part in parts if isinstance(loop, Loop) and _updates(loop.body, part)]
        if not isinstance(loop, Loop) or not own:
            yield loop
            return
        width = loop.span(lanes)
        counts.append(Let(count := fresh("pending"), integer(-burst * width)))
        bursts, part = strip_mined(loop, burst * width, "burst")
        length = call("max", part.extent, width)
        settle = (Assign((count,), (length,)), *begin, *(settled(p, totals[p]) for p in own))
        body = (
            Assign((count,), (add(count, length),)),
            If(call("gt", count, burst * width), settle, is_rare=True),
            part,
        )
        yield replace(bursts, body=body)

    inner = transform(fold.body, rule)
    end = tuple(Assign((part,), (call("add", total, part),)) for part, total in totals.items())
    finish = If(call("ne", begun, 0), end, is_rare=True)
    return replace(fold, body=(*start, *counts, *inner, finish))


def _updates(block: Block, part: Var) -> bool:
    return any(isinstance(x, Assign) and part in x.vars for x in block)


def _steps(block: Block, parts: list[Var], lanes: int) -> float:
    """How often one lane adds to a part, where that is known."""
    steps = 1.0
    for loop in (loop for loop in loops(block) if not loop.changes.isdisjoint(parts)):
        extent = constant(loop.extent)
        share = loop.span(lanes) if loop.mode is Mode.VECTOR else 1
        steps *= float("inf") if extent is None else max(extent / share, 1)
    return steps
