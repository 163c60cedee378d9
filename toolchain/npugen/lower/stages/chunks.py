"""Cutting a long reduction into pieces that threads can share.

The cuts depend on the sizes alone, so the thread count never changes a result.
"""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import ZERO, add, call, ceildiv, constant, mul, product
from npugen.ir.expr import Axis, Expr, Kind, Reduction, Var, integer, rewriter
from npugen.loops.blocks import map_exprs
from npugen.loops.nest import fresh
from npugen.loops.plan import Plan, is_rectangular
from npugen.lower.stages.partials import Parts, fold_in_parts
from npugen.runtime.dtypes import DType

_LEAST_ELEMENTS = integer(1 << 14)
_MOST_CHUNKS = 256
_ALIGNMENT = 64


class Derived(Var):
    """A size that stands for `value`, which would clutter the loops and the proofs about them."""

    value: Expr = ZERO


def define_sizes(plan: Plan) -> Plan:
    rewrite = rewriter(lambda node: node.value if isinstance(node, Derived) else node)
    assumptions = tuple(map(rewrite, plan.assumptions))
    return replace(plan, body=map_exprs(plan.body, rewrite), assumptions=assumptions)


def cut_reductions(plan: Plan) -> Plan:
    return fold_in_parts(plan, _chunks) if plan.chunked else plan


def _chunks(whole: Reduction, axes: tuple[Axis, ...]) -> Parts | None:
    first, *others = whole.axes
    is_short = (constant(first.stop) or _ALIGNMENT) < _ALIGNMENT
    if not whole.reducer.associative or is_short or not is_rectangular(first):
        return None
    inner = call("max", product(axis.stop for axis in (*axes, *others) if is_rectangular(axis)), 1)
    least = call("max", ceildiv(first.stop, _MOST_CHUNKS), ceildiv(_LEAST_ELEMENTS, inner))
    unit = 1 if others else _ALIGNMENT
    units = ceildiv(least, unit)
    length = mul(Derived(DType.INT64, "CHUNK", Kind.SIZE, value=units), unit)
    count = Derived(DType.INT64, "CHUNKS", Kind.SIZE, value=ceildiv(first.stop, mul(units, unit)))
    chunk = Axis(fresh("chunk"), ZERO, count)
    start = mul(chunk.var, length)
    piece = Axis(first.var, start, call("min", add(start, length), first.stop))
    place = tuple(axis.var for axis in (chunk, *axes))
    return Parts(replace(whole, axes=(piece, *others)), (chunk, *axes), chunk, place)
