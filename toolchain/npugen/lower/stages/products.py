"""Adding a product in one instruction, which rounds once.

A difference is left as written, since `x * s - max(x * s)` and `a * a - b * b` rely on both sides
being rounded alike. For the same reason a kernel fuses all its sums or none: two stages may spell
out the same one. float64 is chosen to match a reference to the last bit, so it is left alone too.
"""

from __future__ import annotations

from npugen.ir.expr import Call, Const, Expr, rewriter
from npugen.lower.integers.algebra import call
from npugen.lower.plan import Plan, map_stage
from npugen.lower.stages.thresholds import before_steps
from npugen.runtime.dtypes import DType


def fuse_products(plan: Plan) -> Plan:
    stages = plan.program.stages
    if any(_fused(node) is not node for node in before_steps(stages)):
        return plan
    return plan.with_stages(map_stage(stage, rewriter(_fused)) for stage in stages)


def _fused(node: Expr) -> Expr:
    match node:
        case Call(dtype=DType.FLOAT32, op="add", args=(a, b)):
            if _is_negated(a) or _is_negated(b):
                return node
            for term, rest in ((b, a), (a, b)):
                if isinstance(term, Call) and term.op == "mul":
                    return call("fma", *term.args, rest)
    return node


def _is_negated(term: Expr) -> bool:
    """Whether adding it is a difference in disguise. A negative coefficient is not."""
    match term:
        case Call(op="neg") | Const(value=-1):
            return True
        case Call(op="mul", args=factors):
            return any(map(_is_negated, factors))
    return False
