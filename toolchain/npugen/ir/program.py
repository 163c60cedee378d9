"""One column of an operator, as typed stages."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import groupby
from typing import Any, TypeVar

from npugen.ir.expr import BATCH_SIZE, TRUE, Axis, Call, Component, Expr, Read, Turn, Var, walk
from npugen.ir.memo import memoized
from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format, StoredAxis
from npugen.spec.diagnostics import Span

_AnyAxis = TypeVar("_AnyAxis", bound=Axis)


class Role(Enum):
    INPUT = auto()
    OUTPUT = auto()
    LOCAL = auto()
    LIST_ATTR = auto()


@dataclass(frozen=True)
class Tensor:
    """`shape` is logical, and starts with `BATCH_SIZE` where the spec has `...`.

    `format` says how the kernel addresses the tensor, so it is `ND` for any that is stored as
    listed and in an operator that is insensitive to format. A local's `dtype` is wide.

    A `broadcast` input has its full shape here, and a stride of 0 wherever the call stretches it.
    A `mutable` tensor is made by a recurrence, by updates or by the turns of a loop. An
    `optional` one is an output that a call may leave out. `axis` names the attribute that says
    where the caller has the last axis.
    """

    name: str
    role: Role
    dtype: DType
    shape: tuple[Expr, ...]
    format: Format = Format.ND
    broadcast: bool = False
    mutable: bool = False
    optional: bool = False
    axis: str | None = None

    @property
    def is_batched(self) -> bool:
        return self.shape[:1] == (BATCH_SIZE,)

    @property
    def stored_axes(self) -> tuple[StoredAxis, ...]:
        return self.format.stored_axes(len(self.shape), self.dtype)


def own_name(tensor: str) -> str:
    """As the formula has it, without what the compiler put in front to tell it from another."""
    return tensor.rpartition(".")[2]


def is_callers_own(size: Expr) -> bool:
    """Whether a kernel must take the size from its caller, as it might not find the same."""
    return any(
        isinstance(node, Component)
        or (isinstance(node, Call) and node.op == "pow" and node.dtype.is_float)
        for node in walk([size])
    )


@dataclass(frozen=True)
class Result:
    """Outside an update, each subscript is an index or a literal. `value` has the tensor's type."""

    tensor: str
    subscripts: tuple[Expr, ...]
    value: Expr

    @property
    def element(self) -> Read:
        return Read(self.value.dtype, self.tensor, self.subscripts)


@dataclass(frozen=True)
class Stage:
    """One assignment. Its axes start at 0, and each result uses each of them once.

    It runs once in each of `turns`, and only for the elements where `when` holds. Neighbouring
    stages that start with the same turns share those loops. A recurrence has turns of its own.
    """

    axes: tuple[Axis, ...]
    results: tuple[Result, ...]
    span: Span | None = field(default=None, compare=False)
    turns: tuple[Turn, ...] = ()
    when: Expr = TRUE

    @property
    def exprs(self) -> tuple[Expr, ...]:
        limits = (limit for x in (*self.turns, *self.axes) for limit in (x.start, x.stop))
        subscripts = (at for result in self.results for at in result.subscripts)
        return *limits, self.when, *subscripts, *(result.value for result in self.results)


@dataclass(frozen=True)
class Update(Stage):
    """Assigns at any subscripts, in the order of its axes.

    A read of an element that it assigns, with the same subscripts, sees the updates so far. Any
    other read sees the tensor as it was before.
    """


def written(stage: Stage) -> tuple[str, ...]:
    return tuple(dict.fromkeys(result.tensor for result in stage.results))


def stage_nodes(stage: Stage) -> Iterator[Expr]:
    return walk(stage.exprs)


def reads(stage: Stage) -> list[Read]:
    return [node for node in stage_nodes(stage) if isinstance(node, Read)]


@memoized
def tensors_read(stage: Stage) -> frozenset[str]:
    return frozenset(read.tensor for read in reads(stage))


def tensors_in(*exprs: Expr) -> set[str]:
    return {node.tensor for node in walk(exprs) if isinstance(node, Read)}


def map_stage(stage: Stage, rewrite: Callable[[Expr], Expr]) -> Stage:
    def moved(axes: tuple[_AnyAxis, ...]) -> tuple[_AnyAxis, ...]:
        return tuple(replace(x, start=rewrite(x.start), stop=rewrite(x.stop)) for x in axes)

    results = tuple(
        Result(result.tensor, tuple(map(rewrite, result.subscripts)), rewrite(result.value))
        for result in stage.results
    )
    turns, when = moved(stage.turns), rewrite(stage.when)
    return replace(stage, axes=moved(stage.axes), results=results, turns=turns, when=when)


def shared_turns(first: Stage, second: Stage) -> tuple[Turn, ...]:
    return tuple(a for a, b in zip(first.turns, second.turns, strict=False) if a.var is b.var)


def in_loops(stages: Iterable[Stage], depth: int) -> Iterator[tuple[Turn | None, list[Stage]]]:
    """Stages that share `depth` turns, as runs: those of each loop inside, and those in none."""
    for _, run in groupby(stages, lambda x: [turn.var for turn in x.turns[depth : depth + 1]]):
        group = list(run)
        yield next(iter(group[0].turns[depth:]), None), group


@dataclass(frozen=True)
class Requirement:
    """A condition that the caller checks before the kernel runs, and the kernel relies on."""

    condition: Expr
    message: str


@dataclass(frozen=True)
class Directive:
    """`tensor.name(*args)` on a stage, or else `name(*args, **options)` on a variant's loops.

    Lowering checks what it means.
    """

    tensor: str
    name: str
    args: tuple[str | int, ...]
    span: Span | None = field(default=None, compare=False)
    options: tuple[tuple[str, str | int], ...] = ()

    def __str__(self) -> str:
        listed = [*map(str, self.args), *(f"{name}={value}" for name, value in self.options)]
        return f"{self.tensor}{'.' * bool(self.tensor)}{self.name}({', '.join(listed)})"


@dataclass(frozen=True)
class Schedule:
    """All the directives of one variant of a kernel.

    It may be meant for one `target`, for one `column`, or for the `formula` with that digest.
    """

    variant: str
    directives: tuple[Directive, ...]
    target: str | None = None
    column: int | None = None
    formula: str | None = None
    span: Span | None = field(default=None, compare=False)

    def __str__(self) -> str:
        where = {"target": self.target, "column": self.column, "formula": self.formula}
        head = [self.variant, *(f"{key}={json.dumps(x)}" for key, x in where.items() if x)]
        lines = [f"    {directive}" for directive in self.directives] or ["    pass"]
        return "\n".join([f"with variant({', '.join(head)}):", *lines])


@dataclass(frozen=True)
class Program:
    """Inputs and outputs, `symbols` and `attrs` are each in the order of the kernel's arguments.

    A scalar attribute is its variable. A list is a tensor of rank 1, and stands in `attrs` by
    name; where the spec leaves its length open, that is one of the `symbols`. `schedule` has
    the directives for every variant, and `variants` those that are written out. A string attribute
    is its position among its `words`, or -1.
    """

    name: str
    tensors: Mapping[str, Tensor]
    symbols: tuple[Var, ...]
    attrs: tuple[Var | str, ...]
    requires: tuple[Requirement, ...]
    stages: tuple[Stage, ...]
    schedule: tuple[Directive, ...] = ()
    variants: tuple[Schedule, ...] = ()
    words: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def nodes(self) -> Iterator[Expr]:
        return walk(expr for stage in self.stages for expr in stage.exprs)

    def code_of(self, attr: str, value: Any) -> Any:
        """An attribute's value as the formula has it."""
        if (words := self.words.get(attr)) is None:
            return value
        return words.index(value) if value in words else -1

    def with_role(self, role: Role) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.tensors.values() if tensor.role is role)

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return self.with_role(Role.INPUT) + self.with_role(Role.OUTPUT)
