"""Keeping long float sums accurate.

A sum runs in short bursts. After each, its running part moves into a total and leaves the
rounding error of that move behind, so the error does not grow with the length.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.expr import Const, Var
from npugen.lower.algebra import ZERO, add, call, constant, select, sub
from npugen.lower.nest import (
    Assign,
    Block,
    Fold,
    If,
    Let,
    Loop,
    Mode,
    Statement,
    fresh,
    loops,
    transform,
    twin,
)
from npugen.lower.plan import Plan

_BURST = 32
# A register tile pays for each burst once per accumulator. BLAS runs for longer still.
_TILE_BURST = 128


def settled(part: Var, total: Var) -> Assign:
    moved = call("add", total, part)
    error = call("sub", part, call("sub", moved, total))
    # Once the total is infinite, the error is NaN and means nothing.
    is_finite = call("lt", call("abs", moved), Const(part.dtype, float("inf")))
    return Assign((part, total), (select(is_finite, error, Const(part.dtype, 0.0)), moved))


def compensate_sums(plan: Plan) -> Plan:
    def rule(statement: Statement) -> Iterator[Statement]:
        if isinstance(statement, Loop) and statement.mode is Mode.JAM:
            yield replace(statement, body=_in_folds(statement.body, _TILE_BURST, plan))
        else:
            yield statement

    return replace(plan, body=_in_folds(transform(plan.body, rule), _BURST, plan))


def _in_folds(block: Block, burst: int, plan: Plan) -> Block:
    def rule(statement: Statement) -> Iterator[Statement]:
        if isinstance(statement, Fold) and not isinstance(statement.body[0], Let):
            statement = _compensated(statement, burst, plan.target.lanes)
        yield statement

    return transform(block, rule)


def _compensated(fold: Fold, burst: int, lanes: int) -> Fold:
    pairs = zip(fold.monoids, fold.states, strict=True)
    parts = [state[0] for monoid, state in pairs if monoid.is_float_sum]
    if not parts or _steps(fold.body, parts, lanes) <= 2 * burst:
        return fold
    totals = {part: twin(part, name="total") for part in parts}
    counts: list[Var] = []

    def rule(loop: Statement) -> Iterator[Statement]:
        own = [part for part in parts if isinstance(loop, Loop) and _updates(loop.body, part)]
        if not isinstance(loop, Loop) or not own:
            yield loop
            return
        counts.append(count := fresh("pending"))
        width = _width(loop, lanes)
        settle = (Assign((count,), (ZERO,)), *(settled(part, totals[part]) for part in own))
        due = If(call("ge", count, burst * width), settle)
        first = fresh(f"{loop.var.name}_burst")
        stop = call("min", add(first, burst * width), loop.stop)
        body = (
            replace(loop, start=first, stop=stop),
            Assign((count,), (add(count, call("max", sub(stop, first), width)),)),
            due,
        )
        yield Loop(first, loop.start, loop.stop, body, loop.order, step=burst * width)

    inner = transform(fold.body, rule)
    start = [Let(total, Const(total.dtype, 0.0)) for total in totals.values()]
    start += [Let(count, ZERO) for count in counts]
    end = Assign(tuple(totals), tuple(call("add", t, p) for p, t in totals.items()))
    return replace(fold, body=(*start, *inner, end))


def _updates(block: Block, part: Var) -> bool:
    return any(isinstance(x, Assign) and part in x.vars for x in block)


def _width(loop: Loop, lanes: int) -> int:
    return loop.copies * (lanes if loop.mode is Mode.VECTOR else 1)


def _steps(block: Block, parts: list[Var], lanes: int) -> float:
    """How often one lane adds to a part, where that is known."""
    steps = 1.0
    for loop in (loop for loop in loops(block) if not loop.changes.isdisjoint(parts)):
        extent = constant(loop.extent)
        share = _width(loop, lanes) if loop.mode is Mode.VECTOR else 1
        steps *= float("inf") if extent is None else max(extent / share, 1)
    return steps
