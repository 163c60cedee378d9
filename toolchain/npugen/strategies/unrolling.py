"""Which loops are short enough to write out."""

from __future__ import annotations

from itertools import chain

from npugen.ir.arith.algebra import constant
from npugen.ir.costs import is_slow
from npugen.loops.blocks import loops, nodes, statements
from npugen.loops.layout import MOST_FIELDS
from npugen.loops.nest import Loop, Order
from npugen.loops.plan import Plan
from npugen.passes.stage_loops import SHORT_AXIS
from npugen.schedule.transformation import attempt
from npugen.schedule.unroll import unroll
from npugen.strategies.goal import Goal, for_each_loop

_MOST_NODES = 600
# Rows can share the loads of a window only once it is written out.
_MOST_IN_A_WINDOW = 1400


def unroll_short_loops(plan: Plan, goal: Goal) -> Plan:
    return for_each_loop(plan, lambda x, loop: attempt(unroll, x, loop) if _is_short(loop) else x)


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
