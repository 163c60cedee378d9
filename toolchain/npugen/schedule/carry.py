"""Keeping what a loop makes at hand: its last few elements in variables, or all in a local."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import starmap

from npugen.ir.arith.algebra import ZERO, add, call, number, replace_in, slack, sub
from npugen.ir.expr import TRUE, Call, Expr, Kind, Var, presence, substitute
from npugen.ir.program import Role, own_name, written
from npugen.loops.blocks import map_exprs, nodes, replaced
from npugen.loops.nest import Assign, Let, Load, Loop, Order, Store, fresh, load
from npugen.loops.plan import Plan
from npugen.passes.outputs import through_local
from npugen.schedule.transformation import Level, require, transformation

_FURTHEST = 8


@transformation(Level.STAGES)
def cache_write(plan: Plan, name: str) -> Plan:
    """The output is made in a local, which may shrink and be laid out anew, and then copied."""
    tensor, stages = plan.program.tensors.get(name), plan.program.stages
    require(tensor and tensor.role is Role.OUTPUT and tensor.mutable, "an output made step by step")
    writers = [stage for stage in stages if name in written(stage)]
    require(not any(map(plan.is_scheduled, writers)), "an output that no directive names")
    is_in_place = any(presence(name, in_place=True) in stage.when.free for stage in writers)
    require(not is_in_place, "an output that does not start as an input")
    return through_local(plan, name)


@transformation(Level.NESTS)
def carry(plan: Plan, loop: Loop, name: str) -> Plan:
    """Predictive commoning: `y[t - 1]` comes from a variable that the turn before has set."""
    stores = [x for x in loop.accesses if isinstance(x, Store) and x.buffer.name == name]
    is_plain = (loop.order, loop.when, loop.start) == (Order.KEPT, TRUE, ZERO) and not loop.pinned
    require(
        is_plain and len(stores) == 1 and stores[0] in loop.body,
        "a loop that stores it once a turn",
    )
    store, lags = stores[0], _lags(loop, stores[0])
    require(lags, f"loads of what the last {_FURTHEST} turns stored")
    dtype = store.value.dtype
    now, *earlier = (
        fresh(own_name(name), dtype, Kind.VALUE) for _ in range(max(lags.values()) + 1)
    )
    body = replaced(loop.body, store, (Let(now, store.value), replace(store, value=now)))
    values: dict[Expr, Expr] = {x: earlier[lag - 1] for x, lag in lags.items()}
    # No turn uses an element from before the first, so each variable may start with any value.
    starts: dict[Var, Expr] = dict.fromkeys(earlier, number(dtype, 0))
    if choice := next((x for x in nodes(body) if _is_first_choice(x, loop, lags)), None):
        values[choice], starts[earlier[0]] = earlier[0], choice.operands[2]
    body = map_exprs(body, partial(substitute, values=values))
    shift = Assign(tuple(earlier), (now, *earlier[:-1]))
    start = starmap(Let, starts.items())
    return plan.replacing(loop, *start, replace(loop, body=(*body, shift)))


def _is_first_choice(node: Expr, loop: Loop, lags: dict[Load, int]) -> bool:
    """True of `y[t - 1] if t > 0 else first`."""
    is_later = (
        call("lt", loop.var, sub(loop.stop, 1)) if loop.descending else call("gt", loop.var, 0)
    )
    match node:
        case Call(op="select", args=(condition, Load() as last, first)) if lags.get(last) == 1:
            return slack(condition) == slack(is_later) and first.free.isdisjoint(loop.changes)
    return False


def _lags(loop: Loop, store: Store) -> dict[Load, int]:
    """For each load of an element that the loop has stored, how many turns ago that was."""
    pairs = zip(store.subscripts, store.buffer.shape, strict=True)
    if [pair for pair in pairs if pair[0].free & loop.changes] != [(loop.var, loop.stop)]:
        return {}
    found = {}
    for lag in range(1, _FURTHEST + 1):
        then = {loop.var: add(loop.var, lag if loop.descending else -lag)}
        found[load(store.buffer, *(replace_in(x, then) for x in store.subscripts))] = lag
    return {x: found[x] for x in nodes(loop.body) if isinstance(x, Load) and x in found}
