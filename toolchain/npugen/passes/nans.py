"""Leaving a call to the variant `in_order` when a reordered fold gives NaN.

Laws are tested on finite values only. A piece that starts with an infinity may give NaN where the
fold in order does not, as `exp(-inf - -inf)` does.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import any_of, call
from npugen.ir.expr import Expr
from npugen.loops.blocks import transform
from npugen.loops.nest import Abandon, Block, Fold, Monoid, Statement
from npugen.loops.plan import Plan


def has_nan(state: Iterable[Expr]) -> Expr:
    return any_of(call("isnan", component) for component in state if component.dtype.is_float)


def abandoned_on_nan(monoid: Monoid, state: Iterable[Expr]) -> Block:
    return (Abandon(call("not", has_nan(state))),) if monoid.distrusts_nan else ()


def watch_folds(plan: Plan) -> Plan:
    def rule(statement: Statement) -> Iterator[Statement]:
        yield statement
        if isinstance(statement, Fold):
            for monoid, state in zip(statement.monoids, statement.states, strict=True):
                yield from abandoned_on_nan(monoid, state)

    return replace(plan, body=transform(plan.body, rule))
