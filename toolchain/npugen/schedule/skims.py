"""Skimming a long argmax or argmin for the stretch that holds its extreme, and searching only that.

To keep a position for each item takes more than twice the work of keeping the extreme.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from npugen.ir.arith.algebra import ZERO, add, call, cast, select, sub
from npugen.ir.expr import FALSE, TRUE, Call, Const, Expr, Var, integer, substitute
from npugen.loops.blocks import copy_of, is_hint, path_to, rename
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
from npugen.passes.monoids import beats, least_of
from npugen.runtime.dtypes import DType
from npugen.schedule.transformation import Illegal, Level, require, transformation

_FEWEST_STRETCHES = 8


@dataclass(frozen=True)
class Search:
    """A lone argmax or argmin over a vector `loop` that skips nothing."""

    monoid: Monoid
    state: tuple[Var, ...]
    loop: Loop

    @staticmethod
    def of(fold: Statement) -> Search | None:
        match fold:
            case Fold(monoids=(monoid,), states=((_, _) as state,), body=(Loop() as loop,)):
                *ahead, update = loop.body
            case _:
                return None
        if loop.mode is not Mode.VECTOR or loop.predicated:
            return None
        if not (monoid.in_order and isinstance(update, Assign) and update.vars == state):
            return None
        is_plain = (loop.when, update.when, loop.step) == (TRUE, TRUE, 1) and not loop.pinned
        is_plain &= all(isinstance(x, Let) or is_hint(x) for x in ahead)
        return Search(monoid, state, loop) if is_plain and _item(update) else None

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


@transformation(Level.MEMORY)
def skim(plan: Plan, loop: Loop, vectors: int) -> Plan:
    """Each stretch has so many vectors."""
    *_, fold, _ = (loop, *path_to(plan.body, loop))
    if (search := Search.of(fold)) is None:
        raise Illegal("the vector loop of a lone argmax or argmin that skips nothing")
    require(vectors in (2, 4, 8, 16), "2, 4, 8 or 16 vectors")
    return plan.replacing(fold, *_skimmed_if_long(search, vectors, plan.target.lanes))


def _skimmed_if_long(search: Search, vectors: int, lanes: int) -> Block:
    monoid, state, row = search.monoid, search.state, search.loop
    is_long = call("ge", row.extent, _FEWEST_STRETCHES * vectors * lanes)
    require(is_long is not FALSE, f"a row of at least {_FEWEST_STRETCHES} stretches")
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


def _stretches(search: Search, state: tuple[Var, ...], vectors: int, lanes: int) -> Loop:
    row, length = search.loop, vectors * lanes
    first, lane = fresh("stretch"), fresh(row.var.name)
    indices = [add(add(first, lane), at * lanes) for at in range(vectors)]
    hints = (rename((x,), {row.var: at})[0] for x in row.body if is_hint(x) for at in indices)
    vector = _one_vector(row, lane, (*hints, *search.skim(state, indices, first)), lanes)
    return Loop(first, row.start, row.end_of_groups(length), (vector,), row.order, step=length)


def _first_hit(search: Search, best: Var, start: Var, shift: Var, vectors: int, lanes: int) -> Fold:
    """Sets `shift` to the distance from `start` of the first item that `best` does not beat."""
    lane, least = fresh(search.loop.var.name), least_of(shift.dtype)
    shifts = [add(lane, at * lanes) for at in range(vectors)]
    ahead, items = search.items_at([add(start, x) for x in shifts])
    (hit,) = least.identity
    for item, distance in reversed(list(zip(items, shifts, strict=True))):
        hit = select(beats(search.monoid.name, best, item), hit, cast(shift.dtype, distance))
    body = (*ahead, Assign((shift,), least.stepped((shift,), (hit,))))
    return Fold((least,), ((shift,),), (_one_vector(search.loop, lane, body, lanes),))
