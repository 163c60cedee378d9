"""Summing small integers in 32 bits, which is twice as fast, for as long as that is exact."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import cast
from npugen.ir.arith.ranges import Ranges, most_terms
from npugen.ir.expr import Cast, Component, Const, Expr, rewriter
from npugen.loops.nest import Monoid
from npugen.loops.plan import Plan, map_stage
from npugen.passes.monoids import plain_monoid
from npugen.runtime.dtypes import DType

_MOST = int(DType.INT32.highest)
_FEWEST_TERMS = 64


def narrow_sums(plan: Plan) -> Plan:
    """A short sum becomes one of int32. A long one learns how many terms an int32 can hold."""
    ranges = Ranges(plan.program.tensors)

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Component) or node.reduction.reducer.name != "sum":
            return node
        old, term = node.reduction, unwidened(node.reduction.values[0])
        if term is None:
            return node
        terms = _MOST // max(ranges(term).magnitude, 1)
        if most_terms(old) <= terms:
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
    return plan.with_stages(stages) if plan.tuned else plan


def unwidened(value: Expr) -> Expr | None:
    """The int32 that a 64-bit integer was made from."""
    match value:
        case Cast(to=DType.INT64 | DType.UINT64, value=Expr(dtype=DType.INT32 | DType.BOOL) as x):
            return cast(DType.INT32, x)
    return None
