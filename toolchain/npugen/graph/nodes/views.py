"""Symbolic tensors whose elements are those of others, moved. Axes are already counted from 0."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

from npugen.graph.errors import Misapplied, Unsupported
from npugen.graph.nodes import sizes
from npugen.graph.nodes.sizes import Size, Sum
from npugen.graph.nodes.symbolic import (
    Concat,
    Index,
    Opaque,
    Tensor,
    View,
    broadcast_index,
    broadcast_shapes,
)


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
