"""Which stencils compute several rows in one inner loop, so that the rows share loads."""

from __future__ import annotations

from npugen.ir.expr import Var
from npugen.loops.blocks import loops, nodes
from npugen.loops.nest import Block, Load, Loop, Order
from npugen.loops.plan import Plan, is_rectangular
from npugen.schedule.interleave import interleave
from npugen.schedule.transformation import attempt
from npugen.strategies.goal import Goal, for_each_loop

_ROWS = 4
_MOST_NODES = 900
_MOST_LOADS_LEFT = 0.7


def share_rows(plan: Plan, goal: Goal) -> Plan:
    def choose(plan: Plan, loop: Loop) -> Plan:
        inner = _only_inner_loop(loop)
        if not inner or (done := attempt(interleave, plan, loop, _ROWS, "shift")) is plan:
            return plan
        before, after = (_loads(x.body, loop.var, inner.var) for x in (plan, done))
        return done if 0 < after <= _MOST_LOADS_LEFT * _ROWS * before else plan

    return for_each_loop(plan, choose) if plan.tuned else plan


def _only_inner_loop(loop: Loop) -> Loop | None:
    (inner, *others) = loop.body
    if others or not isinstance(inner, Loop) or any(loops(inner.body)):
        return None
    is_map = all(x.order is Order.FREE and is_rectangular(x.axis) for x in (loop, inner))
    is_small = sum(1 for _ in nodes(inner.body)) <= _MOST_NODES
    return inner if is_map and is_small else None


def _loads(block: Block, row: Var, column: Var) -> int:
    return sum(isinstance(node, Load) and {row, column} <= node.free for node in nodes(block))
