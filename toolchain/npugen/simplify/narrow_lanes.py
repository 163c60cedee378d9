"""Doing int64 arithmetic on data in int32, wherever that changes no result."""

from __future__ import annotations

from npugen.ir.arith.algebra import call, cast, has_data, simplify
from npugen.ir.arith.narrowing import low_word
from npugen.ir.arith.polynomial import sort_key
from npugen.ir.arith.ranges import Ranges
from npugen.ir.expr import Call, Expr, Kind, rewriter
from npugen.loops.plan import Plan, map_stage
from npugen.runtime.dtypes import DType

# An attribute up to this large, such as a zero point, may multiply a 16-bit value.
_MODEST = (1 << 15) - 1


def narrow_lanes(plan: Plan) -> Plan:
    ranges, modest = Ranges(plan.program.tensors), Ranges(plan.program.tensors, _MODEST)
    assumed: list[Expr] = []

    def narrowed(node: Call) -> Expr:
        known = ranges if ranges.fits_int32(node) else modest
        low = low_word(node, known.fits_int32, has_data)
        if not (known.fits_int32(node) and isinstance(low, Call)):
            return node
        for var in sorted(node.free, key=sort_key) if known is modest else ():
            if var.kind is Kind.SMALL:
                assumed.extend((call("le", -_MODEST, var), call("le", var, _MODEST)))
        return cast(DType.INT64, low)

    def rule(node: Expr) -> Expr:
        if isinstance(node, Call) and node.dtype is DType.INT64 and has_data(node):
            return narrowed(node)
        return node

    rewrite = rewriter(rule)
    stages = [
        map_stage(stage, lambda expr: simplify(rewrite(expr))) for stage in plan.program.stages
    ]
    return plan.with_stages(stages).assuming(assumed)
