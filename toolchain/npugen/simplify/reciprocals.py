"""Dividing by a loop invariant through its reciprocal, to the same bits as a division gives."""

from __future__ import annotations

import math

import numpy as np

from npugen.ir.arith.algebra import call
from npugen.ir.expr import Call, Component, Const, Expr, rewriter, walk
from npugen.ir.program import Stage
from npugen.loops.plan import Plan, depth_in, map_stage
from npugen.runtime.dtypes import DType

_ONE = Const(DType.FLOAT32, 1.0)


def use_reciprocals(plan: Plan) -> Plan:
    corrects = plan.tuned and plan.target.divides_slowly

    def rewritten(stage: Stage) -> Stage:
        depth = depth_in(stage)

        def rule(node: Expr) -> Expr:
            match node:
                case Call(op="div", args=(x, Const() as d)) if _has_exact_reciprocal(d):
                    return call("mul", x, Const(d.dtype, 1 / d.value))
                case Call(dtype=DType.FLOAT32, op="div", args=(x, d)) if corrects:
                    # Beside a reduction, as in a mean, one division costs nothing.
                    is_reduced = any(isinstance(part, Component) for part in walk([x]))
                    if depth(x) > depth(d) and not is_reduced:
                        return call("div_by", x, d, call("div", _ONE, d))
            return node

        return map_stage(stage, rewriter(rule))

    return plan.with_stages(map(rewritten, plan.program.stages))


def _has_exact_reciprocal(divisor: Const) -> bool:
    tiny = float(np.finfo(divisor.dtype.numpy).tiny)
    return tiny <= abs(divisor.value) <= 1 / tiny and abs(math.frexp(divisor.value)[0]) == 0.5
