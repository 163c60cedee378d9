"""Which loop nests are merged: each with the nearest earlier one that it can join."""

from __future__ import annotations

from npugen.ir.program import Role
from npugen.loops.blocks import loops
from npugen.loops.nest import Fold, Loop
from npugen.loops.plan import Plan
from npugen.schedule.compute_with import compute_with, loop_pairs, nest_of
from npugen.schedule.transformation import attempt
from npugen.strategies.goal import Goal, Path, block_at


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
        if not pairs or (goal.chunked and not _are_alike(old, new, len(pairs))):
            continue
        if isinstance(block[at], Fold) and _walks_down_columns(old[-1]):
            continue
        if (done := attempt(compute_with, plan, old[0], new[0])) is not plan:
            block, counters = block_at(done.body, path), {x.var for x in pairs[0]}
            at = next(at for at, x in enumerate(block) if x.changes & counters)
            inside = (*path, at, *[0] * (len(pairs) - 1 + isinstance(block[at], Fold)))
            return _joined(_fused(done, inside, goal), path, at, goal)
    return plan


def _are_alike(a: list[Loop], b: list[Loop], merged: int) -> bool:
    """Loops that a merge leaves behind, or makes part of a fold, would run on one thread."""
    return merged == len(a) == len(b) and a[0].order is b[0].order


def _walks_down_columns(columns: Loop) -> bool:
    """True for `for j: for k: x[k, j]`, which cannot be interchanged once it is in a fold."""
    found = (x for x in columns.accesses if x.buffer.role is Role.INPUT)
    inner = {loop.var for loop in loops(columns.body)}
    return any(x.subscripts[-1:] == (columns.var,) and inner & {*x.subscripts} for x in found)
