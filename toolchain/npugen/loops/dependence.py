"""What one part of a nest needs of another, and so which orders give the same result."""

from __future__ import annotations

from npugen.ir.expr import Var
from npugen.loops.blocks import declared, loops, statements
from npugen.loops.lanes import dependents
from npugen.loops.nest import Assign, Block, Buffer, Fold, Loop, Statement, Store


def depends_on(later: Statement, earlier: Statement) -> bool:
    """Whether `later` uses or sets what `earlier` sets."""
    return not earlier.changes.isdisjoint(later.mentions)


def can_repeat(loop: Loop) -> bool:
    """Whether running an iteration twice leaves the buffers around the loop as running it once."""
    outer = {var for var in loop.changes if isinstance(var, Buffer)}.difference(declared(loop.body))
    for statement in statements(loop.body):
        is_store = isinstance(statement, Store)
        used = (statement.value, *statement.subscripts) if is_store else statement.exprs  # type: ignore[attr-defined]
        if any(not outer.isdisjoint(expr.free) for expr in used):
            return False
        outer.difference_update(statement.targets)
    return True


def plain_axes(statement: Statement, buffer: Var, counter: Var) -> list[set[int]]:
    """For each access of `buffer`, the axes whose subscript is just `counter`."""
    return [
        {at for at, subscript in enumerate(access.subscripts) if subscript is counter}
        for access in statement.accesses
        if access.buffer is buffer
    ]


def per_iteration(loop: Loop) -> frozenset[Var]:
    """The variables that iterations side by side cannot share."""
    differing = dependents(loop.body, [loop.var], of_lanes=False)
    return differing - _common_components(loop.body, differing)


def _common_components(block: Block, differing: frozenset[Var]) -> frozenset[Var]:
    """Components that are the same in every copy though their siblings differ, like a count."""
    common: set[Var] = set()
    for fold in (statement for statement in block if isinstance(statement, Fold)):
        if any(not differing.isdisjoint(loop.control) for loop in loops(fold.body)):
            continue
        for monoid, state in zip(fold.monoids, fold.states, strict=True):
            updates = [
                x for x in statements(fold.body) if isinstance(x, Assign) and x.vars == state
            ]
            if len(state) == 1 or any(not differing.isdisjoint(x.when.free) for x in updates):
                continue
            merges = monoid.merged(state, state) if monoid.combine else state
            needs = {
                var: merges[at].free.union(*(update.values[at].free for update in updates))
                for at, var in enumerate(state)
            }
            kept = set(state)
            while lost := {var for var in kept if (needs[var] - kept) & differing}:
                kept -= lost
            common |= kept
    return frozenset(common)
