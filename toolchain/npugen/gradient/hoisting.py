"""Giving reductions stages of their own, so that their values and gradients have names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from npugen.gradient.blocks import Statement
from npugen.gradient.workspace import Workspace, no_gradient
from npugen.ir.arith.algebra import ZERO, add, all_of, call, has_data, is_fixed, number, select, sub
from npugen.ir.arith.prover import in_range
from npugen.ir.expr import (
    BATCH_INDEX,
    Axis,
    Component,
    Expr,
    Ranked,
    Read,
    Reduction,
    Turn,
    Var,
    free_in,
    substitute,
    walk,
)
from npugen.ir.places import Place, operand_places
from npugen.ir.program import Result, Update
from npugen.spec.diagnostics import Span


class Frame:
    """A box around the elements at which `place` evaluates some values.

    Its indices are the place's, counted from 0. `condition` holds where they are evaluated.
    """

    def __init__(self, axes: Sequence[Axis], shifts: dict[Var, Expr], condition: Expr) -> None:
        self.axes = tuple(axes)
        self.inward = partial(substitute, values={x: add(x, by) for x, by in shifts.items()})
        self.place = tuple(sub(x.var, shifts[x.var]) if x.var in shifts else x.var for x in axes)
        self.condition = self.inward(condition)


class Hoister:
    """Gathers in `before` the statements that one assignment needs. `turns` are around them all.

    `convert` makes statements of an update that is in loops of its own.
    """

    def __init__(
        self,
        space: Workspace,
        turns: Sequence[Turn],
        span: Span | None,
        convert: Callable[[Update], Iterator[Statement]] | None = None,
    ) -> None:
        self.space, self.turns, self.span, self.convert = space, tuple(turns), span, convert
        self.before: list[Statement] = []
        self._done: dict[tuple[Expr, Place], Expr] = {}
        self._states: dict[tuple[Reduction, Place], list[Read]] = {}

    def flat(self, node: Expr, place: Place) -> Expr:
        """`node` with no float reduction left in it, nor any reducer of the user's."""
        if (node, place) not in self._done:
            if isinstance(node, Component) and node.reduction.reducer.combine:
                value: Expr = self._folded(node.reduction, place)[node.position]
            elif _is_float_fold(node):
                value = self.stored(_stem(node), node, place)
            else:
                value = self.inside(node, place)
            self._done[node, place] = value
        return self._done[node, place]

    def inside(self, node: Expr, place: Place) -> Expr:
        """The same, but that `node` itself stays if it is a built-in reduction."""
        if isinstance(node, Component) and node.reduction.reducer.combine:
            return self.flat(node, place)
        return node.with_operands(tuple(self.flat(*pair) for pair in operand_places(node, place)))

    def stored(self, stem: str, node: Expr, place: Place) -> Expr:
        if node in self.space.known:
            return self.space.known[node]
        frame = self._frame([node], place)
        inner = Place(frame.axes).given(frame.condition)
        value = self.inside(frame.inward(node), inner)
        condition = self.flat(frame.condition, Place(frame.axes))
        stage = self.space.define(stem, frame.axes, select(condition, value, number(node.dtype, 0)))
        self.before.append(replace(stage, span=self.span))
        return replace(stage.target, subscripts=frame.place)

    def _frame(self, values: Sequence[Expr], place: Place) -> Frame:
        used = free_in([*values, *place.guards])
        for axis in reversed(place.axes):
            # Where any axis is empty, the values may read out of range.
            if axis.var in used or not is_fixed(axis.start, axis.stop):
                used |= {axis.var} | axis.start.free | axis.stop.free
        axes, shifts, conditions = [], dict[Var, Expr](), list[Expr]()
        for at, axis in enumerate(place.axes):
            if axis.var not in used:
                may_fail = axis.var is not BATCH_INDEX and _may_fail(values)
                conditions += [call("lt", axis.start, axis.stop)] * may_fail
                continue
            box = self._hull(axis, place.axes[:at], values)
            axes.append(Axis(axis.var, ZERO, self.space.extent(box)))
            shifts |= {} if box.start is ZERO else {axis.var: box.start}
            if box is not axis:
                early = (
                    x for x in place.guards if x.free.isdisjoint(y.var for y in place.axes[at:])
                )
                conditions += [*early, *in_range(axis)]
        return Frame(axes, shifts, all_of(dict.fromkeys([*conditions, *place.guards])))

    def _hull(self, axis: Axis, around: Sequence[Axis], values: Sequence[Expr]) -> Axis:
        if box := self.space.hull(axis, (*self.turns, *around), values):
            return box
        message = f"nothing says how far `{axis.var.name}` can run, so its terms cannot be kept"
        raise no_gradient(message, self.span, "clip its range to a size")

    def _folded(self, over: Reduction, place: Place) -> list[Read]:
        """A user's reducer becomes a loop that updates its state."""
        if (over, place) in self._states:
            return self._states[over, place]
        reducer, fold = over.reducer, Component(over.values[0].dtype, over, 0)
        frame = self._frame([fold], place)
        states = [
            self.space.define(x.name, frame.axes, start)
            for x, start in zip(reducer.left, reducer.identity, strict=True)
        ]
        turns, conditions = [], [frame.condition]
        for at, axis in enumerate(over.axes):
            is_shared = all(x.var not in axis.start.free | axis.stop.free for x in place.axes)
            if not is_shared or has_data(axis.start) or has_data(axis.stop):
                conditions += map(frame.inward, in_range(axis))
                axis = self._hull(axis, (*place.axes, *over.axes[:at]), fold.operands)
            turns.append(Turn(axis.var, axis.start, axis.stop))
        sides = chain((x.target for x in states), map(frame.inward, over.values))
        fed = partial(
            substitute, values=dict(zip(reducer.left + reducer.right, sides, strict=True))
        )
        results = (
            Result(x.tensor, x.target.subscripts, fed(step))
            for x, step in zip(states, reducer.combine, strict=True)
        )
        when = all_of([*conditions, frame.inward(over.when)])
        assert self.convert
        update = Update(frame.axes, tuple(results), self.span, (*self.turns, *turns), when)
        self.before += [*states, *self.convert(update)]
        self._states[over, place] = [replace(x.target, subscripts=frame.place) for x in states]
        return self._states[over, place]


def _may_fail(values: Sequence[Expr]) -> bool:
    """Whether a read in them is anything but plain."""
    reads = (x for x in walk(values) if isinstance(x, Read))
    return any(not isinstance(at, Var) for x in reads for at in x.subscripts)


def _is_float_fold(node: Expr) -> bool:
    is_fold = isinstance(node, Component) and not node.reduction.reducer.sorts
    return node.dtype.is_float and (is_fold or isinstance(node, Ranked))


def _stem(node: Expr) -> str:
    name = node.reduction.reducer.name if isinstance(node, Component) else "ranked"
    return {"sum": "total", "prod": "product", "max": "peak", "min": "least"}.get(name, "picked")
