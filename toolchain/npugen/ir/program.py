"""One column of an operator, as typed stages."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from npugen.ir.expr import BATCH_SIZE, Axis, Call, Component, Expr, Var, walk
from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format, StoredAxis
from npugen.spec.diagnostics import Span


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
    """

    name: str
    role: Role
    dtype: DType
    shape: tuple[Expr, ...]
    format: Format = Format.ND
    broadcast: bool = False

    @property
    def is_batched(self) -> bool:
        return self.shape[:1] == (BATCH_SIZE,)

    @property
    def stored_axes(self) -> tuple[StoredAxis, ...]:
        return self.format.stored_axes(len(self.shape), self.dtype)


def is_callers_own(size: Expr) -> bool:
    """Whether a kernel must take the size from its caller, as it might not find the same."""
    return any(
        isinstance(node, Component)
        or (isinstance(node, Call) and node.op == "pow" and node.dtype.is_float)
        for node in walk([size])
    )


@dataclass(frozen=True)
class Result:
    """Each subscript is an index of the stage or a literal. `value` has the tensor's type."""

    tensor: str
    subscripts: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True)
class Stage:
    """One assignment. Its axes start at 0, and each result uses each of them once."""

    axes: tuple[Axis, ...]
    results: tuple[Result, ...]
    span: Span | None = field(default=None, compare=False)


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
    the directives for every variant, and `variants` those that are written out.
    """

    name: str
    tensors: Mapping[str, Tensor]
    symbols: tuple[Var, ...]
    attrs: tuple[Var | str, ...]
    requires: tuple[Requirement, ...]
    stages: tuple[Stage, ...]
    schedule: tuple[Directive, ...] = ()
    variants: tuple[Schedule, ...] = ()

    def with_role(self, role: Role) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.tensors.values() if tensor.role is role)

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return self.with_role(Role.INPUT) + self.with_role(Role.OUTPUT)
