"""What one part of a nest needs of another, and so which orders give the same result."""

from __future__ import annotations

from npugen.ir.expr import Var
from npugen.loops.blocks import declared, statements
from npugen.loops.nest import Buffer, Loop, Statement, Store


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
