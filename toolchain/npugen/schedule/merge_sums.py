"""Making one reduction of a sum of sums, whose axes may then run in any order."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TypeGuard

from npugen.ir.arith.algebra import call
from npugen.ir.expr import Component, Expr, substitute
from npugen.ir.program import Stage, map_stage, stage_nodes
from npugen.loops.plan import Plan, is_rectangular
from npugen.schedule.transformation import Illegal, Level, require, transformation


@transformation(Level.STAGES)
def merge_sums(plan: Plan, stage: Stage, fold: Expr) -> Plan:
    """`sum(sum(x[i, j] for j in J) for i in I)` becomes `sum(x[i, j] for i in I for j in J)`."""
    require(not plan.has_named_loops(stage), "a stage whose loops no directive names")
    inner = fold.reduction.values[0] if _is_sum(fold) else None
    if not (_is_sum(fold) and _is_sum(inner) and len(fold.reduction.values) == 1):
        raise Illegal("a sum whose term is a sum")
    outer, part = fold.reduction, inner.reduction
    is_own = sum(inner in node.operands for node in stage_nodes(stage)) == 1
    require(
        is_own and all(map(is_rectangular, part.axes)), "an inner sum of its own, of fixed ranges"
    )
    whole = replace(part, axes=outer.axes + part.axes, when=call("and", outer.when, part.when))
    new = map_stage(stage, partial(substitute, values={fold: replace(fold, reduction=whole)}))
    return plan.replacing_stage(stage, new)


def _is_sum(value: Expr | None) -> TypeGuard[Component]:
    return isinstance(value, Component) and value.reduction.reducer.name == "sum"
