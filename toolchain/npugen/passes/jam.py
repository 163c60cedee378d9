"""Running several iterations side by side, so that they share the loops inside them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import add, call, constant, sub
from npugen.ir.expr import TRUE
from npugen.loops.blocks import (
    declared,
    rename,
    side_by_side,
    transform,
)
from npugen.loops.lanes import dependents
from npugen.loops.nest import Assign, Fold, Loop, Mode, Statement, twin
from npugen.loops.plan import Plan


def jam_loops(plan: Plan) -> Plan:
    def rule(statement: Statement) -> Iterator[Statement]:
        is_jammed = isinstance(statement, Loop) and statement.mode is Mode.JAM
        yield _jammed(statement) if isinstance(statement, Loop) and is_jammed else statement

    return replace(plan, body=transform(plan.body, rule))


def _jammed(loop: Loop) -> Loop:
    """Past the end, a copy repeats the last iteration, and leaves the outer states alone."""
    if loop.when is not TRUE:
        # Its range differs from lane to lane, and the copies would all have the first one's mask.
        return replace(loop, mode=Mode.SERIAL, copies=1)
    differing = dependents(loop.body, [loop.var], of_lanes=False)
    own = [var for var in declared(loop.body) if var in differing]
    # Every update of an outer state counts, even one that is the same for all iterations.
    outer = {var for x in loop.body if isinstance(x, Assign) for var in x.vars}
    fits = constant(loop.extent) == loop.copies
    indices = [add(loop.var, at) for at in range(loop.copies)]
    last = sub(loop.stop, 1)
    twins = [{var: twin(var) for var in own} for _ in indices]
    copies = [
        {loop.var: index if fits or not at else call("min", index, last)} | own
        for at, (index, own) in enumerate(zip(indices, twins, strict=True))
    ]

    def write(statement: Statement) -> list[Statement]:
        results = [rename((statement,), copy)[0] for copy in copies]
        updates = [result for result in results if isinstance(result, Assign)]
        if updates and outer.issuperset(statement.targets):
            exists = (TRUE if fits or x is loop.var else call("lt", x, loop.stop) for x in indices)
            pairs = zip(exists, updates, strict=True)
            return [replace(update, when=call("and", test, update.when)) for test, update in pairs]
        if updates and not differing.issuperset(statement.targets):
            values = {var: x for u in updates for var, x in zip(u.vars, u.values, strict=True)}
            return [Assign(tuple(values), tuple(values.values()), updates[0].when)]
        return results

    def fold(statement: Statement) -> list[Statement] | None:
        if not isinstance(statement, Fold):
            return None
        monoids = {
            tuple(renamed.get(var, var) for var in state): monoid
            for monoid, state in zip(statement.monoids, statement.states, strict=True)
            for renamed in twins
        }
        body = side_by_side(statement.body, differing, write, fold)
        return [Fold(tuple(monoids.values()), tuple(monoids), body)]

    body = side_by_side(loop.body, differing | outer, write, fold)
    return replace(loop, body=body, mode=Mode.SERIAL, step=loop.copies, copies=1)
