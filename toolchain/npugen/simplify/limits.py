"""Ordering the operands of a float `min` or `max`, which tests only the second for NaN."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.expr import Call, Expr, rewriter
from npugen.ir.program import Stage
from npugen.loops.plan import Plan, depth_in, map_stage


def put_limits_last(plan: Plan) -> Plan:
    """With the operand that changes less often in second place, its test leaves the loop."""

    def ordered(stage: Stage) -> Stage:
        depth = depth_in(stage)

        def rule(node: Expr) -> Expr:
            match node:
                case Call(op="min" | "max", args=(a, b)) if a.dtype.is_float:
                    return replace(node, args=(b, a)) if depth(a) < depth(b) else node
            return node

        return map_stage(stage, rewriter(rule))

    return plan.with_stages(map(ordered, plan.program.stages))
