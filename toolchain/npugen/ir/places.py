"""Where a stage evaluates each of its values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from npugen.ir.arith.algebra import call, simplify
from npugen.ir.expr import TRUE, Axis, Call, Component, Expr
from npugen.ir.program import Stage


@dataclass(frozen=True)
class Place:
    """The loops and the conditions under which the formula evaluates something."""

    axes: tuple[Axis, ...]
    guards: tuple[Expr, ...] = ()
    keeps_guards: bool = True

    def given(self, condition: Expr) -> Place:
        if condition is TRUE or condition in self.guards or not self.keeps_guards:
            return self
        return replace(self, guards=(*self.guards, condition))

    def simplified(self) -> Place:
        axes = tuple(Axis(x.var, simplify(x.start), simplify(x.stop)) for x in self.axes)
        return reduce(Place.given, map(simplify, self.guards), Place(axes))


def evaluations(stage: Stage, *, guards: bool = False) -> Iterator[tuple[Expr, Place]]:
    """Each value before its operands. With `guards`, it comes again for each path to it."""
    outer = Place((*stage.turns, *stage.axes), keeps_guards=guards)
    inside = (x for result in stage.results for x in (*result.subscripts, result.value))
    pending = [(stage.when, outer), *((x, outer.given(stage.when)) for x in inside)][::-1]
    seen = set()
    while pending:
        item = pending.pop()
        if item not in seen:
            seen.add(item)
            yield item
            pending += reversed(list(operand_places(*item)))


def operand_places(node: Expr, place: Place) -> Iterator[tuple[Expr, Place]]:
    match node:
        case Call(op="select", args=(condition, a, b)):
            yield from ((condition, place), (a, place.given(condition)))
            yield b, place.given(call("not", condition))
        case Call(op="and" | "or" as op, args=args):
            for arg in args:
                yield arg, place
                place = place.given(arg if op == "and" else call("not", arg))
        case Component(reduction=reduction):
            for axis in reduction.axes:
                yield from ((axis.start, place), (axis.stop, place))
                place = replace(place, axes=(*place.axes, axis))
            yield reduction.when, place
            yield from ((value, place.given(reduction.when)) for value in reduction.values)
        case _:
            yield from ((operand, place) for operand in node.operands)


def outermost_folds(stage: Stage) -> list[Component]:
    found = (x for x, place in evaluations(stage) if place.axes == (*stage.turns, *stage.axes))
    return list(
        dict.fromkeys(
            x for x in found if isinstance(x, Component) and not x.reduction.reducer.sorts
        )
    )
