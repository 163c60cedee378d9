"""A formula as a tree of loops and single assignments, which can be run backwards."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, partial

from npugen.ir.expr import TRUE, Axis, Expr, Read, Turn, Var
from npugen.ir.program import tensors_in
from npugen.passes.substitution import Instantiation
from npugen.spec.diagnostics import Span


class How(Enum):
    DEFINE = auto()  # makes the tensor or a piece of it, perhaps as a recurrence
    FILL = auto()  # gives an element its one value, in a loop
    SET = auto()  # replaces elements, each at most once
    ADD = auto()  # adds `value`, to elements that may repeat
    EXTREME = auto()  # `value` is the `max` or `min` of the element, which may repeat, and another


@dataclass(frozen=True)
class Assignment:
    """Only the axes of an `ADD` may have any range."""

    how: How
    target: Read
    value: Expr
    axes: tuple[Axis, ...]
    when: Expr = TRUE
    span: Span | None = field(default=None, compare=False)

    @property
    def tensor(self) -> str:
        return self.target.tensor

    @property
    def exprs(self) -> tuple[Expr, ...]:
        limits = (limit for axis in self.axes for limit in (axis.start, axis.stop))
        return *limits, self.when, *self.target.subscripts, self.value

    @cached_property
    def reads(self) -> frozenset[str]:
        return frozenset(tensors_in(*self.exprs))

    @cached_property
    def writes(self) -> frozenset[str]:
        return frozenset({self.tensor})

    def mapped(self, rewrite: Callable[[Expr], Expr]) -> Assignment:
        axes = tuple(Axis(x.var, rewrite(x.start), rewrite(x.stop)) for x in self.axes)
        target = replace(self.target, subscripts=tuple(map(rewrite, self.target.subscripts)))
        value, when = rewrite(self.value), rewrite(self.when)
        return replace(self, target=target, value=value, axes=axes, when=when)

    def value_at(self, place: tuple[Expr, ...]) -> Expr:
        """Of an assignment to a whole tensor. Its reductions get indices that `place` lacks."""
        pairs = zip(self.target.subscripts, place, strict=True)
        return Instantiation({x: at for x, at in pairs if isinstance(x, Var)})(self.value)


@dataclass(frozen=True)
class Loop:
    turn: Turn
    body: Block

    @cached_property
    def reads(self) -> frozenset[str]:
        own = frozenset(tensors_in(self.turn.start, self.turn.stop))
        return own.union(*(x.reads for x in self.body))

    @cached_property
    def writes(self) -> frozenset[str]:
        return frozenset[str]().union(*(x.writes for x in self.body))

    def mapped(self, rewrite: Callable[[Expr], Expr]) -> Loop:
        turn = replace(self.turn, start=rewrite(self.turn.start), stop=rewrite(self.turn.stop))
        return Loop(turn, tuple(x.mapped(rewrite) for x in self.body))


Statement = Assignment | Loop
Block = tuple[Statement, ...]


def assignments(block: Block) -> Iterator[Assignment]:
    for statement in block:
        if isinstance(statement, Loop):
            yield from assignments(statement.body)
        else:
            yield statement


def definitions(block: Block) -> list[Assignment]:
    """Of the tensors that last as long as the block does."""
    return [x for x in block if isinstance(x, Assignment) and x.how is How.DEFINE]


def without(block: Block, is_unwanted: Callable[[Assignment], bool]) -> Block:
    rest = partial(without, is_unwanted=is_unwanted)
    kept = (x for x in block if isinstance(x, Loop) or not is_unwanted(x))
    return tuple(replace(x, body=rest(x.body)) if isinstance(x, Loop) else x for x in kept)
