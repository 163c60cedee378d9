"""One sort as statements: its values go into a buffer, and the ranks that are read are found."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

from npugen.ir.arith.algebra import ZERO, add, call, cast, has_data, mul, replace_in, sub
from npugen.ir.arith.intervals import bound
from npugen.ir.arith.polynomial import polynomial
from npugen.ir.builder import count_of
from npugen.ir.expr import DESCENDING, Axis, Component, Expr, Kind, Ranked, Reduction, Var, walk
from npugen.loops.nest import (
    UNSIZED,
    Allocate,
    Assign,
    Block,
    Buffer,
    Let,
    Order,
    Sort,
    Store,
    fresh,
    load,
    scratch,
)
from npugen.passes.monoids import plain_monoid
from npugen.runtime.dtypes import DType

_MOST_SELECTIONS = 3

# Turns an expression of a stage into one of the loop IR, after the statements that it needs.
Evaluate = Callable[[Expr], Expr]
# The loops over some axes, around a body.
Each = Callable[[Sequence[Axis], Order, Callable[[Evaluate], Block]], Block]


def selections(nodes: Sequence[Ranked], inner: Collection[Var]) -> Iterable[list[Ranked]]:
    """Those that one sort serves. A few ranks that lie apart are found sooner one at a time."""
    found: dict[tuple[Reduction, object], list[Ranked]] = defaultdict(list)
    for node in nodes:
        ranks = [x.rank for x in nodes if x.order.reduction is node.order.reduction]
        are_few = len(set(ranks)) <= _MOST_SELECTIONS and not any(x.free & {*inner} for x in ranks)
        is_plain = are_few and not any(map(has_data, ranks))
        place = polynomial(node.rank) - polynomial(node.rank).constant if is_plain else None
        found[node.order.reduction, place].append(node)
    return found.values()


class Sorted:
    def __init__(self, over: Reduction) -> None:
        self.over = over
        *labels, values = (scratch("items", x.dtype, (UNSIZED,)) for x in over.values)
        self.is_counted = isinstance(count_of(over.axes, over.when), Component)
        # A label that follows from the position need not be stored.
        is_plain = len(over.axes) == 1 and not self.is_counted and not has_data(over.values[0])
        self.buffers: dict[int, Buffer] = {len(labels): values}
        self.buffers |= {} if is_plain else dict(enumerate(labels))
        self.order = scratch("order", DType.INT64, (UNSIZED,))
        self.low, self.high, self.first = (
            fresh(x, kind=Kind.VALUE) for x in ("low", "high", "first")
        )

    def statements(
        self, ranks: Sequence[Expr], inner: Sequence[Axis], evaluate: Evaluate, each: Each
    ) -> Block:
        """`ranks` are read in the loops over `inner`."""
        over, count = self.over, count_of(self.over.axes, self.over.when)
        if isinstance(count, Component):
            count = replace(count, reduction=plain_monoid(count.reduction))
        count = evaluate(count)
        ends = [[bound(x, inner, upper=upper) for x in ranks] for upper in (False, True)]
        low: Expr = ZERO
        high = count
        known = [
            [x for x in side if x and not any(isinstance(n, Ranked) for n in walk([x]))]
            for side in ends
        ]
        if all(len(side) == len(ranks) for side in known):
            low = call(
                "max", call("min", evaluate(reduce(partial(call, "min"), known[0])), count), 0
            )
            high = add(
                call("min", evaluate(reduce(partial(call, "max"), known[1])), sub(count, 1)), 1
            )
        values = self.buffers[len(over.values) - 1]
        return (
            *map(Let, (self.low, self.high, self.first), (low, high, evaluate(over.axes[0].start))),
            Allocate(self.order, (Sort.room(count),)),
            *(Allocate(buffer, (add(count, 1),)) for buffer in self.buffers.values()),
            *self._filled(count, each),
            Sort(self.order, values, count, self.low, self.high, over.reducer.name == DESCENDING),
        )

    def member(self, node: Ranked, rank: Expr) -> Expr:
        """Any member will do for a rank that is out of range, which a check reports."""
        place = load(self.order, call("max", call("min", rank, sub(self.high, 1)), self.low))
        if buffer := self.buffers.get(node.order.position):
            return load(buffer, place)
        return replace_in(self.over.values[0], {self.over.axes[0].var: add(self.first, place)})

    def _filled(self, count: Expr, each: Each) -> Block:
        over, filled = self.over, fresh("filled", kind=Kind.VALUE)

        def stores(evaluate: Evaluate, place: Expr) -> Block:
            return tuple(
                Store(x, (place,), evaluate(over.values[at])) for at, x in self.buffers.items()
            )

        def in_turn(evaluate: Evaluate) -> Block:
            """One that the filter drops is overwritten by the next."""
            step = cast(DType.INT64, evaluate(over.when))
            return (
                *stores(evaluate, call("min", filled, count)),
                Assign((filled,), (add(filled, step),)),
            )

        if self.is_counted:
            return (Let(filled, ZERO), *each(over.axes, Order.KEPT, in_turn))
        place: Expr = ZERO
        for axis in over.axes:
            place = add(mul(place, sub(axis.stop, axis.start)), sub(axis.var, axis.start))
        return each(over.axes, Order.FREE, lambda evaluate: stores(evaluate, evaluate(place)))
