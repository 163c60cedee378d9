"""The loop IR.

    Statement = Loop | Fold | Let | Assign | Store | Check | Allocate | Sort   the scheduled nest
              | Multiply | Transfer | Prefetch | Parallel                      added on the way down
              | If | While | Do | Run

A `Load` is safe wherever the loops that it mentions are open: it is in bounds there, or its own
`when` says so. Passes may therefore hoist, share and speculate loads freely.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, Self, TypeVar

from npugen.ir.arith.algebra import ONE, ZERO, add, call, is_call_wide, mul, replace_in, select, sub
from npugen.ir.expr import TRUE, Axis, Expr, Kind, Reducer, Var, free_in, walk
from npugen.ir.program import Role
from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format, StoredAxis

_serials = itertools.count(1)
_AnyVar = TypeVar("_AnyVar", bound=Var)

# The size of a buffer that grows as it is needed. Whoever makes one keeps its accesses in bounds.
UNSIZED = Var(DType.INT64, "any size", Kind.INDEX)


def fresh(name: str, dtype: DType = DType.INT64, kind: Kind = Kind.INDEX) -> Var:
    return Var(dtype, name, kind, next(_serials))


def twin(var: _AnyVar, **changes: Any) -> _AnyVar:
    """A new variable like `var`."""
    return replace(var, serial=next(_serials), **changes)


class Boundary(Var):
    """Where a task's share of a loop begins or ends. A vector is never cut in two."""


class Buffer(Var):
    """A tensor in memory. Unlike in other expressions, `dtype` is the stored type."""

    role: Role = Role.LOCAL
    shape: tuple[Expr, ...] = ()
    format: Format = Format.ND
    stretches: bool = False  # Its last stride may be 0 as well as 1.
    mutable: bool = False  # The order of its stores, and of its loads among them, matters.
    kept: bool = False  # It lies in the caller's store, and so outlasts the call.

    @property
    def stored_axes(self) -> tuple[StoredAxis, ...]:
        return self.format.stored_axes(len(self.shape), self.dtype)


def scratch(name: str, dtype: DType, shape: tuple[Expr, ...]) -> Buffer:
    return twin(Buffer(dtype, name, Kind.POINTER, shape=shape))


class Load(Expr):
    """One element, or 0 where `when` is false. After layout the one subscript is an offset."""

    buffer: Buffer
    subscripts: tuple[Expr, ...]
    when: Expr = TRUE

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.buffer, *self.subscripts, self.when

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        buffer, *subscripts, when = operands
        assert isinstance(buffer, Buffer)
        return Load(self.dtype, buffer, tuple(subscripts), when)


def load(buffer: Buffer, *subscripts: Expr) -> Load:
    return Load(buffer.dtype.wide, buffer, subscripts)


class Monoid(Reducer):
    """A reducer whose identity is neutral, so that empty pieces may be merged.

    `step` folds `items` into the state `left`. `combine` merges two states, if the laws allow.
    With `in_order`, steps must come in sequence order, though lanes may still interleave.
    A 64-bit sum of small integers may add up as many as `int32_terms` in an int32.
    With `distrusts_nan`, a NaN in the final state may only be due to the order of the steps.
    """

    items: tuple[Var, ...] = ()
    step: tuple[Expr, ...] = ()
    in_order: bool = False
    int32_terms: int = 0
    distrusts_nan: bool = False

    def stepped(self, state: Iterable[Expr], items: Iterable[Expr]) -> tuple[Expr, ...]:
        values = dict(zip((*self.left, *self.items), (*state, *items), strict=True))
        return tuple(replace_in(expr, values) for expr in self.step)

    def merged(self, a: Iterable[Expr], b: Iterable[Expr]) -> tuple[Expr, ...]:
        values = dict(zip((*self.left, *self.right), (*a, *b), strict=True))
        return tuple(replace_in(expr, values) for expr in self.combine)

    @property
    def is_float_sum(self) -> bool:
        return self.name == "sum" and self.left[0].dtype.is_float


@dataclass(frozen=True)
class Statement:
    """Traversals find expressions by looking at the fields, and inner statements in `body`."""

    def _fields(self) -> list[tuple[str, Any]]:
        return [(name, getattr(self, name)) for name in self.__dataclass_fields__ if name != "body"]

    @cached_property
    def exprs(self) -> tuple[Expr, ...]:
        """Its own expressions, without those of the statements inside it."""
        values = (v if isinstance(v, tuple) else (v,) for _, v in self._fields())
        return tuple(item for items in values for item in items if isinstance(item, Expr))

    @property
    def children(self) -> Block:
        return getattr(self, "body", ())

    @property
    def targets(self) -> tuple[Var, ...]:
        """The variables and buffers that it sets itself."""
        return ()

    @cached_property
    def descendants(self) -> Block:
        return tuple(x for child in self.children for x in (child, *child.descendants))

    @cached_property
    def changes(self) -> frozenset[Var]:
        return frozenset(self.targets).union(*(child.changes for child in self.children))

    @cached_property
    def mentions(self) -> frozenset[Var]:
        return free_in(self.exprs).union(*(child.mentions for child in self.children))

    @cached_property
    def accesses(self) -> tuple[Load | Store, ...]:
        """Its loads and stores, with those of the statements inside it."""
        loads = (node for node in walk(self.exprs) if isinstance(node, Load))
        own = (self,) if isinstance(self, Store) else ()
        return (*own, *loads, *(access for child in self.children for access in child.accesses))

    def map_exprs(self, rewrite: Callable[[Expr], Expr]) -> Self:
        def visit(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(visit, value))
            return rewrite(value) if isinstance(value, Expr) else value

        changed = {name: new for name, old in self._fields() if (new := visit(old)) != old}
        return replace(self, **changed) if changed else self

    def map_blocks(self, rewrite: Callable[[Block], Block]) -> Self:
        body = rewrite(self.children) if self.children else ()
        # The same object keeps what has been worked out about it.
        is_same = len(body) == len(self.children) and all(map(operator.is_, body, self.children))
        return self if is_same else replace(self, body=body)  # type: ignore[call-arg]


Block = tuple[Statement, ...]


class Order(Enum):
    FREE = auto()  # the iterations are independent
    FOLDED = auto()  # they update states, which lanes may share out between them
    KEPT = auto()


class Mode(Enum):
    SERIAL = auto()
    VECTOR = auto()  # `copies` vectors at a time
    JAM = auto()  # `copies` iterations at a time, which share the loops inside
    UNROLL = auto()  # at most `copies` iterations, each written out
    TENSOR = auto()  # with the loops inside it, by the micro-kernels of a product


@dataclass(frozen=True)
class Loop(Statement):
    """Iterations where `when` is false are skipped. A `pinned` loop stays where it was put.

    A `predicated` vector loop has only the masked body that others keep for their tails.
    A `descending` loop runs from its last iteration to its first, until the pass `reverse`.
    `reason` is the dependence that keeps its order, for a diagnostic.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Block
    order: Order = Order.FREE
    mode: Mode = Mode.SERIAL
    copies: int = 1
    step: int = 1
    when: Expr = TRUE
    parallel: bool = False
    pinned: bool = False
    predicated: bool = False
    descending: bool = False
    reason: str = field(default="", compare=False)

    @property
    def targets(self) -> tuple[Var, ...]:
        return (self.var,)

    @property
    def axis(self) -> Axis:
        return Axis(self.var, self.start, self.stop)

    @property
    def extent(self) -> Expr:
        return sub(self.stop, self.start)

    def end_of_groups(self, size: int) -> Expr:
        """Where the iterations start that make up no whole group of `size`."""
        return sub(self.stop, call("mod", call("max", self.extent, 0), size))

    def span(self, lanes: int) -> int:
        """How many iterations it takes at a time."""
        return self.copies * (lanes if self.mode is Mode.VECTOR else 1)

    @property
    def is_fixed(self) -> bool:
        """Whether it takes the same steps wherever it runs in a call."""
        return all(map(is_call_wide, self.control))

    @property
    def control(self) -> frozenset[Var]:
        """What decides which iterations run."""
        return (self.start.free | self.stop.free | self.when.free) - {self.var}


def only_if(condition: Expr, body: Block) -> Block:
    """A loop of one turn or none, as lanes can skip a turn but cannot branch."""
    if condition is TRUE:
        return body
    holds = fresh("holds", DType.BOOL, Kind.VALUE)
    return Let(holds, condition), Loop(fresh("once"), ZERO, ONE, body, Order.KEPT, when=holds)


@dataclass(frozen=True)
class Fold(Statement):
    """Sets each tuple of states to its monoid's identity, for `body` to update.

    Tuples may share a variable, where it would have the same value in each.
    """

    monoids: tuple[Monoid, ...]
    states: tuple[tuple[Var, ...], ...]
    body: Block

    @property
    def targets(self) -> tuple[Var, ...]:
        return tuple(var for state in self.states for var in state)


@dataclass(frozen=True)
class Let(Statement):
    var: Var
    value: Expr

    @property
    def targets(self) -> tuple[Var, ...]:
        return (self.var,)


@dataclass(frozen=True)
class Assign(Statement):
    """Updates variables that exist already, all at once."""

    vars: tuple[Var, ...]
    values: tuple[Expr, ...]
    when: Expr = TRUE

    @property
    def targets(self) -> tuple[Var, ...]:
        return self.vars


@dataclass(frozen=True)
class Store(Statement):
    """Where `far` holds, it may bypass the caches."""

    buffer: Buffer
    subscripts: tuple[Expr, ...]
    value: Expr
    far: Expr | None = None

    @property
    def targets(self) -> tuple[Var, ...]:
        return (self.buffer,)


@dataclass(frozen=True)
class Check(Statement):
    """Ends the call with an IndexError unless `condition` holds. `{}` in the message is `value`."""

    condition: Expr
    message: str
    value: Expr | None = None


@dataclass(frozen=True)
class Abandon(Check):
    """Unless `condition` holds, the whole call starts again in a variant that is exact."""

    message: str = "a reordered fold gave NaN"


@dataclass(frozen=True)
class Allocate(Statement):
    """Scratch memory of `shape`, which lasts to the end of its block."""

    buffer: Buffer
    shape: tuple[Expr, ...]

    @property
    def targets(self) -> tuple[Var, ...]:
        return (self.buffer,)


@dataclass(frozen=True)
class Sort(Statement):
    """Sets `order[r]`, for the ranks from `low` up to `high`, to where that one of `values` is.

    With no such rank, `order[low]` is 0. `order` also has the room that `room` asks for.
    """

    order: Buffer
    values: Buffer
    count: Expr
    low: Expr
    high: Expr
    reverse: bool

    @property
    def targets(self) -> tuple[Var, ...]:
        return (self.order,)

    @staticmethod
    def room(count: Expr) -> Expr:
        """As sort.h lays it out. No memory is that large where 32 bits cannot count the values."""
        return select(call("lt", count, 1 << 31), add(mul(count, 4), 128), 1 << 60)


@dataclass(frozen=True)
class Multiply(Statement):
    """`c[i, j] = sum(a[i, k] * b[j, k] for k)`, over the `counts` of `i`, `j` and `k`.

    An offset is the sum of two entries. `tables` are those of `i` in `a` and in `c`, of `j` in `b`
    and in `c`, and of `k` in `a` and in `b`.
    """

    a: Buffer
    b: Buffer
    c: Buffer
    tables: tuple[Buffer, ...]
    counts: tuple[Expr, ...]

    @property
    def targets(self) -> tuple[Var, ...]:
        return (self.c,)


@dataclass(frozen=True)
class Transfer(Statement):
    """Copies `count` elements, `step` apart from `offset` in `buffer`, into or out of `tile`."""

    tile: Buffer
    buffer: Buffer
    offset: Expr
    step: Expr
    count: Expr
    outward: bool
    far: Expr | None = None

    @property
    def targets(self) -> tuple[Var, ...]:
        return (self.buffer if self.outward else self.tile,)


@dataclass(frozen=True)
class Prefetch(Statement):
    buffer: Buffer
    offset: Expr


@dataclass(frozen=True)
class Parallel(Statement):
    """Runs `body` for boxes `begins` to `ends`, in multiples of `grains`, that tile `extents`."""

    begins: tuple[Var, ...]
    ends: tuple[Var, ...]
    extents: tuple[Expr, ...]
    grains: tuple[int, ...]
    cycles: Expr
    body: Block


@dataclass(frozen=True)
class If(Statement):
    condition: Expr
    body: Block
    is_rare: bool = False


@dataclass(frozen=True)
class While(Statement):
    condition: Expr
    body: Block


@dataclass(frozen=True)
class Do(Statement):
    """A call for its effect on `buffer`."""

    effect: Expr
    buffer: Var | None = None

    @property
    def targets(self) -> tuple[Var, ...]:
        return () if self.buffer is None else (self.buffer,)


@dataclass(frozen=True)
class Run(Statement):
    """Hands the whole call to `name`. Given its `cycles`, the inputs that repay a copy get one."""

    name: str
    cycles: Expr | None = None
    spared: frozenset[str] = frozenset()  # the inputs that get none in any case
