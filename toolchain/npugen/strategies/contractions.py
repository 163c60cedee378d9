"""Scheduling contractions: which tiles they get, what runs in those, and for which calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce

from npugen.ir.arith.algebra import (
    ONE,
    ZERO,
    add,
    all_of,
    any_of,
    call,
    ceildiv,
    is_fixed,
    mul,
    product,
    sub,
)
from npugen.ir.arith.intervals import greatest
from npugen.ir.expr import FALSE, Axis, Call, Component, Expr, Read, Var, integer, walk
from npugen.ir.places import outermost_folds
from npugen.ir.program import (
    Stage,
    reads,
    shared_turns,
    stage_nodes,
    tensors_in,
    tensors_read,
    written,
)
from npugen.loops.arguments import STORE_IS_NEW
from npugen.loops.contraction import Contraction, Operand, contraction_of, contractions, multiplied
from npugen.loops.plan import CheckStage, Plan, Product, Tile
from npugen.passes.stage_loops import memory_order
from npugen.runtime.dtypes import DType
from npugen.schedule.hoist import hoist
from npugen.schedule.inline import is_local, readers_of
from npugen.schedule.merge_sums import merge_sums
from npugen.schedule.phases import split_phases
from npugen.schedule.rfactor import rfactor
from npugen.schedule.skip_masked import skip_masked
from npugen.schedule.specialize import prefer
from npugen.schedule.tensorize import tensorize
from npugen.schedule.tile_parts import rfactor_tiles
from npugen.schedule.tiling import reverse_compute_at, tile, tiled_producers, trim
from npugen.schedule.transformation import Illegal, attempt
from npugen.strategies.goal import Goal, Products
from npugen.strategies.weights import later_operand

# Rows or columns of a tile. An operand is packed for each tile, so a side should be long.
_LONGEST_SIDE, _SHORTEST_SIDE, _FEWEST_TILES = 512, 64, 4
# In a chain, several values for each element of a tile must stay in the second cache.
_CHAIN_ROWS, _CHAIN_COLUMNS = 192, 512
_DEEPEST, _CHUNK = 1 << 14, 1 << 13
# Below these, the lanes of an ordinary vector loop are better used.
FEW_ROWS = 4
_FEWEST_COLUMNS, _SHALLOWEST, _FEWEST_STEPS = 16, 8, 1 << 13
# A local that is kept whole may have this many elements, or so many times those of the arguments.
_SMALL_LOCAL, _MOST_GROWTH = 1 << 20, 8


def isolate_contractions(plan: Plan, goal: Goal) -> Plan:
    """Those inside other reductions or in updates get a stage of their own."""
    for back in range(-len(plan.program.stages), 0) if goal.products else ():
        plan = _with_merged_sums(plan, back)
        stage = plan.program.stages[back]
        for found in contractions(stage):
            if found.fold not in outermost_folds(stage) or plan.mutable(written(stage)):
                plan = attempt(hoist, plan, plan.program.stages[back], found.fold)
    for back in range(-len(plan.program.stages), 0) if goal.products is Products.DEEP else ():
        for found in _outermost(plan.program.stages[back]):
            plan = attempt(rfactor, plan, plan.program.stages[back], found.fold, terms=_CHUNK)
    return plan


def _with_merged_sums(plan: Plan, back: int) -> Plan:
    stage = plan.program.stages[back]
    for fold in (x for x in stage_nodes(stage) if isinstance(x, Component)):
        if (done := attempt(merge_sums, plan, stage, fold)) is not plan:
            return _with_merged_sums(done, back)
    return plan


def tile_contractions(plan: Plan, goal: Goal) -> Plan:
    if not goal.products:
        return plan
    names = [written(x)[0] for x in plan.program.stages if _outermost(x) and not x.turns]
    found = [x for name in names for x in _outermost(_stage(plan, name))]
    if goal.products is Products.DOTS:
        return prefer(plan, any_of(_has_few_rows(plan, x, goal.rows) for x in found[:1]))
    if goal.products is Products.CHAINED:
        for back in range(-len(plan.program.stages), 0):
            for fold in outermost_folds(plan.program.stages[back]):
                plan = attempt(skip_masked, plan, plan.program.stages[back], fold)
    for name in names:
        if _outermost(stage := _stage(plan, name)) and not stage.turns:
            chain = _chained(plan, name) if goal.products is Products.CHAINED else None
            plan = chain or _tiled(plan, name)
    for name in [written(x)[0] for x in plan.program.stages if x.turns and _outermost(x)]:
        plan = _tensorized(plan, name)
    # Weights in panels stream in from memory faster than in rows, for any number of rows.
    saves = any(x.when is STORE_IS_NEW for x in plan.program.stages)
    is_alone = saves or goal.products is Products.CHAINED
    pays = (_is_large(x, 1 if is_alone else _fewest_rows(plan, x)) for x in found)
    wanted = [any_of(pays), *_stay_small(plan)]
    if goal.products is not Products.DEEP:
        chosen = found if goal.products is Products.TILED else found[:1]
        wanted += (call("le", _count(x.depth), _DEEPEST) for x in chosen)
    return attempt(prefer, plan, all_of(wanted))


def _stage(plan: Plan, name: str) -> Stage:
    return next(x for x in plan.program.stages if name in written(x) and not isinstance(x, Product))


def _outermost(stage: Stage) -> list[Contraction]:
    folds = () if isinstance(stage, Product | CheckStage) else outermost_folds(stage)
    return list(filter(None, (contraction_of(fold, stage.axes) for fold in folds)))


def _count(axes: Sequence[Axis], around: Sequence[Axis] = ()) -> Expr:
    """How many elements they have at the most. A range that moves counts as a long one."""
    lengths = (greatest(sub(x.stop, x.start), around, is_fixed) for x in axes)
    return product(x if x and is_fixed(x) else integer(_LONGEST_SIDE) for x in lengths)


def dot_rows(plan: Plan, found: Contraction) -> Operand | None:
    """The operand with the data, if the weights lie along the depth in whole vectors."""
    weights, depth = later_operand(plan.program, found), {x.var for x in found.depth}
    reads = [x for x in walk(weights.factors) if isinstance(x, Read) and depth & x.free]
    lasts = (x.subscripts[plan.program.tensors[x.tensor].stored_axes[-1].axis] for x in reads)
    is_plain = len(depth) == 1 and not (found.groups or any(x.filters for x in found.operands))
    is_along = all(depth & last.free for last in lasts)
    return found.operands[found.operands[0] is weights] if is_plain and is_along else None


def _has_few_rows(plan: Plan, found: Contraction, most: int) -> Expr:
    if not (rows := dot_rows(plan, found)) or _are_bytes(plan, found):
        return FALSE
    is_deep = call("ge", _count(found.depth), 2 * plan.target.lanes)
    return call("and", call("le", _count(rows.axes), most), is_deep)


def _fewest_rows(plan: Plan, found: Contraction) -> int:
    if not dot_rows(plan, found):
        return 2
    return 1 if _are_bytes(plan, found) else FEW_ROWS + 1


def _are_bytes(plan: Plan, found: Contraction) -> bool:
    """Micro-kernels multiply those where they lie, and four to a lane."""
    values = (multiplied(operand.factors) for operand in found.operands)
    stored = (plan.program.tensors[x.tensor].dtype if isinstance(x, Read) else None for x in values)
    return not found.fold.dtype.is_float and {*stored} <= {DType.INT8, DType.UINT8}


def _is_large(found: Contraction, fewest_rows: int) -> Expr:
    rows, columns = (_count(x.axes) for x in found.operands)
    sides = [call(op, rows, columns) for op in ("min", "max")]
    depth = _count(found.depth)
    sizes = (*sides, depth, mul(mul(rows, columns), depth))
    least = fewest_rows, _FEWEST_COLUMNS, _SHALLOWEST, _FEWEST_STEPS
    return all_of(call("ge", size, limit) for size, limit in zip(sizes, least, strict=True))


def _stay_small(plan: Plan) -> Iterator[Expr]:
    """Other variants fuse stages row by row, and so may need far less memory."""
    total = reduce(add, (product(x.shape) for x in plan.program.arguments))
    for name in _escaping(plan, plan.program.stages):
        size = product(plan.program.tensors[name].shape)
        if is_fixed(size, total):
            yield call("le", size, add(mul(total, _MOST_GROWTH), _SMALL_LOCAL))


def _escaping(plan: Plan, stages: Iterable[Stage]) -> list[str]:
    """The locals that these stages make in tiles, and that are read outside all of those."""
    return [
        name
        for stage in stages
        if stage.turns and isinstance(stage.turns[0], Tile) and is_local(plan, stage)
        if not all(shared_turns(stage, x) for x in readers_of(plan, stage))
        for name in written(stage)
    ]


def _cut(plan: Plan, name: str, size: Expr, axes: Sequence[Axis]) -> Plan:
    stage = _stage(plan, name)
    order = [
        x.var for x in memory_order(plan.program.tensors, stage) if x.var in {y.var for y in axes}
    ]
    positions = ([x.var for x in stage.axes].index(var) for var in order)
    return tile(plan, stage, size, *positions) if order else plan


def _unbatched(plan: Plan, name: str) -> tuple[Plan, Contraction]:
    """With a loop around the stage for each axis, group and phase that both operands depend on."""
    found = _outermost(_stage(plan, name))[0]
    plan = _cut(plan, name, ONE, found.batch)
    for axis in _stage(plan, name).axes:
        if size := found.groups.get(axis.var):
            plan = _cut(plan, name, size, [axis])
        elif period := _period(found, axis.var):
            stage = _stage(plan, name)
            plan = attempt(
                split_phases, plan, stage, period, [x.var for x in stage.axes].index(axis.var)
            )
    found, *_ = _outermost(_stage(plan, name)) or [found]
    return plan, found


def _period(found: Contraction, index: Var) -> Expr | None:
    """A transposed convolution has terms only where `(i - r) % stride` is 0."""
    for node in walk(x for operand in found.operands for x in operand.filters):
        match node:
            case Call(op="mod", args=(a, size)) if index in a.free and is_fixed(size):
                return size
    return None


def _tiled(plan: Plan, name: str) -> Plan:
    try:
        done, found = _unbatched(plan, name)
        turns = _stage(done, name).turns
        counts = [call("max", _count(x.axes, turns), 1) for x in found.operands]
        for side, operand in enumerate(found.operands):
            is_longer = call(
                "min", call("floordiv", add(counts[side], side - 1), counts[1 - side]), 1
            )
            others = call("max", mul(_count(turns), ceildiv(counts[1 - side], _LONGEST_SIDE)), 1)
            # Threads need several tiles. Cutting the longer side costs least.
            more = call(
                "min",
                ceildiv(integer(_FEWEST_TILES), others),
                call("floordiv", counts[side], _SHORTEST_SIDE),
            )
            size = _even_share(plan, counts[side], _LONGEST_SIDE, mul(is_longer, more))
            done = _cut(done, name, size, operand.axes)
    except Illegal:
        return plan
    maps, parts = (_with_readers(done, name, x) for x in (None, Products.TILED))
    before = [x for x in _escaping(parts, parts.program.stages) if x in plan.program.tensors]
    return parts if len(before) < len(_escaping(maps, maps.program.stages)) else maps


def _even_share(plan: Plan, length: Expr, most: int, fewest: Expr = ZERO) -> Expr:
    """The size of one tile or of an even number, in whole panels."""
    count = call("max", ceildiv(length, most), fewest)
    count = call("min", mul(ceildiv(count, 2), 2), sub(mul(count, 2), 1))
    width = plan.target.panel_lanes
    return mul(ceildiv(ceildiv(length, count), width), width)


def _with_readers(plan: Plan, name: str, parts: Products | None) -> Plan:
    """Later stages join the tiles of `name`, wholly or, with `parts`, by folding a part in each."""
    later = plan.program.stages[plan.program.stages.index(_stage(plan, name)) + 1 :]
    for reader in later:
        is_turn = isinstance(reader, CheckStage) or reader not in plan.program.stages
        if is_turn or not (producers := tiled_producers(plan, reader, tensors_read(reader))):
            continue
        if not shared_turns(producers[-1], _stage(plan, name)):
            continue
        if (done := attempt(reverse_compute_at, plan, reader)) is not plan or not parts:
            plan = done
            continue
        made = {x for producer in producers for x in written(producer)}
        products = [x.fold for x in _outermost(reader) if parts is not Products.CHAINED]
        for value in dict.fromkeys((*outermost_folds(reader), *reads(reader))):
            if made & tensors_in(value) and value not in products:
                plan = attempt(rfactor_tiles, plan, _stage(plan, written(reader)[0]), value)
    return plan


def _chained(plan: Plan, name: str) -> Plan | None:
    """Tiles of rows, in which a later contraction takes in the columns a tile at a time."""
    for side in (0, 1):
        try:
            done, found = _unbatched(plan, name)
            rows, columns = found.operands[side], found.operands[1 - side]
            count = call("max", _count(rows.axes, _stage(done, name).turns), 1)
            done = _cut(done, name, _even_share(plan, count, _CHAIN_ROWS), rows.axes)
            done = _with_readers(done, name, None)
            group = [
                written(x)[0] for x in done.program.stages if shared_turns(x, _stage(done, name))
            ]
            for each in reversed(group):
                done = attempt(trim, done, _stage(done, each))
            done = _with_readers(
                _cut(done, name, integer(_CHAIN_COLUMNS), columns.axes), name, Products.CHAINED
            )
        except Illegal:
            continue
        inside = [x for x in done.program.stages if x.turns == _stage(done, name).turns]
        is_fed = any(_outermost(x) and not set(written(x)) & set(group) for x in inside)
        if is_fed and not _escaping(done, inside):
            return done
    return None


def _tensorized(plan: Plan, name: str) -> Plan:
    for _ in _outermost(_stage(plan, name)):
        stage = next((x for x in plan.program.stages if name in written(x)), None)
        found = _outermost(stage) if stage else []
        done = plan
        with suppress(Illegal):
            for each in found[:1]:
                done = _cut(plan, name, ONE, each.batch)
                plan = tensorize(done, _stage(done, name), each.fold)
    return plan
