"""Dividing small integers, such as sums of pixels, in float32, which is exact for them."""

from __future__ import annotations

from npugen.ir.arith.algebra import call, cast, has_data
from npugen.ir.arith.ranges import Ranges
from npugen.ir.expr import Call, Cast, Const, Expr, rewriter
from npugen.ir.operations import ROUNDINGS
from npugen.loops.plan import Plan, map_stage
from npugen.runtime.dtypes import DType

# What division.h allows.
_LARGEST_DIVIDEND, _LARGEST_DIVISOR = 1 << 21, 1 << 16


def narrow_quotients(plan: Plan) -> Plan:
    ranges = Ranges(plan.program.tensors)

    def in_float32(value: Expr) -> Expr | None:
        """A small integer that is held as a float64."""
        match value:
            case Const(value=number) if abs(number) <= _LARGEST_DIVIDEND and number % 1 == 0:
                return Const(DType.FLOAT32, number)
            case Cast(value=whole) if whole.dtype.is_integer:
                is_small = ranges(whole).magnitude <= _LARGEST_DIVIDEND
                return cast(DType.FLOAT32, whole) if is_small else None
        return None

    def ratio(value: Expr) -> Expr | None:
        """A ratio of small integers is too far from any whole or half to be rounded across one."""
        match value:
            case Call(dtype=DType.FLOAT64, op="div", args=(a, b)):
                top, bottom = in_float32(a), in_float32(b)
                return top and bottom and call("div", top, bottom)
            case Call(op=op, args=(a,)) if op in ROUNDINGS and (inner := ratio(a)):
                return call(op, inner)
        return None

    def rule(node: Expr) -> Expr:
        match node:
            case Cast(to=to, value=value) if to is DType.FLOAT32 or to.is_integer:
                return cast(to, ratio(value) or value)
            case Call(op="floordiv" | "mod", args=(_, Const(value=int(d)))) if d.bit_count() == 1:
                pass  # A shift is quicker still.
            case Call(op="floordiv" | "mod" as op, args=(a, b)) if has_data(a):
                fits = a.dtype.is_integer and ranges(b).magnitude <= _LARGEST_DIVISOR
                if fits and ranges(a).magnitude <= _LARGEST_DIVIDEND:
                    narrow = (cast(DType.INT32, x) for x in (a, b))
                    return cast(node.dtype, call(f"{op}_small", *narrow))
        return node

    rewrite = rewriter(rule)
    stages = (map_stage(stage, rewrite) for stage in plan.program.stages)
    return plan.with_stages(stages) if plan.tuned else plan
