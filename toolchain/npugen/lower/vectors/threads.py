"""Sharing the outer loops between threads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from npugen.ir.arith.algebra import ZERO, ceildiv, product
from npugen.ir.expr import Expr, Kind
from npugen.loops.blocks import is_register_tile, loops, nested, perfect_nest
from npugen.loops.nest import Block, Boundary, Loop, Mode, Order, Parallel, Statement, twin
from npugen.loops.plan import Plan
from npugen.lower.vectors.cost import estimate
from npugen.runtime.dtypes import DType

# Each task fills its own tiles, so it should use them for many rows.
_TILES_PER_TASK = 32


def parallelise(plan: Plan) -> Plan:
    def visit(block: Block, at_root: bool) -> Iterator[Statement]:
        for statement in block:
            nest = shared_loops(statement, at_root)
            if nest:
                yield _parallel(nest, plan.target.lanes)
            else:
                yield statement.map_blocks(lambda body: tuple(visit(body, False)))

    return replace(plan, body=tuple(visit(plan.body, True)))


def shared_loops(statement: Statement, at_root: bool = True) -> list[Loop]:
    """The loops that the schedule names, or else all the outer ones that are independent."""
    if not isinstance(statement, Loop) or statement.order is not Order.FREE:
        return []
    nest = list(takewhile(_can_share, perfect_nest(statement)))
    if any(loop.parallel for loop in loops([statement])):
        last = max((at for at, loop in enumerate(nest) if loop.parallel), default=-1)
        return nest[: last + 1]
    return nest if at_root else []


def _can_share(loop: Loop) -> bool:
    return loop.start is ZERO and loop.mode is not Mode.UNROLL


def _grain(loop: Loop, width: int) -> int:
    return loop.span(width) * (_TILES_PER_TASK if is_register_tile(loop) else 1)


def most_tasks(nest: list[Loop], width: int) -> Expr:
    return product(ceildiv(loop.stop, _grain(loop, width)) for loop in nest)


def _parallel(nest: list[Loop], width: int) -> Parallel:
    begins = tuple(
        twin(Boundary(DType.INT64, f"{loop.var.name}_begin", Kind.INDEX)) for loop in nest
    )
    ends = tuple(twin(Boundary(DType.INT64, f"{loop.var.name}_end", Kind.INDEX)) for loop in nest)
    parts = (replace(x, start=a, stop=b) for x, a, b in zip(nest, begins, ends, strict=True))
    # Cutting the rows of a register tile first keeps them in the cache for all their columns.
    order = sorted(range(len(nest)), key=lambda at: not is_register_tile(nest[at]))
    return Parallel(
        begins=tuple(begins[at] for at in order),
        ends=tuple(ends[at] for at in order),
        extents=tuple(nest[at].stop for at in order),
        grains=tuple(_grain(nest[at], width) for at in order),
        cycles=estimate((nest[0],), width).expr(),
        body=nested(parts, nest[-1].body),
    )
