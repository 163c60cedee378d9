"""Recognising a sum of products as a contraction, by which axes each of its factors uses."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from npugen.ir.arith.algebra import ZERO, call, conjuncts, is_fixed
from npugen.ir.arith.prover import in_range
from npugen.ir.expr import (
    Axis,
    Call,
    Cast,
    Component,
    Const,
    Expr,
    Reduction,
    Var,
    free_in,
    substitute,
    walk,
)
from npugen.ir.places import evaluations
from npugen.ir.program import Stage
from npugen.loops.nest import Monoid

_MOST_FACTORS = 6


@dataclass(frozen=True)
class Operand:
    """The product of `factors`, in the terms where `filters` hold. Only it uses `axes`."""

    axes: tuple[Axis, ...]
    factors: tuple[Expr, ...]
    filters: tuple[Expr, ...]


@dataclass(frozen=True)
class Contraction:
    """`sum(a[g, i, k] * b[g, j, k] for k in depth if filters)`, where `g` stands for `batch`.

    Each index may be several axes. With `is_regrouped`, the formula multiplies in another order.
    An operand may use an axis of the other through `//`, by the size in `groups`.
    """

    fold: Component
    operands: tuple[Operand, Operand]
    batch: tuple[Axis, ...]
    filters: tuple[Expr, ...]
    is_regrouped: bool
    groups: Mapping[Var, Expr]

    @property
    def depth(self) -> tuple[Axis, ...]:
        return self.fold.reduction.axes


def contractions(stage: Stage) -> Iterator[Contraction]:
    """Also those inside other reductions, whose axes then count as the stage's own."""
    for node, place in evaluations(stage):
        if isinstance(node, Component) and (found := contraction_of(node, place.axes)):
            yield found


def contraction_of(fold: Component, around: Sequence[Axis]) -> Contraction | None:
    over = fold.reduction
    if not (isinstance(over.reducer, Monoid) and over.reducer.name == "sum"):
        return None
    axes = tuple(axis for axis in around if axis.var in fold.free)
    own = {axis.var for axis in axes}
    term, filters = _filtered(term_of(over), list(conjuncts(over.when)))
    filters += (
        fact
        for axis in over.axes
        for limit, fact in zip((axis.start, axis.stop), in_range(axis), strict=True)
        if own & limit.free
    )
    quotients = {
        node: node.args
        for node in walk([term, *filters])
        if isinstance(node, Call) and node.op == "floordiv"
        if node.args[0] in own and is_fixed(node.args[1])
    }
    choices = ({}, *({node: args} for node, args in quotients.items()))
    found = (_partitioned(fold, axes, term, filters, hidden) for hidden in choices)
    return min(filter(None, found), key=lambda x: len(x.batch), default=None)


def term_of(over: Reduction) -> Expr:
    """A sum keeps the two sides of a product apart, for its fused multiply-add."""
    return multiplied(over.values)


def multiplied(factors: Iterable[Expr]) -> Expr:
    return reduce(partial(call, "mul"), factors)


def factors_of(term: Expr) -> list[Expr]:
    match term:
        case Call(op="mul", args=(a, b)):
            return factors_of(a) + factors_of(b)
    return [term]


def _filtered(term: Expr, filters: list[Expr]) -> tuple[Expr, list[Expr]]:
    """`a * b if c else 0` adds what a filter does. Widening an integer changes nothing."""
    match term:
        case Call(op="select", args=(condition, value, Const(value=0))):
            return _filtered(value, [*filters, *conjuncts(condition)])
        case Cast(to=to, value=value) if value.dtype.is_integer and to.is_integer:
            return _filtered(value, filters) if to.itemsize == 8 else (term, filters)
    return term, filters


def _partitioned(
    fold: Component,
    axes: tuple[Axis, ...],
    term: Expr,
    filters: list[Expr],
    hidden: Mapping[Call, tuple[Expr, ...]],
) -> Contraction | None:
    """The way to deal out the factors that leaves fewest axes to both, and then regroups least."""
    if not (isinstance(term, Call) and term.op == "mul"):
        return None
    own = frozenset(axis.var for axis in axes)

    def uses(exprs: Iterable[Expr]) -> frozenset[Var]:
        shown = (substitute(x, dict.fromkeys(hidden, ZERO)) for x in exprs)
        return own & free_in(shown)

    factors = factors_of(term)
    ways = [(term.args[:1], term.args[1:])]
    for picks in (
        itertools.product((0, 1), repeat=len(factors) - 1) if len(factors) <= _MOST_FACTORS else ()
    ):
        left, right = (
            tuple(x for x, pick in zip(factors, (0, *picks), strict=True) if pick == side)
            for side in (0, 1)
        )
        ways += [(left, right)] if right else []
    found = []
    for way in ways:
        used = [uses(side) for side in way]
        guards: tuple[list[Expr], list[Expr]] = [], []
        for condition in (x for x in filters if uses([x])):
            side = len(uses([condition]) - used[1]) < len(uses([condition]) - used[0])
            guards[side].append(condition)
            used[side] |= uses([condition]) & uses(factors)
        a, b = (
            Operand(tuple(x for x in axes if x.var in mine - other), way[side], (*guards[side],))
            for side, (mine, other) in enumerate((used, used[::-1]))
        )
        batch = tuple(axis for axis in axes if axis not in a.axes + b.axes)
        common = tuple(x for x in filters if not uses([x]))
        groups = {var: size for var, size in hidden.values() if isinstance(var, Var)}
        if a.axes and b.axes:
            found.append(Contraction(fold, (a, b), batch, common, way is not ways[0], groups))
    return min(found, key=lambda x: len(x.batch), default=None)
