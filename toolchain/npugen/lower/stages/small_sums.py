"""Summing small integers in 32 bits, which is twice as fast, for as long as that is exact."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from npugen.ir.expr import Call, Cast, Component, Const, Expr, Read, rewriter, walk
from npugen.ir.program import Tensor
from npugen.lower.integers.algebra import cast, constant, sub
from npugen.lower.nest import Monoid
from npugen.lower.plan import Plan, map_stage
from npugen.lower.stages.monoids import plain_monoid
from npugen.runtime.dtypes import DType

_MOST = int(DType.INT32.highest)
_FEWEST_TERMS = 64


def narrow_sums(plan: Plan) -> Plan:
    """A short sum becomes one of int32. A long one learns how many terms an int32 can hold."""

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Component) or node.reduction.reducer.name != "sum":
            return node
        old, term = node.reduction, unwidened(node.reduction.values[0])
        if term is None:
            return node
        terms = _MOST // max(_magnitude(term, plan.program.tensors), 1)
        lengths = [constant(sub(axis.stop, axis.start)) for axis in old.axes]
        if math.prod(math.inf if n is None else max(n, 1) for n in lengths) <= terms:
            small = replace(old.reducer, identity=(Const(term.dtype, 0),))
            short = plain_monoid(replace(old, reducer=small, values=(term,)))
            return cast(node.dtype, Component(term.dtype, short, 0))
        if terms < _FEWEST_TERMS:
            return node
        assert isinstance(old.reducer, Monoid)
        monoid = replace(old.reducer, int32_terms=terms)
        return replace(node, reduction=replace(old, reducer=monoid))

    rewrite = rewriter(rule)
    stages = (map_stage(stage, rewrite) for stage in plan.program.stages)
    return plan.with_stages(stages) if plan.tuned and not plan.program.schedule else plan


def unwidened(value: Expr) -> Expr | None:
    """The int32 that a 64-bit integer was made from."""
    match value:
        case Cast(to=DType.INT64 | DType.UINT64, value=Expr(dtype=DType.INT32 | DType.BOOL) as x):
            return cast(DType.INT32, x)
    return None


def _magnitude(term: Expr, tensors: Mapping[str, Tensor]) -> int:
    """A bound on the size of an int32, from the types that it is made of."""
    known: dict[Expr, int] = {}
    for node in walk([term]):
        sizes = [known[operand] for operand in node.operands]
        size = _MOST + 1
        match node:
            case _ if node.dtype is not DType.INT32:
                pass
            case Const(value=value):
                size = abs(int(value))
            case Read(tensor=name):
                size = _largest(tensors[name].dtype)
            case Cast(to=to, value=value):
                size = 1 if value.dtype is DType.BOOL else _largest(to)
            case Call(op="add" | "sub"):
                size = sum(sizes)
            case Call(op="mul"):
                size = math.prod(sizes)
            case Call(op="neg" | "abs" | "min" | "max" | "select"):
                size = max(sizes[-2:])
        known[node] = min(size, _MOST + 1)
    return known[term]


def _largest(dtype: DType) -> int:
    return int(max(-dtype.lowest, dtype.highest))
