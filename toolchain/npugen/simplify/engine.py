"""Applies a rule to every value of every stage, operands first."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from npugen.ir.arith.algebra import constant, simplify
from npugen.ir.arith.ranges import Ranges
from npugen.ir.expr import Axis, Expr, Var, rewriter
from npugen.ir.program import Stage, map_stage
from npugen.loops.plan import Plan, all_axes
from npugen.passes.stage_loops import SHORT_AXIS


@dataclass(frozen=True)
class Context:
    """Where a value stands. A rule adds to `assumed` what its result needs of a call."""

    plan: Plan
    stage: Stage
    assumed: list[Expr]

    @cached_property
    def axes(self) -> dict[Var, Axis]:
        return {turn.var: turn for turn in self.stage.turns} | all_axes(self.stage)

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.plan.program.tensors)

    def depth(self, value: Expr) -> int:
        """The place of the innermost axis that it uses, or -1. Short ones will be written out."""
        long = (
            var for var, x in self.axes.items() if not 0 < (constant(x.stop) or 0) <= SHORT_AXIS
        )
        return max((at for at, var in enumerate(long) if var in value.free), default=-1)


# It gives what stands for a value, or None to leave the value alone.
Rule = Callable[[Expr, Context], Expr | None]


def apply_rule(rule: Rule, plan: Plan) -> Plan:
    assumed: list[Expr] = []

    def rewritten(stage: Stage) -> Stage:
        context = Context(plan, stage, assumed)
        rewrite = rewriter(lambda node: rule(node, context) or node)
        return map_stage(stage, lambda x: x if rewrite(x) is x else simplify(rewrite(x)))

    return plan.with_stages([*map(rewritten, plan.program.stages)]).assuming(assumed)
