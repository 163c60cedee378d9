"""Typed expressions.

    Expr = Const | Var | Read | Cast | Call | Component | Ranked

Nodes are interned: equal ones are one object, so `is` compares them and a value that is used
twice is a shared node. Every `dtype` is a wide type, and every conversion is an explicit `Cast`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeVar, dataclass_transform
from weakref import WeakValueDictionary

from npugen.runtime.dtypes import DType

_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


@dataclass_transform(frozen_default=True, eq_default=False)
class _Interning(type):
    def __init__(cls, *args: Any) -> None:
        super().__init__(*args)
        dataclass(frozen=True, eq=False)(cls)  # type: ignore[arg-type]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        node = super().__call__(*args, **kwargs)
        # 0.0 equals -0.0 and NaN equals nothing, so floats are told apart by their text.
        key = (cls, *(repr(v) if isinstance(v, float) else v for v in vars(node).values()))
        return _interned.setdefault(key, node)


class Node(metaclass=_Interning):
    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    def __reduce__(self) -> tuple[Any, ...]:
        names: tuple[str, ...] = self.__match_args__
        return type(self), tuple(getattr(self, name) for name in names)


class Expr(Node):
    dtype: DType

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return self

    @cached_property
    def depth(self) -> int:
        return 1 + max((operand.depth for operand in self.operands), default=0)

    @cached_property
    def free(self) -> frozenset[Var]:
        """The variables that the value depends on."""
        return free_in(self.operands)


class Const(Expr):
    value: int | float


class Kind(Enum):
    INDEX = auto()
    SIZE = auto()
    ATTR = auto()
    VALUE = auto()
    # These appear only in lowering.
    SMALL = auto()  # an integer that is fixed for the call and too small to overflow a subscript
    POINTER = auto()
    VECTOR = auto()


class Var(Expr):
    """`serial` tells apart the variables that lowering makes from one name."""

    name: str
    kind: Kind = Kind.VALUE
    serial: int = 0

    @cached_property
    def free(self) -> frozenset[Var]:
        return frozenset({self})

    @property
    def is_data(self) -> bool:
        """Whether a kernel's tensors decide it, and not its sizes and counters alone."""
        return self.kind in (Kind.POINTER, Kind.VALUE)

    @property
    def is_outer_batch(self) -> bool:
        """Whether it counts through the outer axes of `...`, which have no stride."""
        return self.name == OUTER_INDEX.name


class Presence(Var):
    """Whether the call has the argument `tensor`, or with `in_place`, as an input too."""

    tensor: str = ""
    in_place: bool = False


def presence(tensor: str, *, in_place: bool = False) -> Presence:
    name = f"{tensor}_{'in_place' if in_place else 'given'}"
    return Presence(DType.BOOL, name, Kind.ATTR, tensor=tensor, in_place=in_place)


class Read(Expr):
    """One element, widened."""

    tensor: str
    subscripts: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.subscripts

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Read(self.dtype, self.tensor, operands)


class Cast(Expr):
    """`value` converted to `to`, which may be narrow, and held as `to.wide`."""

    to: DType
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Cast(self.dtype, self.to, operands[0])


class Call(Expr):
    """An operation on operands of one type; only the condition of `select` differs.

    `op` names a row of `OPERATIONS`. `select`, `and` and `or` guard the reads of their later
    operands.
    """

    op: str
    args: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Call(self.dtype, self.op, operands)


class Axis(Node):
    """`var` runs from `start` up to, and not including, `stop`."""

    var: Var
    start: Expr
    stop: Expr


class Turn(Axis):
    """An axis that runs in order, for the `reason` that a diagnostic gives."""

    backwards: bool = False
    reason: str = "the turns of a loop run in order"


class Reducer(Node):
    """A reducer at the state types of one call. `combine` is written over `left` and `right`.

    A built-in one is known by its name, and has no `combine`.
    """

    name: str
    identity: tuple[Expr, ...]
    left: tuple[Var, ...] = ()
    right: tuple[Var, ...] = ()
    combine: tuple[Expr, ...] = ()
    associative: bool = True
    commutative: bool = True

    @property
    def sorts(self) -> bool:
        return self.name in SORTS and len(self.identity) == 0


class Reduction(Node):
    """The fold of `values`, which have the state's types, wherever `when` holds."""

    reducer: Reducer
    axes: tuple[Axis, ...]
    when: Expr
    values: tuple[Expr, ...]


class Component(Expr):
    """One component of a reduction's final state."""

    reduction: Reduction
    position: int

    @property
    def operands(self) -> tuple[Expr, ...]:
        limits = (limit for axis in self.reduction.axes for limit in (axis.start, axis.stop))
        return (*limits, self.reduction.when, *self.reduction.values)

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        old, rest = self.reduction, iter(operands)
        axes = tuple(Axis(axis.var, next(rest), next(rest)) for axis in old.axes)
        reduction = Reduction(old.reducer, axes, next(rest), tuple(rest))
        return Component(self.dtype, reduction, self.position)

    @cached_property
    def free(self) -> frozenset[Var]:
        return free_in(self.operands) - {axis.var for axis in self.reduction.axes}


# A reduction by one of these puts its tuples in the order of their last members.
ASCENDING, DESCENDING = SORTS = "sorted", "sorted_descending"


class Ranked(Expr):
    """The member of `order` that has `rank`. Only here does a sort's component have a value."""

    order: Component
    rank: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.order, self.rank

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        order, rank = operands
        assert isinstance(order, Component)
        return Ranked(self.dtype, order, rank)


TRUE, FALSE = Const(DType.BOOL, True), Const(DType.BOOL, False)

# All the axes that `...` stands for, seen as one.
BATCH_INDEX = Var(DType.INT64, "...", Kind.INDEX)
BATCH_SIZE = Var(DType.INT64, "...", Kind.SIZE)
# In a kernel they are two. The last has a stride and can be vectorised, and these are the others.
OUTER_INDEX = Var(DType.INT64, "...outer", Kind.INDEX)
OUTER_SIZE = Var(DType.INT64, "...outer", Kind.SIZE)


def integer(value: int) -> Const:
    return Const(DType.INT64, value)


def free_in(exprs: Iterable[Expr]) -> frozenset[Var]:
    """The variables that any of them depends on."""
    return frozenset().union(*(expr.free for expr in exprs))


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Each distinct node once, after its operands."""
    seen: set[Expr] = set()
    # Each entry is a node and the operands that it still waits for.
    stack: list[tuple[Expr | None, Iterator[Expr]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                if operands := node.operands:
                    stack.append((node, iter(operands)))
                    break
                yield node
        else:
            if (done := stack.pop()[0]) is not None:
                yield done


def rewriter(rule: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """A function that applies `rule` to each node of an expression, operands first."""
    done: dict[Expr, Expr] = {}

    def rewrite(node: Expr) -> Expr:
        if node not in done:
            operands = tuple(map(rewrite, node.operands))
            done[node] = rule(node if operands == node.operands else node.with_operands(operands))
        return done[node]

    return rewrite


_Key = TypeVar("_Key", bound=Expr)


def substitute(expr: Expr, values: Mapping[_Key, Expr]) -> Expr:
    """Replace nodes all at once. The caller sees to it that no reduction captures a variable."""
    done: dict[Expr, Expr] = dict(values.items())

    def visit(node: Expr) -> Expr:
        if node not in done:
            operands = tuple(map(visit, node.operands))
            done[node] = node if operands == node.operands else node.with_operands(operands)
        return done[node]

    return visit(expr)
