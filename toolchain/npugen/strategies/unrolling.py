"""Which loops are written out: short ones, and the rows of a stencil, which then share loads."""

from __future__ import annotations

from itertools import chain

from npugen.ir.arith.algebra import ONE, constant
from npugen.ir.costs import is_slow
from npugen.ir.expr import Var
from npugen.loops.blocks import loops, nodes, statements
from npugen.loops.layout import MOST_FIELDS
from npugen.loops.nest import Block, Load, Loop, Order
from npugen.loops.plan import Plan, is_rectangular
from npugen.passes.stage_loops import SHORT_AXIS
from npugen.schedule.transformation import attempt
from npugen.schedule.unroll import interleave, unroll
from npugen.strategies.goal import Goal, for_each_loop

_MOST_NODES = 600
# Rows can share the loads of a window only once it is written out.
_MOST_IN_A_WINDOW = 1400
_MOST_IN_A_STENCIL = 900
_ROWS, _MOST_LOADS_LEFT = 4, 0.7


def unroll_short_loops(plan: Plan, goal: Goal) -> Plan:
    def choose(plan: Plan, loop: Loop) -> Plan:
        is_wanted = loop.extent is ONE or not goal.frugal
        return attempt(unroll, plan, loop) if is_wanted and _is_short(loop) else plan

    return for_each_loop(plan, choose)


def _is_short(loop: Loop) -> bool:
    count = constant(loop.extent)
    if count is None or count <= 1 or loop.pinned:
        return count == 1
    is_innermost = not any(loops(loop.body))
    longest = SHORT_AXIS if loop.order is Order.FREE else MOST_FIELDS if is_innermost else 1
    size = sum(1 for _ in chain(nodes(loop.body), statements(loop.body)))
    is_window = loop.order is not Order.FREE and not any(map(is_slow, nodes(loop.body)))
    most = _MOST_IN_A_WINDOW if is_window else _MOST_NODES
    return count <= longest and count * size <= most


def share_rows(plan: Plan, goal: Goal) -> Plan:
    def choose(plan: Plan, loop: Loop) -> Plan:
        inner = _only_inner_loop(loop)
        if not inner or (done := attempt(interleave, plan, loop, _ROWS, "shift")) is plan:
            return plan
        before, after = (_loads(x.body, loop.var, inner.var) for x in (plan, done))
        return done if 0 < after <= _MOST_LOADS_LEFT * _ROWS * before else plan

    return for_each_loop(plan, choose) if plan.tuned and not goal.frugal else plan


def _only_inner_loop(loop: Loop) -> Loop | None:
    (inner, *others) = loop.body
    if others or not isinstance(inner, Loop) or any(loops(inner.body)):
        return None
    is_map = all(x.order is Order.FREE and is_rectangular(x.axis) for x in (loop, inner))
    is_small = sum(1 for _ in nodes(inner.body)) <= _MOST_IN_A_STENCIL
    return inner if is_map and is_small else None


def _loads(block: Block, row: Var, column: Var) -> int:
    return sum(isinstance(node, Load) and {row, column} <= node.free for node in nodes(block))
