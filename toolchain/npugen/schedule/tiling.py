"""Running stages a tile at a time, so that what passes between them stays in the cache."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, takewhile

from npugen.ir.arith.algebra import (
    ONE,
    ZERO,
    add,
    call,
    ceildiv,
    constant,
    has_data,
    is_call_wide,
    is_fixed,
    is_tame,
    mul,
    replace_in,
    sub,
)
from npugen.ir.arith.intervals import bound, greatest
from npugen.ir.arith.prover import in_range, proves
from npugen.ir.expr import Axis, Const, Expr, Read, Turn, Var, free_in, substitute, walk
from npugen.ir.places import evaluations
from npugen.ir.program import (
    Stage,
    map_stage,
    shared_turns,
    stage_nodes,
    tensors_in,
    tensors_read,
    written,
)
from npugen.loops.arguments import Derived, derived
from npugen.loops.names import stem_of
from npugen.loops.nest import twin
from npugen.loops.plan import Phase, Plan, Tile, has_sort
from npugen.runtime.dtypes import DType
from npugen.schedule.inline import is_local, readers_of
from npugen.schedule.transformation import (
    Fixed,
    Illegal,
    Level,
    require,
    transformation,
)

_NEED_PLAIN = "reads of a stage in tiles, at plain indices along the axes that are cut"


def require_open(plan: Plan, stage: Stage) -> None:
    is_plain = type(stage) is Stage and is_fixed(stage.when) and not has_sort(stage)
    is_free = all(isinstance(x, Tile) for x in stage.turns) and not plan.mutable(written(stage))
    require(is_plain and is_free, "a plain assignment with no sort, in no loop that runs in order")
    is_named = plan.is_scheduled(stage) or plan.has_named_loops(stage)
    require(plan.tuned and not is_named, "a stage that no directive names, in a tuned variant")


def longest(axis: Axis, around: Sequence[Axis]) -> Expr:
    """Its extent at the most, in terms of the sizes."""
    found = greatest(sub(axis.stop, axis.start), around, is_call_wide)
    if found is None or has_data(found):
        raise Illegal("ranges that the sizes put a limit to")
    return call("max", found, 0)


@transformation(Level.TILING)
def tile(plan: Plan, stage: Stage, size: Fixed, *axes: int) -> Plan:
    """A tile has up to `size` elements of the `axes`, which count from 0. The last is cut last."""
    require_open(plan, stage)
    is_valid = len({*axes}.intersection(range(len(stage.axes)))) == len(axes) > 0
    require(is_valid and size.dtype is DType.INT64, "an integer, and different axes of the stage")
    chosen, sides, room = [stage.axes[at] for at in axes], list[Expr](), call("max", size, 1)
    for axis in reversed(chosen):
        length = call("max", longest(axis, stage.turns), 1)
        is_even = bool(sides) and room is not ONE
        side = ceildiv(length, ceildiv(length, room)) if is_even else room
        sides.append(side if constant(side) else _derived(axis, "TILE", side))
        room = room if room is ONE else call("max", call("floordiv", room, length), 1)
    # The loops that threads may share need fixed ranges.
    is_inner = any(shared_turns(x, stage) for x in plan.program.stages if x is not stage)
    quotient = call("floordiv", chosen[0].var, size)
    divides = len(axes) == 1 and chosen[0].start is ZERO and quotient in stage_nodes(stage)
    new = stage
    for axis, side in zip(chosen, reversed(sides), strict=True):
        whole = axis.start, axis.stop
        if side is ONE:
            turn = Tile(axis.var, *whole, whole=whole)
            new = replace(new, axes=tuple(x for x in new.axes if x is not axis))
        else:
            count = ceildiv(sub(axis.stop, axis.start), side)
            if not is_inner:
                count = _derived(axis, "TILES", ceildiv(longest(axis, stage.turns), side))
            var = twin(axis.var, name=f"{stem_of(axis.var)}_tile")
            turn = Tile(var, ZERO, count, whole=whole, divisor=size if divides else None)
            start = add(axis.start, mul(turn.var, side))
            part = Axis(axis.var, start, call("min", add(start, side), axis.stop))
            new = replace(new, axes=tuple(part if x is axis else x for x in new.axes))
        at = len(new.turns)
        while at and isinstance(new.turns[at - 1], Phase) and is_fixed(turn.start, turn.stop):
            at -= 1
        new = replace(new, turns=(*new.turns[:at], turn, *new.turns[at:]))
    new = _with_quotients(new, {chosen[0].var: [turn]})
    return plan.replacing_stage(stage, new).assuming([call("ge", size, 1)] if divides else [])


def _with_quotients(stage: Stage, cuts: Mapping[Var, Sequence[Tile]]) -> Stage:
    values: dict[Expr, Expr] = {
        call("floordiv", index, turn.divisor): turn.var
        for index, turns in cuts.items()
        for turn in turns
        if turn.divisor
    }
    return map_stage(stage, partial(substitute, values=values)) if values else stage


def _derived(axis: Axis, suffix: str, value: Expr) -> Derived:
    return derived(f"{stem_of(axis.var).upper()}_{suffix}", value)


@dataclass(frozen=True)
class Site:
    """Where a reader can join the tiles of its producers: in `turns`, as stage number `position`.

    `cuts` has the turns that cut each of the reader's indices, and `ranges` what they leave of it.
    """

    turns: tuple[Turn, ...]
    position: int
    cuts: Mapping[Var, Sequence[Tile]]
    ranges: Mapping[Var, Axis]

    def narrowed(self, stage: Stage) -> Stage:
        """`stage` over its share of one tile."""
        axes = [x for x in stage.axes if x.var in self.cuts]
        is_whole = all((x.start, x.stop) == self.cuts[x.var][0].whole for x in axes)
        require(is_whole, "indices that run over just the axes that are cut")
        ones = {
            x.var: turn.var
            for x in axes
            if self.ranges[x.var].start is (turn := self.cuts[x.var][-1]).var
        }
        kept = tuple(self.ranges.get(x.var, x) for x in stage.axes if x.var not in ones)
        inside = _with_quotients(replace(stage, axes=kept), self.cuts)
        inside = map_stage(inside, partial(replace_in, values=ones))
        return replace(inside, turns=self.turns)


def tiled_producers(plan: Plan, stage: Stage, tensors: Iterable[str]) -> list[Stage]:
    """Those in the last loop over tiles that makes any of `tensors` and is not around `stage`."""
    depth, names = len(stage.turns), set(tensors)
    found = [
        x
        for x in takewhile(lambda x: x is not stage, plan.program.stages)
        if len(shared_turns(x, stage)) == depth < len(x.turns) and not names.isdisjoint(written(x))
        if all(isinstance(turn, Tile) for turn in x.turns)
    ]
    return [x for x in found if len(shared_turns(x, found[-1])) > depth]


def site_for(plan: Plan, stage: Stage, values: Sequence[Expr], indices: Collection[Var]) -> Site:
    """For the `values` of `stage`, with these of its `indices` to cut."""
    stages, depth = plan.program.stages, len(stage.turns)
    producers = tiled_producers(plan, stage, tensors_in(*values))
    require(producers, _NEED_PLAIN)
    turns = producers[-1].turns
    position = max(at + 1 for at, x in enumerate(stages) if x.turns[: len(turns)] == turns)
    later = {name for x in stages[position:] for name in written(x)}
    require(later.isdisjoint(tensors_in(*values)), "operands that are ready within the tile")
    cuts: dict[Var, Sequence[Tile]] = {}
    ranges: dict[Var, Axis] = {}
    found = [x for x in walk(values) if isinstance(x, Read)]
    for producer in producers:
        require(turns[: len(producer.turns)] == producer.turns, _NEED_PLAIN)
        tiles = [x for x in producer.turns[depth:] if isinstance(x, Tile)]
        own = {x.var: Axis(x.var, x.var, add(x.var, 1)) for x in tiles}
        own |= {x.var: x for x in producer.axes}
        for result, read in itertools.product(producer.results, found):
            pairs = zip(result.subscripts, read.subscripts, strict=True)
            for made, index in pairs if read.tensor == result.tensor else ():
                starts = (own[var].start for var in made.free & own.keys())
                used = free_in(starts)
                if cutting := [turn for turn in tiles if turn.var in used]:
                    if not (isinstance(made, Var) and isinstance(index, Var) and index in indices):
                        raise Illegal(_NEED_PLAIN)
                    part = replace(own[made], var=index)
                    require(ranges.setdefault(index, part) is part, _NEED_PLAIN)
                    cuts[index] = cutting
    # A turn that cut two indices would visit only the diagonal, and one that cut none would repeat.
    require(Counter(chain(*cuts.values())) == Counter(turns[depth:]), _NEED_PLAIN)
    return Site(turns, position, cuts, ranges)


@transformation(Level.TILING)
def reverse_compute_at(plan: Plan, stage: Stage) -> Plan:
    """`stage` computes its share of each tile, right after its operands have."""
    require_open(plan, stage)
    require(not plan.mutable(tensors_read(stage)), "operands that stay as they are")
    site = site_for(plan, stage, stage.exprs, {axis.var for axis in stage.axes})
    stages = [x for x in plan.program.stages if x is not stage]
    stages.insert(site.position, site.narrowed(stage))
    return plan.with_stages(stages)


@transformation(Level.TILING)
def trim(plan: Plan, stage: Stage) -> Plan:
    """Bounds inference: in each tile, `stage` computes only the box that its readers read."""
    require_open(plan, stage)
    readers, depth = readers_of(plan, stage), len(stage.turns)
    is_private = is_local(plan, stage) and all(x.turns[:depth] == stage.turns for x in readers)
    require(depth and readers and is_private, "a local in tiles, with all its readers")
    places = [x for reader in readers for x in evaluations(reader) if isinstance(x[0], Read)]
    known = [*plan.facts, *chain(*map(in_range, stage.turns))]

    def limit(axis: Axis, upper: bool) -> Expr:
        old, (outer, inner) = (axis.stop, ("max", "min")) if upper else (axis.start, ("min", "max"))
        ends = [
            bound(read.operands[result.subscripts.index(axis.var)], place.axes[depth:], upper=upper)
            for result in stage.results
            for read, place in places
            if read.tensor == result.tensor and axis.var in result.subscripts  # type: ignore[attr-defined]
        ]
        usable = [add(x, int(upper)) for x in ends if x and is_tame(x) and not has_data(x)]
        if not ends or len(usable) < len(ends):
            return old
        new = reduce(partial(call, outer), dict.fromkeys(usable))
        if proves(known, call("ge" if upper else "le", new, old)):
            return old
        is_within = proves(known, call("le" if upper else "ge", new, old))
        return new if is_within else call(inner, new, old)

    is_plain = all(isinstance(x, Var | Const) for r in stage.results for x in r.subscripts)
    axes = tuple(Axis(x.var, limit(x, False), limit(x, True)) for x in stage.axes if is_plain)
    require(is_plain and axes != stage.axes, "readers that leave out a part of the tile")
    return plan.replacing_stage(stage, replace(stage, axes=axes))
