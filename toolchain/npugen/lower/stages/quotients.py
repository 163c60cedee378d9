"""Dividing small integers, such as sums of pixels, in float32, which is exact for them."""

from __future__ import annotations

from npugen.ir.expr import Call, Const, Expr, rewriter
from npugen.lower.integers.algebra import call, cast
from npugen.lower.integers.magnitudes import magnitude
from npugen.lower.plan import Plan, map_stage
from npugen.runtime.dtypes import DType

# What division.h allows.
_LARGEST_DIVIDEND, _LARGEST_DIVISOR = 1 << 21, 1 << 16


def narrow_quotients(plan: Plan) -> Plan:
    tensors = plan.program.tensors

    def rule(node: Expr) -> Expr:
        match node:
            case Call(op="floordiv" | "mod", args=(_, Const(value=int(d)))) if d.bit_count() == 1:
                pass  # A shift is quicker still.
            case Call(op="floordiv" | "mod" as op, args=(a, b)) if not isinstance(a, Const):
                fits = magnitude(b, tensors) <= _LARGEST_DIVISOR
                if fits and magnitude(a, tensors) <= _LARGEST_DIVIDEND:
                    narrow = (cast(DType.INT32, x) for x in (a, b))
                    return cast(node.dtype, call(f"{op}_small", *narrow))
        return node

    rewrite = rewriter(rule)
    stages = (map_stage(stage, rewrite) for stage in plan.program.stages)
    return plan.with_stages(stages) if plan.tuned and not plan.program.schedule else plan
