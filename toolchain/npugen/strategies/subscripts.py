"""Straightening subscripts that turn, step or divide, so that vectors load neighbours."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from npugen.ir.arith.algebra import ZERO, call, constant, is_fixed, is_tame
from npugen.ir.arith.polynomial import polynomial, slope
from npugen.ir.arith.prover import proves
from npugen.ir.costs import is_slow
from npugen.ir.expr import Call, Const, Expr, Read, Var, walk
from npugen.loops.blocks import loops, nodes, perfect_nest
from npugen.loops.nest import Load, Loop
from npugen.loops.plan import Plan
from npugen.passes.stage_loops import SHORT_AXIS
from npugen.schedule.partition import KINKS, partition
from npugen.schedule.split import exact_quotient, is_plain, split
from npugen.schedule.transformation import attempt
from npugen.schedule.unroll import interleave
from npugen.strategies.goal import Goal, Path, block_at, loop_at

_MOST_PIECES = 8
_MOST_NODES = 1500
# The taps of a window each have kinks of their own, and would make too many pieces.
_MOST_KINKS = 2


def straighten_subscripts(plan: Plan, goal: Goal) -> Plan:
    return _in_block(plan, (), _MOST_PIECES) if plan.tuned else plan


def _in_block(plan: Plan, path: Path, room: int) -> Plan:
    for back in range(-len(block_at(plan.body, path)), 0):
        plan = _cut(plan, path, back, room)
    return plan


def _cut(plan: Plan, path: Path, back: int, room: int) -> Plan:
    block = block_at(plan.body, path)
    if isinstance(loop := block[back], Loop) and is_plain(loop):
        for choice in _choices(loop) if room > 1 else ():
            if (done := attempt(partition, plan, loop, choice)) is not plan:
                has_two = len(block_at(done.body, path)) > len(block)
                done = _cut(done, path, back - has_two, room // 2)
                # A chain of choices goes on in its last piece.
                return _cut(done, path, back, room - 1) if has_two else done
        if 1 < (period := _phases(loop)) <= SHORT_AXIS:
            plan = attempt(interleave, plan, loop, period, "none")
        loop = loop_at(plan.body, (*path, back))
        if size := _divisor(loop, plan):
            plan = attempt(split, plan, loop, size)
    return _in_block(plan, (*path, back), room)


def _choices(loop: Loop) -> Iterator[Expr]:
    """Those that are worth a loop for each side."""
    values, kinks = list(nodes(loop.body)), _kinks(loop)[:1]
    for node in values if len(values) <= _MOST_NODES else ():
        if node in kinks:
            yield node
        elif isinstance(node, Call) and node.op == "select":
            condition, *sides = node.args
            if is_fixed(condition):
                pays = any(is_slow(x) and not is_fixed(x) for x in walk(sides))
            else:
                pays = all(any(isinstance(x, Load) for x in walk([side])) for side in sides)
            yield from [node] if pays else []


def _kinks(loop: Loop) -> list[Call]:
    """The parts of an innermost loop's subscripts that turn round, stop or jump back as it runs."""
    subscripts = [s for x in nodes(loop.body) if isinstance(x, Load) for s in x.subscripts]
    found = [
        node
        for node in walk(subscripts)
        if isinstance(node, Call) and node.op in (*KINKS, "select")
        if loop.var in node.free and is_tame(node)
    ]
    return found if len(found) <= _MOST_KINKS and not any(loops(loop.body)) else []


def _phases(loop: Loop) -> int:
    """With `j // 2` or `j % 2` in a subscript, even and odd `j` become two fields of a record."""
    *outer, last = perfect_nest(loop)
    period = _period(nodes(last.body), loop.var)
    # An outer loop gains only where its phases read the fields of the same records.
    fields = _period(_fields_picked(last), loop.var) if outer else period
    return period if fields > 1 and period <= SHORT_AXIS else fields


def _period(values: Iterable[Expr], index: Var) -> int:
    divisors = (
        int(node.args[1].value)
        for node in values
        if isinstance(node, Call) and node.op in ("floordiv", "mod")
        if isinstance(node.args[1], Const) and 1 < node.args[1].value <= SHORT_AXIS
        if is_tame(node.args[0]) and constant(slope(node.args[0], index) or ZERO)
    )
    return math.lcm(*divisors)


def _fields_picked(inner: Loop) -> Iterator[Expr]:
    """What is added to a subscript that `inner` takes through memory in steps of a record."""
    for load in (node for node in nodes(inner.body) if isinstance(node, Load) and node.subscripts):
        subscript = load.subscripts[load.buffer.stored_axes[-1].axis]
        if 1 < (constant(slope(subscript, inner.var) or ZERO) or 0) <= SHORT_AXIS:
            yield from (x for x in polynomial(subscript).atoms if inner.var not in x.free)


def _divisor(loop: Loop, plan: Plan) -> Expr | None:
    """With `j // K` or `j % K` in a subscript, the quotient and the remainder get a loop each."""
    loads = (x for x in nodes(loop.body) if isinstance(x, Load) and not any(loops(loop.body)))
    sizes = (x for x in divisors(loads, loop.var) if _is_awkward(x, plan))
    size = max(sizes, key=lambda x: (len(x.free), constant(x) or 0), default=None)
    return size if size and is_tame(size) and exact_quotient(loop.stop, size) else None


def divisors(accesses: Iterable[Load | Read], index: Var) -> Iterator[Expr]:
    for node in walk(x for access in accesses for x in access.subscripts):
        match node:
            case Call(op="floordiv" | "mod", args=(a, size)) if a is index and is_fixed(size):
                yield size


def _is_awkward(size: Expr, plan: Plan) -> bool:
    """Phases serve a small constant, and no vector straddles a multiple of the lanes."""
    if (fixed := constant(size)) is not None:
        return fixed > SHORT_AXIS and fixed % plan.target.lanes != 0
    return proves(plan.facts, call("ge", size, 0))
