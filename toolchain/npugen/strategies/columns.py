"""Which folds down columns are interchanged, to run row by row."""

from __future__ import annotations

from collections.abc import Iterator

from npugen.ir.arith.algebra import call, is_fixed
from npugen.ir.arith.polynomial import slope
from npugen.ir.expr import TRUE, Expr
from npugen.ir.program import Role
from npugen.loops.blocks import loops, nodes
from npugen.loops.layout import offset_of
from npugen.loops.nest import Allocate, Load, Loop, Mode
from npugen.loops.plan import Plan
from npugen.schedule.interchange import interchange, is_narrow, rows_of
from npugen.schedule.transformation import attempt
from npugen.strategies.cost import estimate
from npugen.strategies.goal import Goal, for_each_loop

_ROWS = 3
_FAR_ROWS = 2048  # bytes
_CROWD = 32


def interchange_columns(plan: Plan, goal: Goal) -> Plan:
    def choose(plan: Plan, columns: Loop) -> Plan:
        if not (rows := rows_of(columns)):
            return plan
        is_small = TRUE in (is_narrow(columns, plan.target.lanes), call("le", rows.extent, _ROWS))
        pays = not is_small and _column_loads(columns, rows, plan)
        return attempt(interchange, plan, columns, _ROWS) if pays else plan

    return for_each_loop(plan, choose)


def _column_loads(columns: Loop, rows: Loop, plan: Plan) -> list[Load]:
    """A window that slides along a row, and rows that data picks, do not count."""
    inputs = (x for x in nodes(rows.body) if isinstance(x, Load) and x.buffer.role is Role.INPUT)
    plain = [x for x in inputs if {columns.var, rows.var} <= set(x.subscripts)]
    return plain if plain and not estimate((columns,), plan.target).has_tiles else []


def crowded_columns(plan: Plan) -> Iterator[Expr]:
    """When columns that are passed over again do not stay in the cache, as they crowd few sets."""
    for columns in (x for x in loops(plan.body) if x.mode is Mode.VECTOR):
        passes = list(loops(columns.body))
        if len(passes) < 2 or any(x.mode is Mode.JAM or any(loops(x.body)) for x in passes):
            continue
        # A column that is kept in a buffer lies close together there.
        if any(isinstance(x, Allocate) for x in columns.body):
            continue
        for read in _column_loads(columns, passes[0], plan) if passes[0].is_fixed else ():
            pitch = slope(offset_of(read.buffer, read.subscripts), passes[0].var)
            if pitch is not None and is_fixed(pitch):
                is_far = call("ge", pitch, _FAR_ROWS // read.buffer.dtype.itemsize)
                yield call("and", is_far, call("ge", passes[0].extent, _CROWD))
