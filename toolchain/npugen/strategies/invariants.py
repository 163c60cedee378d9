"""Which values get a stage of their own, so that no loop around them repeats their work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import constant, has_data, is_fixed
from npugen.ir.costs import cycles_of, is_indexing
from npugen.ir.expr import Axis, Call, Component, Const, Expr, Ranked, Read, Var, walk
from npugen.ir.places import evaluations
from npugen.ir.program import Stage
from npugen.loops.plan import Plan, is_rectangular
from npugen.passes.stage_loops import SHORT_AXIS, memory_order
from npugen.schedule.hoist import hoist, turns_around
from npugen.strategies.goal import Goal


def hoist_invariants(plan: Plan, goal: Goal) -> Plan:
    back = len(plan.program.stages)
    while back:
        stage = plan.program.stages[-back]
        found = _invariants(plan, stage)
        if goal.products:  # An operand is computed a tile at a time, and never stored whole.
            found = (x for x in found if isinstance(x, Component))
        if not plan.has_named_loops(stage) and (value := next(found, None)):
            # The new stage has its turn first, and then this one again.
            plan, back = hoist(plan, stage, value), back + 1
        else:
            back -= 1
    return plan


def _invariants(plan: Plan, stage: Stage) -> Iterator[Expr]:
    """The largest values first: reductions, slow functions, and reads that lanes would gather."""
    for node, place in evaluations(replace(stage, axes=memory_order(plan.program.tensors, stage))):
        axes = place.axes[turns_around(plan, stage, node) :]
        yield from [node] if _is_repeated(node, axes, plan.target.lanes) else []


def _is_repeated(node: Expr, axes: tuple[Axis, ...], lanes: int) -> bool:
    used = tuple(axis for axis in axes if axis.var in node.free)
    if len(used) == len(axes) or not all(map(is_rectangular, used)):
        return False
    # What depends only on the outer loops is hoisted later, with no buffer.
    if used == axes[: len(used)] or isinstance(node, Component):
        return isinstance(node, Component) and not node.reduction.reducer.sorts
    if isinstance(node, Read):
        *records, last = node.subscripts
        is_field = records[-1:] == [used[-1].var] and isinstance(last, Const)
        return is_field or any(_is_gathered(x, used[-1].var, lanes) for x in node.subscripts)
    return isinstance(node, Ranked) or (isinstance(node, Call) and _is_costly(node))


def _is_gathered(subscript: Expr, index: Var, lanes: int) -> bool:
    """True for `group[c]`, and for `c // K` unless vectors or a few phases line up with `K`."""
    match subscript:
        case Call(op="floordiv", args=(dividend, size)) if dividend is index and is_fixed(size):
            return not (n := constant(size)) or (n > SHORT_AXIS and n % lanes > 0)
    return index in subscript.free and has_data(subscript)


def _is_costly(value: Expr) -> bool:
    work = (node for node in walk([value]) if not is_indexing(node))
    return value.dtype.is_float and sum(map(cycles_of, work)) > 2
