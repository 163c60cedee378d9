"""Taking two vectors into a float minimum or maximum at once, which halves the tests for NaN."""

from __future__ import annotations

import math
from dataclasses import replace

from npugen.ir.expr import Call, Const, Kind
from npugen.loops.nest import Assign, Block, Let, Statement
from npugen.loops.plan import Plan


def pair_extremes(plan: Plan) -> Plan:
    return replace(plan, body=_paired(plan.body))


def _paired(block: Block) -> Block:
    done: list[Statement] = []
    for statement in block:
        if (second := _step(statement)) and (earlier := _partner(done, second)):
            at, first = earlier
            del done[at]
            both = Call(first.dtype, f"{first.op}3", (*first.args, second.args[1]))
            if _is_unset(done, first):
                both = replace(first, args=both.args[1:])
            statement = Assign(statement.targets, (both,))
        done.append(statement.map_blocks(_paired))
    return tuple(done)


def _step(statement: Statement) -> Call | None:
    """The value of a `state = max(state, item)` on float vectors, or of such a `min`."""
    match statement:
        case Assign(vars=(state,), values=(Call(op="min" | "max", args=(old, item)) as value,)):
            is_update = old is state and state not in item.free
            if is_update and state.kind is Kind.VECTOR and state.dtype.is_float:
                return value
    return None


def _is_unset(before: list[Statement], step: Call) -> bool:
    """Whether the state is still the infinity that it starts from."""
    state = step.args[0]
    match next((x for x in reversed(before) if state in x.mentions), None):
        case Let(var=var, value=Call(op="splat", args=(Const(value=start),))):
            return var is state and start == (-math.inf if step.op == "max" else math.inf)
    return False


def _partner(before: list[Statement], step: Call) -> tuple[int, Call] | None:
    """The state's last step, if nothing since has used the state or changed that step's item."""
    for at in reversed(range(len(before))):
        if step.args[0] in before[at].mentions:
            first = _step(before[at])
            if first is None or (first.op, first.args[0]) != (step.op, step.args[0]):
                return None
            is_stale = any(not x.changes.isdisjoint(first.free) for x in before[at + 1 :])
            return None if is_stale else (at, first)
    return None
