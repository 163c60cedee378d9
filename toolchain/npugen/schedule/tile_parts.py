"""Reducing along an axis that is cut into tiles: each tile folds its part, and those are merged."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat, takewhile

import numpy as np

from npugen.ir.arith.algebra import add, all_of, call, number, select
from npugen.ir.arith.prover import in_range, proves_each_way
from npugen.ir.expr import (
    TRUE,
    Axis,
    Call,
    Component,
    Const,
    Expr,
    Read,
    Reduction,
    free_in,
    substitute,
)
from npugen.ir.places import evaluations, outermost_folds
from npugen.ir.program import Result, Stage, map_stage, tensors_in, written
from npugen.loops.contraction import factors_of, term_of
from npugen.loops.nest import Monoid, fresh
from npugen.loops.plan import Plan
from npugen.passes.substitution import Instantiation
from npugen.runtime.dtypes import DType
from npugen.schedule.tile_stages import TileStages, folded, highest, is_finite
from npugen.schedule.tiling import require_open, site_for, tiled_producers
from npugen.schedule.transformation import Illegal, Level, require, transformation

# An exponential of this much is finite in every float type.
_LARGEST_EXPONENT = 80.0

# What a part of a sum is worth in the whole.
_Weight = Callable[[Expr], Expr]


@transformation(Level.TILING)
def rfactor_tiles(plan: Plan, stage: Stage, value: Expr) -> Plan:
    """`value` is a reduction, or a read that picks one element along that axis.

    A sum may have factors that are known only after the last tile, if they are the same for all its
    terms, or are `exp(z - r)` for such an `r`. That is how a softmax runs in tiles.
    """
    require_open(plan, stage)
    outermost = (x for x, place in evaluations(stage) if place.axes == (*stage.turns, *stage.axes))
    is_placed = value in outermost and not plan.mutable(tensors_in(value))
    if not (is_placed and isinstance(value, Component | Read)):
        raise Illegal("a reduction or a read that is inside no reduction, of what stays as it is")
    parts = _Parts(plan, stage, value if isinstance(value, Component) else _as_fold(stage, value))
    if isinstance(value, Component):
        parts.require_covered()
    merged = parts.merged()
    if isinstance(value, Read):
        values: dict[Expr, Expr] = {value: merged[0]}
    else:
        folds = outermost_folds(stage)
        values = {x: merged[x.position] if x.reduction is value.reduction else x for x in folds}
    # Other reductions stay as they are, even if they hold this value.
    values = {x: x for x in outermost_folds(stage)} | values
    new = map_stage(stage, partial(substitute, values=values))
    stages = list(plan.replacing_stage(stage, *parts.after.stages, new).program.stages)
    stages[parts.site.position : parts.site.position] = parts.inside.stages
    return plan.with_stages(stages, parts.inside.tensors.values())


def _as_fold(stage: Stage, read: Read) -> Component:
    """`x[i, at]` is `max(x[i, k] for k in range(at, at + 1))`."""
    own = {x.var for x in (*stage.turns, *stage.axes)}
    picks = {at: fresh("picked") for at in read.subscripts if at not in own}
    require(picks, "a subscript that is no plain index")
    element = read.with_operands(tuple(picks.get(at, at) for at in read.subscripts))
    return folded("max", element, [Axis(var, at, add(at, 1)) for at, var in picks.items()])


class _Parts:
    def __init__(self, plan: Plan, stage: Stage, fold: Component) -> None:
        self.plan, self.stage, self.over = plan, stage, fold.reduction
        self.indices = {axis.var for axis in self.over.axes}
        monoid, stages = self.over.reducer, plan.program.stages
        can_cut = monoid.associative and (monoid.commutative or len(self.indices) == 1)
        if not (can_cut and isinstance(monoid, Monoid)):
            raise Illegal("a reducer whose laws let it be cut")
        self.monoid = monoid
        producers = tiled_producers(plan, stage, tensors_in(fold))
        inside = takewhile(lambda x: x is not stage, stages)
        last = max(
            (at for at, x in enumerate(inside) if producers and x.turns == producers[-1].turns),
            default=0,
        )
        self.late = {name for x in stages[last + 1 :] for name in written(x)}
        limits = fold.operands[: -len(self.over.values)]
        early = [*limits, *chain(*map(self._early_parts, self.over.values))]
        self.site = site_for(plan, stage, early, self.indices | {x.var for x in stage.axes})
        self.turns = [
            x for var in self.indices & self.site.cuts.keys() for x in self.site.cuts[var]
        ]
        self.turns.sort(key=self.site.turns.index)
        require(self.turns, "a reduction along an axis that is cut")
        self.inside = TileStages(plan, stage.when, stages[: self.site.position])
        self.after = TileStages(plan, stage.when)

    def _is_late(self, value: Expr) -> bool:
        return not self.late.isdisjoint(tensors_in(value))

    def _is_invariant(self, value: Expr) -> bool:
        return self.indices.isdisjoint(value.free)

    def _early_parts(self, value: Expr) -> Iterator[Expr]:
        if not self._is_late(value):
            yield value
        elif not self._is_invariant(value):
            yield from chain(*map(self._early_parts, value.operands))

    def require_covered(self) -> None:
        axes = (*self.stage.turns, *self.stage.axes, *self.over.axes)
        known = [*self.plan.facts, *chain(*map(in_range, axes))]
        for var in self.indices & self.site.cuts.keys():
            is_inside = proves_each_way(
                known, all_of(in_range(Axis(var, *self.site.cuts[var][0].whole)))
            )
            require(is_inside, "a range that stays within the axis that is cut")

    def merged(self) -> list[Expr]:
        """The state of the whole reduction."""
        part = replace(self.over, axes=tuple(map(self._intersected, self.over.axes)))
        merger = replace(self.monoid, items=self.monoid.right, step=self.monoid.combine)
        if any(map(self._is_late, part.values)):
            require(self.monoid.is_float_sum, "operands that are ready within the tile")
            values, when = self._weighted(part)
        else:
            states = [Component(x.dtype, part, at) for at, x in enumerate(self.monoid.left)]
            values, when = self._stored(self.monoid.name, states), TRUE
        # There are few parts, so they are merged in order, which takes the least code.
        axes = tuple(Axis(x.var, x.start, x.stop) for x in self.turns)
        merge = Reduction(replace(merger, commutative=False), axes, when, tuple(values))
        merge = Instantiation({}).reduction(merge)
        return [Component(x.dtype, merge, at) for at, x in enumerate(self.monoid.left)]

    def _intersected(self, axis: Axis) -> Axis:
        if not (part := self.site.ranges.get(axis.var)):
            return axis
        start, stop = self.site.cuts[axis.var][0].whole
        start = part.start if axis.start is start else call("max", axis.start, part.start)
        stop = part.stop if axis.stop is stop else call("min", axis.stop, part.stop)
        return Axis(axis.var, start, stop)

    def _placed(self, values: Sequence[Expr]) -> tuple[Axis, ...]:
        """The stage's axes that a stage for `values` runs over: those it uses, and those cut."""
        used = free_in([*self.site.cuts, *values])
        return tuple(x for x in self.stage.axes if x.var in used)

    def _stored(self, stem: str, values: Sequence[Expr]) -> list[Expr]:
        """A stage that keeps `values` for each tile."""
        axes = self._placed(values)
        place = tuple(x.var for x in (*self.turns, *axes))
        shape = [highest(x.stop, self.site.turns) for x in (*self.turns, *axes)]
        names = (self.inside.tensor(f"partial_{stem}", x.dtype, shape) for x in values)
        results = tuple(map(Result, names, repeat(place), values))
        return [*self.inside.reused(self.site.narrowed(Stage(axes, results)), place)]

    def _check(self, condition: Expr) -> None:
        """After the last tile, and for each of them."""
        parts = (Axis(x.var, x.start, x.stop) for x in self.turns)
        self.after.check(self.stage.turns, (*parts, *self.stage.axes), condition)

    def _weighted(self, part: Reduction) -> tuple[list[Expr], Expr]:
        """The terms of the merge, and the tiles that have any term of their own."""
        self.part, self.is_filled = part, False
        term, weight = self._separated(term_of(part))
        if self.is_filled:
            axes = tuple(self.site.ranges.get(x.var, x) for x in part.axes)
            (total,) = self._stored("sum", [folded("sum", term, axes)])
        else:
            (total,) = self._stored("sum", [folded("sum", term, part.axes, part.when)])
        if len(factors_of(term)) > 1 or not self.is_filled:
            # An infinite term may have met a zero, or a part may overflow before it is weighted.
            self._check(is_finite(total))
        has_terms = all_of(call("lt", x.start, x.stop) for x in part.axes)
        if part.when is not TRUE or not self._is_invariant(has_terms):
            (has_terms,) = self._stored("any", [folded("any", TRUE, part.axes, part.when)])
        return [weight(total)], has_terms

    def _separated(self, term: Expr) -> tuple[Expr, _Weight]:
        """What a tile can compute of a term, and what is left to do to the sum of those."""
        match term:
            case _ if not self._is_late(term):
                return term, lambda total: total
            case Call(op="exp" | "exp_nonpositive", args=(Call(op="sub", args=(z, r)),)):
                if self._is_invariant(r) and not (self._is_late(z) or self.is_filled):
                    return self._rescaled(z, r)
            case Call(op="div" | "div_by", args=(a, b, *_)) if self._is_invariant(b):
                inner, weight = self._separated(a)
                self._check(call("ne", b, number(b.dtype, 0)))
                return inner, lambda total: call("div", weight(total), b)
            case Call(op="mul", args=(a, b)):
                a, b = (b, a) if self._is_invariant(a) or not self._is_late(a) else (a, b)
                inner, weight = self._separated(a)
                if not self._is_late(b):
                    return call("mul", inner, b), weight
                if self._is_invariant(b):
                    self._check(call("ne", call("abs", b), Const(b.dtype, math.inf)))
                    return inner, lambda total: call("mul", weight(total), b)
        raise Illegal("late factors that are the same for all terms, or are `exp(z - r)`")

    def _rescaled(self, z: Expr, r: Expr) -> tuple[Expr, _Weight]:
        """`exp(z - r)` is `exp(z - peak) * exp(peak - r)`, for the tile's largest `z` as `peak`."""
        part, dtype = self.part, z.dtype
        (peak,) = self._stored("max", [folded("max", z, part.axes, part.when)])
        self._check(call("not", call("gt", call("sub", peak, r), Const(dtype, _LARGEST_EXPONENT))))
        # If a tile has only -inf, its terms are 0.
        shift = call("max", peak, Const(dtype, float(np.finfo(dtype.numpy).min)))
        axes = [self.site.ranges.get(x.var, x) for x in part.axes]
        own = (x for x, whole in zip(self.over.axes, axes, strict=True) if x.var in self.site.cuts)
        ragged = (x for x in own if (x.start, x.stop) != self.site.cuts[x.var][0].whole)
        is_term = all_of([*chain(*map(in_range, ragged)), part.when])
        op = "exp_nonpositive" if dtype is DType.FLOAT32 else "exp"
        value = select(is_term, call(op, call("sub", z, shift)), number(dtype, 0))
        around = (*self._placed([value]), *axes)
        require(
            all(self._is_invariant(x) for axis in axes for x in (axis.start, axis.stop)),
            "ranges that do not depend on each other",
        )
        name = self.inside.tensor("exp", dtype, (highest(x.stop, self.site.turns) for x in around))
        place = tuple(x.var for x in around)
        whole = Stage(around[: -len(axes)], (Result(name, place, value),))
        stage = self.site.narrowed(whole)
        (element,) = self.inside.reused(replace(stage, axes=(*stage.axes, *axes)), place)
        self.is_filled = True
        return element, lambda total: call("mul", total, call("exp", call("sub", shift, r)))
