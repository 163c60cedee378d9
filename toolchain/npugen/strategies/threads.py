"""Which loops threads share, and when there are too few of those."""

from __future__ import annotations

from collections.abc import Iterator

from npugen.ir.arith.algebra import call, constant
from npugen.ir.expr import Const, Expr
from npugen.loops.blocks import loops, statements
from npugen.loops.nest import OUTER_INDEX, Check, Loop
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType
from npugen.schedule.parallel import most_tasks, parallel, shared_loops
from npugen.strategies.columns import sweep_columns
from npugen.strategies.cost import estimate
from npugen.strategies.goal import Goal

_FEW_TASKS = 4
_LONG_CYCLES = 60_000.0
_LONG_LOOP = 1 << 12


def share_outer_loops(plan: Plan, goal: Goal) -> Plan:
    for nest in map(shared_loops, plan.body):
        if nest and not nest[-1].parallel:
            plan = parallel(plan, nest[-1])
    return plan


def starved_nests(plan: Plan) -> Iterator[Expr]:
    """When a long nest has too few independent iterations for threads, if that is at all likely."""
    width = plan.target.lanes
    for statement in sweep_columns(plan, Goal()).body:
        outer = shared_loops(statement)
        inner = loops(outer[-1].body if outer else [statement])
        checks = any(isinstance(x, Check) for x in statements([statement]))
        axes = [loop for loop in outer if loop.var.name != OUTER_INDEX.name]
        if len(axes) <= 1 and not checks and any(map(_may_be_long, inner)):
            cycles = estimate((statement,), plan.target).expr()
            is_long = call("gt", cycles, Const(DType.FLOAT64, _LONG_CYCLES))
            yield call("and", call("lt", most_tasks(outer, width), _FEW_TASKS), is_long)


def _may_be_long(loop: Loop) -> bool:
    return loop.is_fixed and (constant(loop.extent) or _LONG_LOOP) >= _LONG_LOOP
