"""Which loop nests are merged: each with the nearest earlier one that it can join."""

from __future__ import annotations

from npugen.ir.costs import is_slow
from npugen.ir.expr import Expr
from npugen.ir.program import Role
from npugen.loops.blocks import loops, nodes
from npugen.loops.dependence import conflicts, depends_on
from npugen.loops.nest import Buffer, Fold, Loop, Order, Statement
from npugen.loops.plan import Plan
from npugen.schedule.compute_with import compute_with, loop_pairs, nest_of
from npugen.schedule.transformation import attempt
from npugen.strategies.goal import Goal, Path, Products, block_at


def fuse_loops(plan: Plan, goal: Goal) -> Plan:
    def visit(plan: Plan, path: Path) -> Plan:
        block = block_at(plan.body, path)
        for at in (at for at, statement in enumerate(block) if statement.children):
            plan = visit(plan, (*path, at))
        return _fused(plan, path, goal)

    return visit(plan, ())


def _fused(plan: Plan, path: Path, goal: Goal) -> Plan:
    for back in range(1 - len(block_at(plan.body, path)), 0):
        plan = _joined(plan, path, len(block_at(plan.body, path)) + back, goal)
    return plan


def _joined(plan: Plan, path: Path, at: int, goal: Goal) -> Plan:
    block = block_at(plan.body, path)
    new = nest_of(block[at])
    for earlier in reversed(block[:at]) if new else ():
        old, pairs = nest_of(earlier), loop_pairs(plan, earlier, block[at])
        if not pairs:
            continue
        is_inner_turn = bool(path) and old[0].order is Order.KEPT
        is_starved = goal.chunked or goal.products is Products.DOTS
        if is_starved and not (is_inner_turn or _are_alike(old, new, len(pairs))):
            continue
        if isinstance(block[at], Fold) and _walks_down_columns(old[-1]):
            continue
        if (old[0].order, new[0].order) == (Order.KEPT, Order.FREE) and not _follows(
            earlier, block[at]
        ):
            continue
        if _only_reorders(earlier, block[at], pairs):
            continue
        if (done := attempt(compute_with, plan, old[0], new[0])) is not plan:
            block, counters = block_at(done.body, path), {x.var for x in pairs[0]}
            at = next(at for at, x in enumerate(block) if x.changes & counters)
            inside = (*path, at, *[0] * (len(pairs) - 1 + isinstance(block[at], Fold)))
            return _joined(_fused(done, inside, goal), path, at, goal)
    return plan


def _follows(turns: Statement, later: Statement) -> bool:
    """Whether a light map takes each element as a loop makes it, which then needs no memory."""
    is_light = not any(loops(later.children)) and not any(map(is_slow, nodes(later.children)))
    return is_light and depends_on(later, turns)


def _only_reorders(first: Statement, second: Statement, pairs: list[tuple[Loop, Loop]]) -> bool:
    """Updates of one output save no memory by a merge, which would take inner loops outside."""
    shared = conflicts(first, second)
    is_output = (isinstance(x, Buffer) and x.mutable and x.role is Role.OUTPUT for x in shared)
    outer = list(zip(nest_of(first), nest_of(second), strict=False))[: len(pairs)]
    return bool(shared) and all(is_output) and pairs != outer


def _are_alike(a: list[Loop], b: list[Loop], merged: int) -> bool:
    """Loops that a merge leaves behind, or makes part of a fold, would run on one thread."""
    return (
        merged == len(a)
        and _extents(a)[merged:] == _extents(b)[merged:]
        and a[0].order is b[0].order
    )


def _extents(nest: list[Loop]) -> list[Expr]:
    """Also that of a loop that runs in order, and is all that the nest holds."""
    match nest[-1].body:
        case [Loop(order=Order.KEPT) as turns]:
            nest = [*nest, turns]
    return [loop.extent for loop in nest]


def _walks_down_columns(columns: Loop) -> bool:
    """True for `for j: for k: x[k, j]`, which cannot be interchanged once it is in a fold."""
    found = (x for x in columns.accesses if x.buffer.role is Role.INPUT)
    inner = {loop.var for loop in loops(columns.body)}
    return any(x.subscripts[-1:] == (columns.var,) and inner & {*x.subscripts} for x in found)
