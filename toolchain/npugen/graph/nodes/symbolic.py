"""Tensors that record how each element is computed. Axes are already counted from 0."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from npugen.graph.nodes import sizes
from npugen.graph.nodes.sizes import Size, Sum
from npugen.runtime.dtypes import DType

Index = tuple[Size, ...]
_TESTS = {"lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not", "isnan", "isinf"}


def _operator(function: str, neutral: int | None = None) -> Callable[[Tensor, Any], Tensor]:
    """Subscripts stay short, as `i * 1 + 0` is `i`."""
    return lambda x, y: x if type(y) is int and y == neutral else elementwise(function, x, y)


def _reflected(function: str, neutral: int | None = None) -> Callable[[Tensor, Any], Tensor]:
    return lambda x, y: x if type(y) is int and y == neutral else elementwise(function, y, x)


@dataclass(eq=False)
class Tensor:
    """A number that takes the type of what it meets has no `dtype`.

    `depends_on` has the sizes that decide its elements, such as that of an axis which it reduces.
    It has an array's arithmetic, so that one function serves both.
    """

    raw_shape: Sequence[Size]
    dtype: DType | None
    operands: Sequence[Tensor] = ()
    depends_on: Sequence[Size] = field(default=(), kw_only=True)

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(sizes.resolve, self.raw_shape))

    @property
    def ndim(self) -> int:
        return len(self.raw_shape)

    __array_ufunc__ = None
    __add__, __radd__ = _operator("add", 0), _reflected("add", 0)
    __sub__, __rsub__ = _operator("sub", 0), _reflected("sub")
    __mul__, __rmul__ = _operator("mul", 1), _reflected("mul", 1)
    __truediv__, __rtruediv__ = _operator("truediv"), _reflected("truediv")
    __floordiv__, __mod__ = _operator("floordiv", 1), _operator("mod")
    __lt__, __le__, __gt__, __ge__ = (_operator(test) for test in ("lt", "le", "gt", "ge"))
    __and__ = _operator("and")


class Input(Tensor):
    pass


@dataclass(eq=False, kw_only=True)
class Number(Tensor):
    """One number, or one size, at every position."""

    value: Any


@dataclass(eq=False, kw_only=True)
class Map(Tensor):
    """An elementwise function of operands that broadcast."""

    function: str


class Guard(Map):
    """A choice, or the filter of a reduction, that keeps reads within their tensors."""


class Iota(Tensor):
    """The positions along one axis."""


@dataclass(eq=False, kw_only=True)
class View(Tensor):
    """The operand's elements, found by `locate`."""

    locate: Callable[[Index], Index]


@dataclass(eq=False, kw_only=True)
class Reduce(Tensor):
    """The reduced axes stay, with size 1."""

    reducer: str
    axes: tuple[int, ...]


@dataclass(eq=False, kw_only=True)
class Concat(Tensor):
    axis: int


@dataclass(eq=False, kw_only=True)
class Prefix(Tensor):
    """Each element reduces those up to it along `axis`, or from it on."""

    reducer: str
    axis: int
    is_exclusive: bool
    is_reversed: bool


@dataclass(eq=False, kw_only=True)
class Ranking(Tensor):
    """Where along `axis` the operand has its least or its largest elements, in that order."""

    axis: int
    is_descending: bool


@dataclass(eq=False, kw_only=True)
class Gather(Tensor):
    """The first operand, at the subscripts that the others hold, which broadcast.

    If it `may_stray` out of range, it has a value only inside a `Guard`.
    """

    may_stray: bool


@dataclass(eq=False, kw_only=True)
class Scatter(Tensor):
    """The first operand, with the second put at the subscripts that the others hold.

    `function` joins the old element and the new one. Without it the new one wins.
    """

    function: str | None


class Turn(Tensor):
    """The index of a `Loop`."""


class State(Tensor):
    """What a `Loop` carries from turn to turn. Its operand is its first value."""


@dataclass(eq=False, kw_only=True)
class Loop(Tensor):
    """The first operand's value in each turn, along a new first axis.

    The others are the states, and then the value that each has in the next turn.
    """

    is_reversed: bool

    @property
    def carried(self) -> list[tuple[Tensor, Tensor]]:
        count = len(self.operands) // 2
        return list(zip(self.operands[1 : 1 + count], self.operands[1 + count :], strict=True))


class Final(Tensor):
    """A state, its second operand, after the loop that is its first."""


@dataclass(eq=False, kw_only=True)
class Opaque(Tensor):
    """A tensor whose shape is known, but not its elements."""

    reason: str


@dataclass(eq=False, kw_only=True)
class Stretched(sizes.Symbol):
    """A subscript of an axis that a call may broadcast: `at`, or 0 where its `size` is 1."""

    at: Size
    size: Size


def walk(roots: Sequence[Tensor], skip: Container[Tensor] = ()) -> Iterator[Tensor]:
    """Each tensor once, after its operands."""
    seen = set[Tensor]()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        tensor, is_ready = stack.pop()
        if is_ready:
            yield tensor
        elif tensor not in seen and tensor not in skip:
            seen.add(tensor)
            stack += [(tensor, True), *((operand, False) for operand in reversed(tensor.operands))]


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value, object if isinstance(value, Sum) else None)
    if array.size == 0 or (not (array == array.flat[0]).all() and array.size > 1):
        return Opaque(array.shape, None, reason="it uses a table of constants")
    first = array.flat[0]
    if isinstance(first, Sum):
        return Number(array.shape, None, value=first, depends_on=[first])
    return Number(array.shape, None, value=first.item() if isinstance(first, np.generic) else first)


def broadcast_shapes(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(reduce(sizes.broadcast, column) for column in zip(*padded, strict=True))


def broadcast_index(index: Index, shape: Sequence[Size], operand: Tensor) -> Index:
    """Where an operand is read for the element at `index` of a result of this shape."""

    def subscript(at: Size, whole: Size, own: Size) -> Size:
        if own == 1 or at == 0:
            return 0
        if sizes.is_same(own, whole):
            return at
        return sizes.size_of(
            Stretched(f"({sizes.resolve(at)} if {own} > 1 else 0)", at=at, size=own)
        )

    first = len(index) - operand.ndim
    return tuple(map(subscript, index[first:], shape[first:], operand.shape))


def elementwise(function: str, *values: Any) -> Tensor:
    operands = [as_tensor(value) for value in values]
    typed = operands[1:] if function == "where" else operands
    dtype = DType.BOOL if function in _TESTS else next((x.dtype for x in typed if x.dtype), None)
    shape = broadcast_shapes(*(x.shape for x in operands))
    return Map(shape, dtype, operands, function=function)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else Map(x.shape, dtype, [x], function=dtype.value)


def reduction(reducer: str, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    shape = [1 if k in axes else size for k, size in enumerate(x.shape)]
    dtype = DType.INT64 if reducer.startswith("arg") else x.dtype
    lengths = [x.shape[axis] for axis in axes]
    return Reduce(shape, dtype, [x], reducer=reducer, axes=axes, depends_on=lengths)
