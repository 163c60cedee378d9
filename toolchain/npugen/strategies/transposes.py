"""Which accesses go through tiles, because their lanes are not neighbours in memory."""

from __future__ import annotations

import math
from collections import Counter
from itertools import dropwhile

from npugen.ir.arith.algebra import constant
from npugen.ir.arith.polynomial import slope
from npugen.ir.expr import TRUE
from npugen.loops.blocks import loops, loops_around, nodes
from npugen.loops.nest import Load, Loop, Mode, Store
from npugen.loops.plan import Plan
from npugen.schedule.moves import Moves
from npugen.schedule.records import cache_records
from npugen.schedule.tiles import cache_in_registers, cache_read, cache_strips, runs_in
from npugen.schedule.transformation import attempt
from npugen.strategies.goal import Goal, Path, for_each_loop, loop_at, loop_paths

_STRIP = 64
_JAMMED_STRIP = 48
_FEW_ROWS = 12  # two register tiles, which do not repay a packed copy
_MOST_NODES_IN_REGISTERS = 40


def choose_tiles(plan: Plan, goal: Goal) -> Plan:
    for path in list(loop_paths(plan.body)) if plan.tuned else ():
        vector = loop_at(plan.body, path)
        if (vector.mode, vector.when) == (Mode.VECTOR, TRUE):
            plan = _in_vector_loop(plan, path, Moves.around(plan, vector))
    return plan


def _in_vector_loop(plan: Plan, root: Path, moves: Moves) -> Plan:
    vector = moves.lanes.loop
    passes = Counter(
        buffer
        for loop in loops(vector.body)
        for buffer in {x.buffer for x in loop.accesses if loop.var in x.subscripts[0].free}
    )
    reread = {buffer for buffer, count in passes.items() if count > 1} - vector.changes
    has_gaps = any(moves.is_movable(x) and not moves.is_contiguous(x) for x in vector.accesses)
    for path in [*((*root, *inner) for inner in loop_paths(vector.body)), root]:
        loop = loop_at(plan.body, path)
        around = list(dropwhile(lambda x: x.var is not vector.var, loops_around(plan.body, loop)))
        if any(x.when is not TRUE for x in (*around, loop)):
            continue
        plan = attempt(cache_records, plan, loop) if has_gaps else plan
        loop = loop_at(plan.body, path)
        if whole := [
            x
            for x in runs_in(loop, moves)
            if isinstance(x, Load)
            if (x.buffer in reread and _transposes(x, loop, moves))
            or _is_worth_keeping(x, loop, around, moves)
        ]:
            plan = attempt(cache_read, plan, loop, *whole)
            loop = loop_at(plan.body, path)
        if strips := [x for x in runs_in(loop, moves) if _transposes(x, loop, moves)]:
            length = _STRIP if loop.copies == 1 else _JAMMED_STRIP // loop.copies * loop.copies
            plan = attempt(cache_strips, plan, loop, length, *strips)
    return plan


def _transposes(access: Load | Store, loop: Loop, moves: Moves) -> bool:
    return not moves.is_contiguous(access) and moves.is_unit(slope(access.subscripts[0], loop.var))


def _is_worth_keeping(access: Load, loop: Loop, around: list[Loop], moves: Moves) -> bool:
    """Whether each turn of the next loop out reads the same run again, and pays to gather it."""
    if len(around) < 2 or not around[-1].changes.isdisjoint(access.free - {loop.var}):
        return False
    rows = around[-1]
    is_packed = rows.mode is Mode.JAM and (constant(rows.extent) or math.inf) > _FEW_ROWS
    return is_packed or not moves.is_contiguous(access)


def transpose_in_registers(plan: Plan, goal: Goal) -> Plan:
    """Where a loop does little but move its tile."""

    def choose(plan: Plan, strips: Loop) -> Plan:
        if strips.step == 1 or any(x.predicated for x in loops_around(plan.body, strips)):
            return plan
        is_light = sum(1 for _ in nodes(strips.body[-1].children)) <= _MOST_NODES_IN_REGISTERS
        return attempt(cache_in_registers, plan, strips) if is_light else plan

    return for_each_loop(plan, choose)
