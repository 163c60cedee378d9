"""Choosing the loops to vectorise, and the register tile that goes with each."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from npugen.ir.arith.algebra import ONE, ZERO, constant
from npugen.ir.arith.polynomial import slope
from npugen.ir.costs import cycles_of, is_series, is_slow
from npugen.ir.expr import TRUE, Call, Expr, Var, walk
from npugen.ir.memo import memoized
from npugen.loops.blocks import (
    accesses,
    loops,
    nested,
    nodes,
    perfect_nest,
    statements,
    transform,
    widest_output,
)
from npugen.loops.lanes import Lanes
from npugen.loops.nest import (
    Abandon,
    Assign,
    Block,
    Buffer,
    Check,
    Fold,
    Load,
    Loop,
    Mode,
    Order,
    Statement,
    Store,
)
from npugen.loops.plan import Plan
from npugen.runtime.targets import LINE_BYTES, Target
from npugen.schedule.specialize import assume
from npugen.schedule.transformation import attempt
from npugen.schedule.vectorize import can_jam, can_vectorize, reorder, unroll_and_jam, vectorize
from npugen.strategies.cost import estimate
from npugen.strategies.goal import Goal, Products, loop_at, loop_paths
from npugen.strategies.groups import group_rows
from npugen.vectorise.narrow import narrow_share

_MOST_ROWS, _MOST_DOTS, _PLANES = 6, 4, 4
_CHAINS_AT_ONCE = 4
_RUN = 64  # elements
_MOST_DOUBLED, _MOST_QUADRUPLED = 80, 24  # values in a body


@dataclass(frozen=True)
class _Aim:
    """Only the main variant spends code, and so compile time, freely."""

    target: Target
    tuned: bool
    goal: Goal
    few: frozenset[Var]  # the sizes that the variant wants to be small


def choose_vector_axes(plan: Plan, goal: Goal) -> Plan:
    """Rates sketches of the nest with other marks, and asks for those of the best."""
    own = goal if goal.products else replace(goal, rows=1)
    few = plan.wanted.free if plan.wanted else frozenset()
    sketch = _chosen(plan.body, _Aim(plan.target, plan.tuned, own, few))
    sketch, assumed = group_rows(sketch, 1 if goal.products else goal.rows, plan.target)
    return reduce(assume, dict.fromkeys(assumed), _marked_like(plan, sketch))


def _marked_like(plan: Plan, sketch: Block) -> Plan:
    for path in sorted(loop_paths(sketch)):
        loop, wanted = loop_at(plan.body, path), loop_at(sketch, path)
        if loop.var is not wanted.var:
            plan = reorder(plan, loop, perfect_nest(loop)[-1])
            loop = loop_at(plan.body, path)
        if wanted.mode is Mode.VECTOR:
            plan = vectorize(plan, loop, copies=wanted.copies, predicated=wanted.predicated)
        elif wanted.mode is Mode.JAM:
            plan = attempt(unroll_and_jam, plan, loop, wanted.copies)
    return plan


def _chosen(block: Block, aim: _Aim) -> Block:
    return tuple(_best(statement, aim) for statement in block)


def _best(statement: Statement, aim: _Aim) -> Statement:
    if not isinstance(statement, Loop):
        return statement.map_blocks(lambda body: _chosen(body, aim))
    if statement.mode is Mode.TENSOR or (aim.goal.products and _is_rare_check(statement)):
        return statement
    if statement.mode is Mode.VECTOR:
        return _vectorised(statement, aim, jam=False)
    if aim.goal.products is Products.DOTS and (dots := _as_dots(statement, aim)):
        return dots
    if aim.goal.products and (planes := _as_planes(statement)):
        return planes
    serial = replace(statement, body=_chosen(statement.body, aim))
    options = [serial, *_options(statement, aim)]
    if len(options) == 1:
        return serial
    return min(options, key=lambda loop: estimate((loop,), aim.target).guess(aim.goal.short))


def _as_dots(outer: Loop, aim: _Aim) -> Loop | None:
    """Rows times rows, with lanes along the sums. A block of them shares its loads."""
    match outer.body:
        case [Loop(body=[Fold(body=[Loop() as depth]) as fold, *rest]) as inner]:
            pass
        case _:
            return None
    loads = [x.free for x in nodes(depth.body) if isinstance(x, Load) and depth.var in x.free]
    uses = {(outer.var in x, inner.var in x) for x in loads}
    is_open = can_vectorize(depth) and can_jam(outer) and can_jam(inner)
    if not (is_open and uses >= {(True, False), (False, True)}):
        return None
    rows = aim.goal.rows
    columns = min(aim.target.registers * 3 // 4 // rows, _MOST_DOTS)
    counts = (columns, rows) if aim.few.isdisjoint(outer.stop.free) else (rows, columns)
    modes = [Mode.JAM if count > 1 else Mode.SERIAL for count in counts]
    lanes = replace(depth, mode=Mode.VECTOR, copies=2 if rows == 1 else 1)
    body = (replace(fold, body=(lanes,)), *rest)
    inner = replace(inner, mode=modes[1], copies=counts[1], body=body)
    return replace(outer, mode=modes[0], copies=counts[0], body=(inner,))


def _is_rare_check(loop: Loop) -> bool:
    """It runs only after a NaN, and its vectors would need the operand to be dense."""
    is_check = all(isinstance(x, Abandon) for x in perfect_nest(loop)[-1].body)
    return is_check and any(x.is_data for x in loop.stop.free)


def _as_planes(planes: Loop) -> Loop | None:
    """The copy of a padded image. Its rows are short, so several planes share their masks."""
    match planes.body:
        case [Loop(body=[Loop(body=[Store(value=value)]) as columns]) as rows]:
            pass
        case _:
            return None
    masks = [x.when.free for x in walk([value]) if isinstance(x, Load)]
    is_padded = any({rows.var, columns.var} <= mask for mask in masks)
    if not (is_padded and can_jam(planes) and can_vectorize(columns)):
        return None
    columns = replace(columns, mode=Mode.VECTOR, predicated=True)
    return replace(planes, mode=Mode.JAM, copies=_PLANES, body=(replace(rows, body=(columns,)),))


@memoized
def _options(loop: Loop, aim: _Aim) -> tuple[Statement, ...]:
    """Ways to vectorise this loop, or to move it inside the last loop of its nest."""
    if any(x.mode is Mode.VECTOR or x.parallel for x in loops(loop.body)):
        return ()
    if any(_scatters(x, loop.var) for x in loops(loop.body) if x.extent is not ONE):
        return ()
    found: Block = ()
    *outer, last = nest = perfect_nest(loop)
    is_free = all(not x.pinned and x.when is TRUE for x in nest)
    is_dense = any(loop.var in _fastest_subscript(access).free for access in accesses(loop.body))
    may_move = aim.tuned and is_free and can_vectorize(loop) and can_vectorize(last)
    shares = bool(outer) and _shares_gathers(loop, last)
    if outer and may_move and (is_dense or shares or any(loops(last.body))):
        moved = _vectorised(replace(last, body=nested([loop], last.body)), aim, jam=True)
        # The cost leaves out the caches, so the order of memory is given up only for a tile.
        if estimate((moved,), aim.target).has_tiles or _has_jam(moved) or shares:
            found += nested(outer[1:], (moved,))
    if can_vectorize(loop) and (is_dense or len(nest) <= 2):
        found += tuple(_vectorised(loop, aim, jam) for jam in (False, True))
    return tuple(dict.fromkeys(found))


def _fastest_subscript(access: Load | Store) -> Expr:
    """The last subscript in memory that is not a literal."""
    stored = (access.subscripts[axis.axis] for axis in reversed(access.buffer.stored_axes))
    return next((subscript for subscript in stored if subscript.free), TRUE)


def _shares_gathers(outer: Loop, inner: Loop) -> bool:
    """Whether every turn of `outer` gathers at the same places, which are then found only once."""
    loads = (x for x in nodes(inner.body) if isinstance(x, Load) and outer.var in x.subscripts)
    places = (load.subscripts[-1].free for load in loads)
    picked = (free for free in places if any(isinstance(var, Buffer) for var in free))
    return any(inner.var in free and outer.var not in free for free in picked)


def _scatters(turns: Loop, lane: Var) -> bool:
    """Lanes would store one at a time, and keep the work on each turn from being distributed."""
    places = (at for x in turns.accesses if isinstance(x, Store) for at in x.subscripts)
    return any(isinstance(x, Load) and {lane, turns.var} <= x.free for x in walk(places))


def _has_jam(loop: Loop) -> bool:
    return any(inner.mode is Mode.JAM for inner in loops(loop.body))


def _vectorised(loop: Loop, aim: _Aim, jam: bool) -> Loop:
    target, loop = aim.target, replace(loop, mode=Mode.VECTOR)
    lanes = Lanes.of(loop, target)
    # Where data decides each lane's range, more lanes would only wait longer for the longest.
    ranges = (inner.control for inner in loops(loop.body) if inner.control & lanes.varying)
    ragged = any(var.is_data for control in ranges for var in control)
    checks = any(isinstance(x, Check) for x in statements(loop.body))
    if not aim.tuned or ragged or loop.extent in aim.goal.short:
        return replace(loop, predicated=True)
    if checks:
        return replace(loop, predicated=any(loops(loop.body)))
    if jam:
        loop = replace(loop, body=transform(loop.body, lambda x: _jammed(x, lanes)))
    # Tiles serve any number of lanes alike, so a second body would gain little.
    if aim.goal.short and not _has_jam(loop) and estimate((loop,), target).has_tiles:
        return replace(loop, predicated=True)
    copies = _copies(loop, lanes, target)
    if aim.goal.chunked and _has_slow_work(list(nodes(loop.body))):
        copies = min(copies, 2)
    extent = constant(loop.extent)
    return replace(loop, copies=min(copies, max(extent // target.lanes, 1)) if extent else copies)


def _copies(loop: Loop, lanes: Lanes, target: Target) -> int:
    """Enough independent vectors to hide latency, as far as registers and code size allow."""
    values = [node for node in nodes(loop.body) if lanes.varies(node)]
    if not any(x.dtype.is_float for x in values) and (share := narrow_share(loop, target)):
        return share * (2 if len(values) <= _MOST_QUADRUPLED else 1)
    halves = 2 if any(n.dtype.is_float and n.dtype.itemsize == 8 for n in values) else 1
    if _has_jam(loop):
        return target.registers // 8 // halves
    repeated = [loop] if loop.order is Order.FOLDED else list(loops(loop.body))
    updates = [x for x in statements(repeated) if isinstance(x, Assign)]
    hot = filter(lanes.varies, nodes(repeated)) if updates else values
    cycles = halves * sum(cycles_of(node) for node in hot if node.dtype.is_float)
    if not updates:
        return _copies_of_a_map(loop, values, cycles, target)
    states = halves * len({var for update in updates for var in update.vars})
    room = 1 << int(math.log2(max(target.registers // (2 * states), 1)))
    is_fold = any(isinstance(x, Fold) for x in statements(loop.body))
    if loop.order is Order.FREE and cycles <= 1 and is_fold:
        # Each turn of the fold starts another row, and memory serves those best in long runs.
        return min(room, _RUN // target.lanes)
    return min(room, 4 if cycles <= 10 else 2 if cycles <= 24 else 1)


def _copies_of_a_map(loop: Loop, values: list[Expr], cycles: float, target: Target) -> int:
    has_edges = any(isinstance(n, Load) and n.when is not TRUE for n in values)
    is_small = cycles <= 3 and len(values) <= 24 and not any(loops(loop.body))
    if has_edges or len(values) > _MOST_DOUBLED:
        return 1
    line = _vectors_in_a_line(loop, target)
    if is_small:
        # The loop's own counting would be much of a tiny body's time.
        is_tiny = len(values) <= 12 and not any(x.children for x in loop.body)
        return min(max(2 * line if is_tiny else line, 2), 4)
    # A math function is a long chain of instructions, and some cores need several to stay busy.
    is_waiting = target.has_short_window and len(values) <= _MOST_QUADRUPLED
    chains = sum(map(is_series, values)) if is_waiting else 0
    return max(2 if line == 2 else 1, _CHAINS_AT_ONCE // chains if chains else 1)


def _vectors_in_a_line(loop: Loop, target: Target) -> int:
    """Of the widest output. Writing part of a cache line at a time is slow with several outputs."""
    return LINE_BYTES // (target.lanes * (widest_output(loop.body) or LINE_BYTES))


def _jammed(loop: Statement, lanes: Lanes) -> Iterator[Statement]:
    """Several iterations at once, if their reductions load the same vectors or shifted ones."""
    if isinstance(loop, Loop) and can_jam(loop) and loop.control.isdisjoint(lanes.varying):
        inner = [x for fold in loop.body if isinstance(fold, Fold) for x in loops(fold.body)]
        hot = [node for x in inner for node in nodes(x.body) if x.var in node.free]
        own = {var for var in loop.changes if var not in {x.var for x in inner}}
        loaded = [node for node in hot if isinstance(node, Load) and lanes.varies(node)]
        apart = [node for node in loaded if not own.isdisjoint(node.free)]
        are_shifted = all(_is_shifted(node, loop.var, lanes.loop.var, own) for node in apart)
        if len(apart) < len(loaded) and are_shifted and not _has_slow_work(hot):
            states = sum(len(fold.targets) for fold in loop.body if isinstance(fold, Fold))
            rows = _even_share(constant(loop.extent), _MOST_ROWS // states)
            loop = replace(loop, mode=Mode.JAM, copies=rows) if rows > 1 else loop
    yield loop


def _is_shifted(load: Load, shift: Var, lane: Var, own: set[Var]) -> bool:
    """Whether each turn of `shift` reads the same row, an element further along or back."""
    *row, column = load.subscripts
    is_near = slope(column, lane) is ONE and constant(slope(column, shift) or ZERO) in (1, -1)
    return is_near and all(own.isdisjoint(x.free) for x in row)


def _even_share(count: int | None, most: int) -> int:
    """The last group repeats iterations to be full, so groups should divide a known count."""
    return math.ceil(count / math.ceil(count / most)) if count and count > 0 and most else most


def _has_slow_work(values: list[Expr]) -> bool:
    return any(isinstance(node, Call) and is_slow(node) for node in values)
