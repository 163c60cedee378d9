"""Marking the loops that threads share."""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile

from npugen.ir.arith.algebra import ZERO, ceildiv, product
from npugen.ir.expr import Expr
from npugen.loops.blocks import is_register_tile, loops, path_to, perfect_nest
from npugen.loops.nest import Loop, Mode, Order, Statement
from npugen.loops.plan import Plan
from npugen.schedule.transformation import Level, require, require_independent, transformation

# Each task fills its own tiles, so it should use them for many rows.
_TILES_PER_TASK = 32
_WHOLE = (Mode.UNROLL, Mode.TENSOR)


@transformation(Level.TASKS)
def parallel(plan: Plan, loop: Loop) -> Plan:
    """Threads share `loop` and the loops around it, unless the work is small."""
    require_independent(loop)
    root, *_ = path_to(plan.body, loop)
    require(
        any(x is loop for x in _shareable_loops(root)), "an outer loop over independent elements"
    )
    return plan.replacing(loop, replace(loop, parallel=True))


def _shareable_loops(statement: Statement) -> list[Loop]:
    if not isinstance(statement, Loop) or statement.order is not Order.FREE:
        return []
    nest = perfect_nest(statement)
    return list(takewhile(lambda x: x.start is ZERO and x.mode not in _WHOLE, nest))


def shared_loops(statement: Statement) -> list[Loop]:
    """Down to the last that is marked, or else all that could be."""
    nest = _shareable_loops(statement)
    if any(loop.parallel for loop in loops([statement])):
        return nest[: max((at + 1 for at, loop in enumerate(nest) if loop.parallel), default=0)]
    return nest


def grain_of(loop: Loop, width: int) -> int:
    return loop.span(width) * (_TILES_PER_TASK if is_register_tile(loop) else 1)


def most_tasks(nest: list[Loop], width: int) -> Expr:
    return product(ceildiv(loop.stop, grain_of(loop, width)) for loop in nest)
