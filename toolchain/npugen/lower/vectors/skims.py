"""Skimming a long argmax or argmin for the stretch that holds its extreme, and searching only that.

To keep a position for each item takes more than twice the work of keeping the extreme.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from npugen.ir.arith.algebra import ZERO, add, call, cast, select, sub
from npugen.ir.costs import cycles_of
from npugen.ir.expr import FALSE, TRUE, Call, Const, Expr, Var, integer, substitute, walk
from npugen.loops.blocks import copy_of, is_hint, rename, transform
from npugen.loops.nest import (
    Assign,
    Block,
    Fold,
    If,
    Let,
    Loop,
    Mode,
    Monoid,
    Statement,
    fresh,
    twin,
)
from npugen.loops.plan import Plan
from npugen.lower.stages.monoids import beats, least_of
from npugen.runtime.dtypes import DType

_VECTORS, _VECTORS_SIDE_BY_SIDE = 8, 4  # in a stretch
_FEWEST_STRETCHES = 8
# A skim has a copy of the item for each vector, and saves the same whatever the item costs.
_MOST_CYCLES = 2.0


@dataclass(frozen=True)
class _Search:
    """A lone argmax or argmin over a vector `loop` that skips nothing, and whose item is cheap."""

    monoid: Monoid
    state: tuple[Var, ...]
    loop: Loop

    @staticmethod
    def of(fold: Statement) -> _Search | None:
        match fold:
            case Fold(monoids=(monoid,), states=((_, _) as state,), body=(Loop() as loop,)):
                *ahead, update = loop.body
            case _:
                return None
        if loop.mode is not Mode.VECTOR or loop.lean:
            return None
        if not (monoid.in_order and isinstance(update, Assign) and update.vars == state):
            return None
        is_plain = (loop.when, update.when, loop.step) == (TRUE, TRUE, 1) and not loop.pinned
        values = [x.value for x in ahead if isinstance(x, Let)]
        if not is_plain or len(values) + sum(map(is_hint, ahead)) < len(ahead):
            return None
        if (item := _item(update)) is None:
            return None
        work = (x for x in walk([item, *values]) if x.dtype is not DType.INT64)
        return _Search(monoid, state, loop) if sum(map(cycles_of, work)) <= _MOST_CYCLES else None

    def step_at(self, index: Expr) -> Block:
        body = tuple(x for x in self.loop.body if not is_hint(x))
        return copy_of(body, {self.loop.var: index})

    def items_at(self, indices: Sequence[Expr]) -> tuple[Block, list[Expr]]:
        """The items, and the statements that they need."""
        steps = [self.step_at(index) for index in indices]
        items = [item for step in steps if (item := _item(step[-1])) is not None]
        return tuple(x for step in steps for x in step[:-1]), items

    def skim(self, state: tuple[Var, ...], indices: Sequence[Expr], first: Expr) -> Block:
        """Takes these items into `state` as if they were one, at `first`."""
        ahead, items = self.items_at(indices)
        best, op = state[0], self.monoid.name.removeprefix("arg")
        extreme: Expr = best
        for a, b in zip(items[::2], items[1::2], strict=True):
            both = call(op, call(op, extreme, a), b)
            extreme = call(f"{op}3", extreme, a, b) if best.dtype.is_float else both
        place = cast(state[1].dtype, sub(first, self.loop.start))
        # `extreme` has the best so far in it, so the step's own new best is not needed.
        again, position = self.monoid.stepped(state, (extreme, place))
        return (*ahead, Assign(state, (extreme, substitute(position, {again: extreme}))))

    def start_of_stretch(self, state: tuple[Var, ...]) -> Expr:
        """A state that no item has moved stands for the first stretch."""
        place = call("max", state[1], Const(state[1].dtype, 0))
        return add(self.loop.start, cast(DType.INT64, place))


def _item(update: Statement) -> Expr | None:
    match update:
        case Assign(vars=(best, _), values=(Call(args=(old, item)), _)) if old is best:
            return item
    return None


def skim_rows(plan: Plan) -> Plan:
    lanes, vectors = plan.target.lanes, _VECTORS_SIDE_BY_SIDE if plan.rows > 1 else _VECTORS

    def rule(fold: Statement) -> Iterator[Statement]:
        search = _Search.of(fold)
        yield from (fold,) if search is None else _skimmed_if_long(search, vectors, lanes)

    return replace(plan, body=transform(plan.body, rule))


def _skimmed_if_long(search: _Search, vectors: int, lanes: int) -> Block:
    monoid, state, row = search.monoid, search.state, search.loop
    is_long = call("ge", row.extent, _FEWEST_STRETCHES * vectors * lanes)
    if is_long is FALSE:
        return (Fold((monoid,), (state,), (row,)),)
    best, own = tuple(map(twin, state)), tuple(map(twin, state))
    start, shift = fresh("start"), fresh("shift", DType.INT32)
    skimmed = (
        Fold((monoid,), (best,), (_stretches(search, best, vectors, lanes),)),
        Let(start, search.start_of_stretch(best)),
        _first_hit(search, best[0], start, shift, vectors, lanes),
        *search.step_at(add(start, cast(DType.INT64, shift))),
    )
    rest = replace(row, start=select(is_long, row.end_of_groups(vectors * lanes), row.start))
    searched = (
        Fold((monoid,), (own,), rename((rest,), dict(zip(state, own, strict=True)))),
        If(is_long, (Assign(own, monoid.merged(state, own)),)),
        Assign(state, own),
    )
    has_rest = call("lt", rest.start, rest.stop)
    return (*map(Let, state, monoid.identity), If(is_long, skimmed), If(has_rest, searched))


def _one_vector(row: Loop, lane: Var, body: Block, lanes: int) -> Loop:
    return replace(row, var=lane, start=ZERO, stop=integer(lanes), body=body, copies=1)


def _stretches(search: _Search, state: tuple[Var, ...], vectors: int, lanes: int) -> Loop:
    row, length = search.loop, vectors * lanes
    first, lane = fresh("stretch"), fresh(row.var.name)
    indices = [add(add(first, lane), at * lanes) for at in range(vectors)]
    hints = (rename((x,), {row.var: at})[0] for x in row.body if is_hint(x) for at in indices)
    vector = _one_vector(row, lane, (*hints, *search.skim(state, indices, first)), lanes)
    return Loop(first, row.start, row.end_of_groups(length), (vector,), row.order, step=length)


def _first_hit(
    search: _Search, best: Var, start: Var, shift: Var, vectors: int, lanes: int
) -> Fold:
    """Sets `shift` to the distance from `start` of the first item that `best` does not beat."""
    lane, least = fresh(search.loop.var.name), least_of(shift.dtype)
    shifts = [add(lane, at * lanes) for at in range(vectors)]
    ahead, items = search.items_at([add(start, x) for x in shifts])
    (hit,) = least.identity
    for item, distance in reversed(list(zip(items, shifts, strict=True))):
        hit = select(beats(search.monoid.name, best, item), hit, cast(shift.dtype, distance))
    body = (*ahead, Assign((shift,), least.stepped((shift,), (hit,))))
    return Fold((least,), ((shift,),), (_one_vector(search.loop, lane, body, lanes),))
