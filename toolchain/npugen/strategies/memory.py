"""What is fetched ahead, written past the caches, skimmed or overlapped, to keep memory busy."""

from __future__ import annotations

from functools import partial

from npugen.ir.arith.algebra import ZERO, replace_in
from npugen.ir.arith.polynomial import polynomial
from npugen.ir.costs import cycles_of
from npugen.ir.expr import Call, Expr, walk
from npugen.ir.program import Role
from npugen.loops.blocks import is_heavy
from npugen.loops.nest import Assign, Buffer, Fold, Let, Load, Loop, Mode
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType
from npugen.schedule.overlap import hosts_in, pipeline
from npugen.schedule.prefetch import prefetch, prefetch_records, prefetch_stores
from npugen.schedule.skims import skim
from npugen.schedule.streams import stream
from npugen.schedule.traffic import streams_in
from npugen.schedule.transformation import Transformation, attempt
from npugen.strategies.goal import Goal, Path, for_each_loop, loop_at, loop_paths

_VECTORS, _VECTORS_SIDE_BY_SIDE = 8, 4  # in a stretch of a skim
# A skim has a copy of the item for each vector, and saves the same whatever the item costs.
_MOST_CYCLES_TO_SKIM = 2.0
_REGISTERS_A_FOLD = 16


def stream_outputs(plan: Plan, goal: Goal) -> Plan:
    for path in list(loop_paths(plan.body)) if plan.tuned else ():
        loop = loop_at(plan.body, path)
        changed = {x.name for x in loop.changes if isinstance(x, Buffer) and x.role is Role.OUTPUT}
        for name in sorted(changed) if loop.mode is Mode.VECTOR else ():
            plan = attempt(stream, plan, loop_at(plan.body, path), name)
    return plan


def prefetch_streams(plan: Plan, goal: Goal) -> Plan:
    # One hint serves a later pass over the same row, and a stencil's neighbours.
    first: dict[tuple[int, Buffer, Expr], tuple[Path, Load]] = {}
    for path in sorted(loop_paths(plan.body)) if plan.tuned else ():
        for each in streams_in(plan, loop_at(plan.body, path)):
            at_start = {x.var: ZERO for x in each.around[len(each.outside) :]}
            row = polynomial(replace_in(each.offset, at_start))
            key = path[0], each.access.buffer, (row - row.constant).expr()
            first.setdefault(key, (path, each.access))
    for path, access in first.values():
        plan = attempt(prefetch, plan, loop_at(plan.body, path), access)
    for hint in (prefetch_records, prefetch_stores) if plan.tuned else ():
        plan = for_each_loop(plan, partial(_if_vector, hint))
    return plan


def _if_vector(apply: Transformation[[Loop]], plan: Plan, loop: Loop) -> Plan:
    return attempt(apply, plan, loop) if loop.mode is Mode.VECTOR else plan


def skim_searches(plan: Plan, goal: Goal) -> Plan:
    def choose(plan: Plan, loop: Loop) -> Plan:
        match loop.body:
            case (*ahead, Assign(values=(Call(args=(_, item)), _))):
                values = walk([item, *(x.value for x in ahead if isinstance(x, Let))])
                cycles = sum(cycles_of(x) for x in values if x.dtype is not DType.INT64)
                vectors = _VECTORS_SIDE_BY_SIDE if goal.rows > 1 else _VECTORS
                return (
                    attempt(skim, plan, loop, vectors) if cycles <= _MOST_CYCLES_TO_SKIM else plan
                )
        return plan

    return for_each_loop(plan, choose)


def overlap_rows(plan: Plan, goal: Goal) -> Plan:
    def choose(plan: Plan, rows: Loop) -> Plan:
        hosts, folds = hosts_in(rows), sum(isinstance(x, Fold) for x in rows.body)
        # A light pass gains only where it is the one that reads, and has registers to spare.
        has_room = rows.step == 1 and folds <= plan.target.registers // _REGISTERS_A_FOLD
        best = [*filter(is_heavy, hosts), *(hosts if has_room else ())]
        return pipeline(plan, rows, best[0]) if best else plan

    return for_each_loop(plan, choose) if plan.tuned else plan
