"""Running a long sum of small integers in bursts that an int32 holds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import call, cast
from npugen.ir.arith.narrowing import unwidened
from npugen.ir.expr import Call, Const, Expr, Var
from npugen.loops.blocks import strip_mined, transform
from npugen.loops.nest import Assign, Fold, Let, Loop, Statement, twin
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType


def sum_in_bursts(plan: Plan) -> Plan:
    def rule(fold: Statement) -> Iterator[Statement]:
        if isinstance(fold, Fold):
            pairs = zip(fold.monoids, fold.states, strict=True)
            if terms := {state[0]: m.int32_terms for m, state in pairs if m.int32_terms}:
                fold = replace(fold, body=transform(fold.body, lambda x: [_cut(x, terms, plan)]))
        yield fold

    return replace(plan, body=transform(plan.body, rule))


def _cut(loop: Statement, terms: dict[Var, int], plan: Plan) -> Statement:
    if not isinstance(loop, Loop) or loop.step > 1:
        return loop
    updates = [x for x in loop.body if isinstance(x, Assign) and _term(x, terms) is not None]
    if not updates:
        return loop
    parts = {x.vars[0]: twin(x.vars[0], name="part", dtype=DType.INT32) for x in updates}

    def narrowed(statement: Statement) -> Statement:
        if not isinstance(statement, Assign) or (term := _term(statement, terms)) is None:
            return statement
        part = parts[statement.vars[0]]
        return replace(statement, vars=(part,), values=(call("add", part, term),))

    # A whole number of steps, even if one copy of a vector should take them all.
    steps = min(terms[total] for total in parts) // (len(updates) * loop.copies)
    bursts, burst = strip_mined(loop, steps * loop.span(plan.target.lanes), "burst")
    body = (
        *(Let(part, Const(part.dtype, 0)) for part in parts.values()),
        replace(burst, body=tuple(map(narrowed, loop.body))),
        *(Assign((x,), (call("add", x, cast(x.dtype, part)),)) for x, part in parts.items()),
    )
    return replace(bursts, body=body) if steps else loop


def _term(update: Assign, terms: dict[Var, int]) -> Expr | None:
    match update:
        case Assign(vars=(total,), values=(Call(op="add", args=(old, term)),)) if old is total:
            return unwidened(term) if total in terms else None
    return None
