"""Tensors that record how each element is computed. Axes are already counted from 0."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from npugen.graph.errors import Misapplied, Unsupported
from npugen.graph.nodes import sizes
from npugen.graph.nodes.sizes import Size, Sum
from npugen.runtime.dtypes import DType

Index = tuple[Size, ...]
_TESTS = {"lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not", "isnan"}


@dataclass(eq=False)
class Tensor:
    """A number that takes the type of what it meets has no `dtype`.

    `depends_on` has the sizes that decide its elements, such as that of an axis which it reduces.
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
class Take(Tensor):
    """The first operand, at the positions along `axis` that the second holds."""

    axis: int


@dataclass(eq=False, kw_only=True)
class Opaque(Tensor):
    """A tensor whose shape is known, but not its elements."""

    reason: str


@dataclass(eq=False, kw_only=True)
class Stretched(sizes.Symbol):
    """A subscript of an axis that a call may broadcast: `at`, or 0 where its `size` is 1."""

    at: Size
    size: Size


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


def _view(
    x: Tensor, shape: Sequence[Size], locate: Callable[[Index], Index], *depends_on: Size
) -> Tensor:
    return View(shape, x.dtype, [x], locate=locate, depends_on=depends_on)


def transpose(x: Tensor, perm: Sequence[int]) -> Tensor:
    back = [perm.index(k) for k in range(x.ndim)]
    return _view(x, [x.shape[k] for k in perm], lambda index: tuple(index[k] for k in back))


def broadcast(x: Tensor, shape: Sequence[Size]) -> Tensor:
    whole = broadcast_shapes(x.shape, shape)
    return _view(x, whole, lambda index: broadcast_index(index, whole, x))


def expand_dims(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    old = iter(x.shape)
    shape = [1 if k in axes else next(old) for k in range(x.ndim + len(axes))]
    return _view(x, shape, lambda index: tuple(i for k, i in enumerate(index) if k not in axes))


def squeeze(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    for axis in axes:
        sizes.equate(x.shape[axis], 1)

    def locate(index: Index) -> Index:
        rest = iter(index)
        return tuple(0 if k in axes else next(rest) for k in range(x.ndim))

    shape = [size for k, size in enumerate(x.shape) if k not in axes]
    return _view(x, shape, locate, *(x.shape[axis] for axis in axes))


def window(x: Tensor, axis: int, start: Size, count: Size, step: int) -> Tensor:
    def locate(index: Index) -> Index:
        return (*index[:axis], index[axis] * step + start, *index[axis + 1 :])

    shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
    return _view(x, shape, locate, x.shape[axis], start, count)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    lengths = [part.shape[axis] for part in parts]
    columns = list(zip(*(part.shape for part in parts), strict=True))
    shape = [sum(col) if k == axis else _common_size(col, lengths) for k, col in enumerate(columns)]
    dtype = next((x.dtype for x in parts if x.dtype), None)
    unequal = [
        size for column in columns if len({*map(sizes.resolve, column)}) > 1 for size in column
    ]
    return Concat(shape, dtype, parts, axis=axis, depends_on=[*lengths, *unequal])


def _common_size(column: Sequence[Size], lengths: Sequence[Size]) -> Size:
    """ONNX Runtime lets an empty part, such as a cache at the first step, have any other sizes."""
    pairs = list(zip(column, lengths, strict=True))
    filled = [size for size, length in pairs if sizes.static_value(length)]
    settled = [*filled, *filter(sizes.is_static, column)]
    common = column[-1]
    if settled:
        common = reduce(sizes.equate, settled)
    else:
        for size, length in reversed(pairs[:-1]):
            common = sizes.unless_empty(length, size, common)
    for size, length in pairs:
        sizes.require((size, common), (length, 0))
    return common


def take(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    shape = [*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]]
    return Take(shape, x.dtype, [x, positions], axis=axis, depends_on=[x.shape[axis]])


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    try:
        return _regroup(x, list(shape))
    except Misapplied:
        raise
    except Unsupported as error:
        known = [sizes.variable() if size == -1 else size for size in shape]
        return Opaque(known, x.dtype, [x], reason=str(error))


def _regroup(x: Tensor, new: list[Size]) -> Tensor:
    """Axes that stay are matched from both ends. Those between are flattened and cut anew."""
    old = list(x.shape)
    old_axes = [k for k, size in enumerate(old) if size != 1]
    new_axes = [k for k, size in enumerate(new) if size != 1]
    kept = {}
    for end in (0, -1):
        while old_axes and new_axes and sizes.is_same(old[old_axes[end]], new[new_axes[end]]):
            kept[old_axes.pop(end)] = new_axes.pop(end)
    total = math.prod(old[k] for k in old_axes)
    if -1 in new:
        rest = math.prod(new[k] for k in new_axes if new[k] != -1)
        new[new.index(-1)] = _divide(total, int(rest))
    new_total = math.prod(new[k] for k in new_axes)
    dynamic = [old[k] for k in kept if not sizes.is_static(old[k])]
    if dynamic and not sizes.is_static(total - new_total):
        # A tensor with no elements can be reshaped whatever its other sizes are.
        sizes.require((total, new_total), *((size, 0) for size in dynamic))
    else:
        sizes.equate(total, new_total)
    inner_old = [int(old[k]) for k in old_axes[1:]]
    inner_new = [int(new[k]) for k in new_axes[1:]]

    def locate(index: Index) -> Index:
        found = {k: index[to] for k, to in kept.items()}
        flat = sum(index[k] * math.prod(inner_new[n:]) for n, k in enumerate(new_axes))
        for n, k in enumerate(old_axes):
            found[k] = _digit(flat, math.prod(inner_old[n:]), inner_old[n - 1] if n else None)
        return tuple(found.get(k, 0) for k in range(x.ndim))

    return _view(x, new, locate, total, new_total)


def _divide(size: Size, divisor: int) -> Size:
    size = sizes.resolve(size)
    if isinstance(size, Sum) and not any(k % divisor for _, k in (*size.terms, (0, size.offset))):
        return sizes.floor_divide(size, divisor)
    return int(size) // divisor


def _digit(flat: Size, stride: int, base: int | None) -> Size:
    flat = sizes.resolve(flat)
    if isinstance(flat, int):
        return flat // stride if base is None else flat // stride % base
    steps = (f" // {stride}" if stride > 1 else "") + (f" % {base}" if base else "")
    return sizes.variable(f"(({flat}){steps})") if steps else flat
