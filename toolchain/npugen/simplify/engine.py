"""Applies a rule to every value of every stage, operands first."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from npugen.ir.arith.algebra import simplify
from npugen.ir.arith.ranges import Ranges
from npugen.ir.expr import Axis, Expr, Var, rewriter
from npugen.ir.program import Stage
from npugen.loops.plan import Plan, all_axes, map_stage


@dataclass(frozen=True)
class Context:
    """Where a value stands. A rule adds to `assumed` what its result needs of a call."""

    plan: Plan
    stage: Stage
    assumed: list[Expr]

    @cached_property
    def axes(self) -> dict[Var, Axis]:
        return all_axes(self.stage)

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.plan.program.tensors)

    def depth(self, value: Expr) -> int:
        """The place of the innermost axis that it uses, or -1."""
        return max((at for at, var in enumerate(self.axes) if var in value.free), default=-1)


# It gives what stands for a value, or None to leave the value alone.
Rule = Callable[[Expr, Context], Expr | None]


def apply_rule(rule: Rule, plan: Plan) -> Plan:
    assumed: list[Expr] = []

    def rewritten(stage: Stage) -> Stage:
        context = Context(plan, stage, assumed)
        rewrite = rewriter(lambda node: rule(node, context) or node)
        return map_stage(stage, lambda x: x if rewrite(x) is x else simplify(rewrite(x)))

    return plan.with_stages([*map(rewritten, plan.program.stages)]).assuming(assumed)
