"""Replacing the loops of a `Product` by tables of offsets, and one call of the micro-kernels."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import repeat

from npugen.ir.arith.algebra import ZERO, add, call, cast, product, replace_in, sub
from npugen.ir.expr import TRUE, Expr, Kind, Var
from npugen.loops.blocks import loops, nested
from npugen.loops.nest import (
    UNSIZED,
    Allocate,
    Assign,
    Block,
    Let,
    Load,
    Loop,
    Mode,
    Multiply,
    Order,
    Statement,
    Store,
    fresh,
    scratch,
)
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType


def call_micro_kernels(plan: Plan) -> Plan:
    def visit(block: Block) -> Iterator[Statement]:
        for statement in block:
            if isinstance(statement, Loop) and statement.mode is Mode.TENSOR:
                yield from _multiplied(statement)
            else:
                yield statement.map_blocks(lambda body: tuple(visit(body)))

    return replace(plan, body=tuple(visit(plan.body)))


def _multiplied(root: Loop) -> Block:
    nest = list(loops([root]))
    (update,) = (x for x in root.descendants if isinstance(x, Assign))
    (c,) = (x for x in root.descendants if isinstance(x, Store))
    (step,) = update.values
    term = step if step.dtype.is_float else step.operands[1]
    a, b = term.operands[:2]
    assert isinstance(a, Load) and isinstance(b, Load)
    depth = [x for x in nest if x.order is not Order.FREE]
    rows = [x for x in nest if x.order is Order.FREE and x.var in a.subscripts[0].free]
    columns = [x for x in nest if x not in rows + depth]
    statements: list[Statement] = []
    counts, tables = [], []
    for group, pair, when in (
        (rows, (a, c), TRUE),
        (columns, (b, c), TRUE),
        (depth, (a, b), update.when),
    ):
        count, own = fresh("count", kind=Kind.VALUE), {loop.var for loop in group}
        both = [scratch(f"{x.buffer.name}_offsets", DType.INT64, (UNSIZED,)) for x in pair]
        most = add(product(call("max", loop.extent, 0) for loop in group), 1)
        parts = (
            _part(x.subscripts[0], own, nest, group is (rows if x is c else depth)) for x in pair
        )
        stores = map(Store, both, repeat((count,)), parts)
        body = (*stores, Assign((count,), (add(count, cast(DType.INT64, when)),)))
        plain = [replace(x, order=Order.KEPT, mode=Mode.SERIAL) for x in group]
        statements += [
            *(Allocate(x, (most,)) for x in both),
            Let(count, ZERO),
            *nested(plain, body),
        ]
        counts.append(count)
        tables += both
    return (*statements, Multiply(a.buffer, b.buffer, c.buffer, tuple(tables), tuple(counts)))


def _part(offset: Expr, own: Collection[Var], nest: Sequence[Loop], has_rest: bool) -> Expr:
    """An offset is a sum of parts that each use one group of loops, and of a rest."""
    firsts = {loop.var: loop.start for loop in nest}
    part = replace_in(offset, {var: x for var, x in firsts.items() if var not in own})
    return part if has_rest else sub(part, replace_in(offset, firsts))
