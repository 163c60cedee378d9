"""Which values get a stage of their own, so that no loop around them repeats their work."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from npugen.ir.arith.algebra import is_fixed
from npugen.ir.costs import cycles_of, is_indexing
from npugen.ir.expr import Axis, Call, Component, Const, Expr, Read, Var, walk
from npugen.ir.program import Role, Stage
from npugen.loops.plan import Plan, all_axes, is_rectangular, reads
from npugen.runtime.formats import Format
from npugen.schedule.hoist import hoist, stored_order
from npugen.strategies.goal import Goal


def hoist_invariants(plan: Plan, goal: Goal) -> Plan:
    back = len(plan.program.stages)
    while back:
        stage = plan.program.stages[-back]
        found = chain(_fields(plan, stage), _invariants(plan, stage))
        if not plan.has_named_loops(stage) and (value := next(found, None)):
            # The new stage has its turn first, and then this one again.
            plan, back = hoist(plan, stage, value), back + 1
        else:
            back -= 1
    return plan


def _fields(plan: Plan, stage: Stage) -> Iterator[Read]:
    """Where each pair of two lists is visited, the inner list's fields get a row each."""
    found = reads(stage)
    if len(stage.axes) < 2 or len(all_axes(stage)) > len(stage.axes):
        return
    *_, outer, inner = stage.axes
    if is_rectangular(inner) and not any({outer.var, inner.var} <= x.free for x in found):
        for read in (x for x in found if _is_field(x, inner.var)):
            tensor = plan.program.tensors[read.tensor]
            yield from [read] if tensor.role is Role.INPUT and tensor.format is Format.ND else []


def _invariants(plan: Plan, stage: Stage) -> Iterator[Expr]:
    """The largest values first: reductions, slow functions, and reads that lanes would gather."""
    axes = stored_order(plan, stage)
    pending = [(result.value, axes) for result in reversed(stage.results)]
    seen = set()
    while pending:
        node, axes = item = pending.pop()
        if item not in seen:
            seen.add(item)
            yield from [node] if _is_repeated(node, axes, plan.target.lanes) else []
            inner = axes + node.reduction.axes if isinstance(node, Component) else axes
            pending += ((operand, inner) for operand in reversed(node.operands))


def _is_repeated(node: Expr, axes: tuple[Axis, ...], lanes: int) -> bool:
    used = tuple(axis for axis in axes if axis.var in node.free)
    if len(used) == len(axes) or not all(map(is_rectangular, used)):
        return False
    if isinstance(node, Read):
        return bool(used) and _is_by_group(node, used[-1].var, lanes)
    # What depends only on the outer loops is hoisted later, with no buffer.
    is_inner = isinstance(node, Call) and used != axes[: len(used)]
    return isinstance(node, Component) or (is_inner and _is_costly(node))


def _is_field(read: Read, record: Var) -> bool:
    match read.subscripts:
        case (index, Const()):
            return index is record
    return False


def _is_by_group(read: Read, index: Var, lanes: int) -> bool:
    """Whether its last subscript divides `index` by a size, which makes vectors gather."""
    match read.subscripts:
        case (*_, Call(op="floordiv", args=(dividend, size))):
            is_whole = isinstance(size, Const) and size.value % lanes == 0
            return dividend is index and is_fixed(size) and not is_whole
    return False


def _is_costly(value: Expr) -> bool:
    work = (node for node in walk([value]) if not is_indexing(node))
    return value.dtype.is_float and sum(map(cycles_of, work)) > 2
