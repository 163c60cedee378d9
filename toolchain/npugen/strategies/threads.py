"""Which loops threads share, and what it costs when there are too few of those."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import call, constant, select
from npugen.ir.expr import Const, Expr
from npugen.loops.blocks import loops, statements
from npugen.loops.nest import Check, Loop
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType
from npugen.schedule.parallel import most_tasks, parallel, shared_loops
from npugen.strategies.columns import crowded_columns, interchange_columns
from npugen.strategies.cost import estimate, total
from npugen.strategies.goal import Goal

_FEW_TASKS = 4
_LONG_CYCLES = 60_000.0
_IDLE_THREADS, _CROWDED_CACHE = 2.0, 3.0
_LONG_LOOP = 1 << 12


def share_outer_loops(plan: Plan, goal: Goal) -> Plan:
    for nest in map(shared_loops, plan.body):
        if nest and not nest[-1].parallel:
            plan = parallel(plan, nest[-1])
    return plan


def with_cycles(plan: Plan) -> Plan:
    """The formula by which a call chooses among variants."""
    parts = []
    for nest in plan.body:
        cycles = estimate((nest,), plan.target).expr()
        for condition, factor in slowdowns(replace(plan, body=(nest,))):
            factors = (Const(DType.FLOAT64, x) for x in (factor, 1.0))
            cycles = call("mul", cycles, select(condition, *factors))
        parts.append(cycles)
    return replace(plan, cycles=total(parts))


def slowdowns(plan: Plan) -> Iterator[tuple[Expr, float]]:
    """When a tuned plan takes so many times longer than its count of cycles says."""
    for statement in interchange_columns(plan, Goal()).body if plan.tuned else ():
        outer = shared_loops(statement)
        inner = loops(outer[-1].body if outer else [statement])
        checks = any(isinstance(x, Check) for x in statements([statement]))
        axes = [loop for loop in outer if not loop.var.is_outer_batch]
        if len(axes) <= 1 and not checks and any(map(_may_be_long, inner)):
            cycles = estimate((statement,), plan.target).expr()
            is_long = call("gt", cycles, Const(DType.FLOAT64, _LONG_CYCLES))
            is_starved = call("lt", most_tasks(outer, plan.target.lanes), _FEW_TASKS)
            yield call("and", is_starved, is_long), _IDLE_THREADS
    yield from ((condition, _CROWDED_CACHE) for condition in crowded_columns(plan))


def _may_be_long(loop: Loop) -> bool:
    return loop.is_fixed and (constant(loop.extent) or _LONG_LOOP) >= _LONG_LOOP
