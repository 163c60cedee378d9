"""What one part of a nest needs of another, and so which orders give the same result."""

from __future__ import annotations

from collections.abc import Iterable

from npugen.ir.expr import Var
from npugen.loops.blocks import declared, statements
from npugen.loops.nest import Buffer, Load, Loop, Statement, Store


def depends_on(later: Statement, earlier: Statement) -> bool:
    return bool(conflicts(earlier, later))


def conflicts(earlier: Statement, later: Statement) -> frozenset[Var]:
    """What `earlier` sets and `later` uses or sets, and the buffers for which it is the reverse."""
    overwritten = (x for x in later.changes & earlier.mentions if isinstance(x, Buffer))
    return earlier.changes.intersection(later.mentions).union(overwritten)


def can_repeat(loop: Loop) -> bool:
    """Whether running an iteration twice leaves the buffers around the loop as running it once."""
    outer = {var for var in loop.changes if isinstance(var, Buffer)}.difference(declared(loop.body))
    for statement in statements(loop.body):
        is_store = isinstance(statement, Store)
        used = (statement.value, *statement.subscripts) if is_store else statement.exprs  # type: ignore[attr-defined]
        if any(not outer.isdisjoint(expr.free) for expr in used):
            return False
        # What is assigned only once may be read from then on.
        outer -= {x for x in statement.targets if isinstance(x, Buffer) and not x.mutable}
    return True


def plain_axes(found: Iterable[Load | Store], buffer: Var, counter: Var) -> list[set[int]]:
    """For each access of `buffer`, the axes whose subscript is just `counter`."""
    return [
        {at for at, subscript in enumerate(access.subscripts) if subscript is counter}
        for access in found
        if access.buffer is buffer
    ]


def is_private(loop: Loop, buffer: Var) -> bool:
    """Whether no two iterations can touch one element of `buffer`, as its subscripts show."""
    return bool(set.intersection(*plain_axes(loop.accesses, buffer, loop.var) or [set()]))
