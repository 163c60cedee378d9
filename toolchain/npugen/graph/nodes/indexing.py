"""The tables' functions that move elements, on arrays and on symbolic tensors alike."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from npugen.graph.errors import Misapplied, Unsupported
from npugen.graph.nodes import sizes, symbolic, views
from npugen.graph.nodes.sizes import Size, Sum
from npugen.graph.nodes.symbolic import Tensor

# Exporters write "to the end" as a bound at least this large.
FAR = 2**31 - 1


def has_sizes(value: Any) -> bool:
    return isinstance(value, Sum) or getattr(value, "dtype", None) == np.dtype(object)


def concrete(value: Any) -> Any:
    return np.asarray(value, object).astype(np.int64) if has_sizes(value) else value


def listed_sizes(values: Any) -> list[Size]:
    if isinstance(values, Tensor):
        raise Unsupported("its axes, bounds or shape are computed at run time")
    return [sizes.resolve(value) for value in np.asarray(values, object).flat]


def checked_axes(axes: Any, rank: int) -> tuple[int, ...]:
    listed = range(rank) if axes is None else [int(axis) for axis in listed_sizes(axes)]
    if not all(-rank <= axis < rank for axis in listed):
        raise Misapplied(f"a tensor of rank {rank} has no axes {list(listed)}")
    return tuple(axis % rank for axis in listed)


def at_least_one(count: Any) -> Any:
    """A count of elements, as the divisor of a mean that is 0 where there are none."""
    if isinstance(count, Tensor):
        return symbolic.elementwise("max", count, 1)
    return count if sizes.static_value(count) else sizes.maximum(sizes.resolve(count), 1)


def transpose(x: Any, perm: Any = None) -> Any:
    order = checked_axes(perm, x.ndim)[:: -1 if perm is None else 1]
    if sorted(order) != list(range(x.ndim)):
        raise Misapplied(f"{list(order)} is no order of {x.ndim} axes")
    return (views if isinstance(x, Tensor) else np).transpose(x, order)


def expand_dims(x: Any, axes: Any) -> Any:
    added = checked_axes(axes, x.ndim + len(listed_sizes(axes)))
    return (views if isinstance(x, Tensor) else np).expand_dims(x, added)


def move_axis(x: Any, axis: int, to: int) -> Any:
    order = [k for k in range(x.ndim) if k != axis % x.ndim]
    order.insert(to % x.ndim, axis % x.ndim)
    return transpose(x, order)


def squeeze(x: Any, axes: Any = None) -> Any:
    if axes is None:
        axes = [axis for axis, size in enumerate(x.shape) if int(size) == 1]
    return (views if isinstance(x, Tensor) else np).squeeze(x, checked_axes(axes, x.ndim))


def reshape(x: Any, to: Any, zero_copies: Any = False) -> Any:
    new = [x.shape[k] if zero_copies and n == 0 else n for k, n in enumerate(listed_sizes(to))]
    return views.reshape(x, new) if isinstance(x, Tensor) else x.reshape([*map(int, new)])


def broadcast(x: Any, to: Any) -> Any:
    new = listed_sizes(to)
    if isinstance(x, Tensor) or any(isinstance(size, Sum) for size in new):
        return views.broadcast(symbolic.as_tensor(x), new)
    return np.broadcast_to(x, np.broadcast_shapes(np.shape(x), tuple(map(int, new))))


def window_of(x: Any, axis: int, start: Size, length: Size, step: int = 1) -> Any:
    if isinstance(x, Tensor):
        return views.window(x, axis, start, length, step)
    return np.take(x, int(start) + step * np.arange(int(length)), axis)


def slice_(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    """ONNX's slices. Unlike Python's, a backward one from before the axis has one element."""
    starts, ends = listed_sizes(starts), listed_sizes(ends)
    axes = checked_axes(range(len(starts)) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else [int(step) for step in listed_sizes(steps)]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and isinstance(end, int) and end >= FAR:
            raise Unsupported("ONNX and ONNX Runtime differ on a backward slice with this end")
        x = _slice_axis(x, axis, start, end, step, least_start=0)
    return x


def _slice_axis(x: Any, axis: int, start: Size, end: Size, step: int, least_start: int) -> Any:
    size = x.shape[axis]
    is_to_end = sizes.is_same(end, size) or (isinstance(end, int) and end >= FAR)
    if (start, step) == (0, 1) and is_to_end:
        return x
    size, start, end = (int(n) if sizes.is_static(n) else n for n in (size, start, end))
    # A bound needs no clamp on the side where it only leaves the slice empty.
    if step > 0:
        first, stop = _position(start, size, least=0), _position(end, size, most=size)
        span = stop - first
    else:
        first = _position(start, size, least_start, most=size - 1)
        if isinstance(start, int) and start < 0:
            first = size - 1 if start == -1 else sizes.minimum(first, size - 1)
        span = first - _position(end, size, least=-1)
    length = sizes.ceil_divide(sizes.maximum(span, 0), abs(step))
    return window_of(x, axis, first, length, step)


def _position(bound: Size, size: Size, least: int | None = None, most: Size | None = None) -> Size:
    """A bound counted from the start. A negative one is kept to `least`, and another to `most`."""
    low, high = sizes.bounds(bound)
    if low >= FAR or high <= -FAR:
        return (size if most is None else most) if low > 0 else (-1 if least is None else least)
    if low >= 0:
        return bound if most is None else sizes.minimum(most, bound)
    if high < 0:
        return size + bound if least is None else sizes.maximum(size + bound, least)
    raise Unsupported("the sign of one of its bounds is only known at run time")


def split(x: Any, axis: Any, lengths: Any, parts: int, is_even: Any = False) -> list[Any]:
    """Pieces of the given lengths, where -1 is the rest, or `parts` pieces as even as can be."""
    (axis,) = checked_axes(axis, x.ndim)
    if lengths is None:
        size = int(x.shape[axis]) if sizes.is_static(x.shape[axis]) else x.shape[axis]
        most = sizes.floor_divide(size + (0 if is_even else parts - 1), parts)
        left = [sizes.maximum(size - k * most, 0) for k in range(parts)]
        lengths = [most] * parts if is_even else [most, *(sizes.minimum(n, most) for n in left[1:])]
    lengths = listed_sizes(lengths)
    if -1 in lengths:
        lengths[lengths.index(-1)] = x.shape[axis] - sum(lengths) - 1
    sizes.equate(sum(lengths), x.shape[axis])
    starts = accumulate(lengths, initial=0)
    return [window_of(x, axis, start, n) for start, n in zip(starts, lengths, strict=False)]


def concat(parts: Sequence[Any], axis: Any) -> Any:
    (axis,) = checked_axes(axis, parts[0].ndim)
    if any(isinstance(part, Tensor) for part in parts):
        return views.concat([symbolic.as_tensor(part) for part in parts], axis)
    return np.concatenate(parts, axis)


def element(x: Any, position: int, axis: int) -> Any:
    """Without that axis. A negative position counts from the end."""
    if isinstance(x, Tensor) and sizes.is_static(x.shape[axis]):
        # With its size written out, a record such as a box is loaded whole.
        int(x.shape[axis])
    least = max(position + 1, -position)
    sizes.require((sizes.minimum(x.shape[axis], least), least))
    return squeeze(window_of(x, axis, position + (x.shape[axis] if position < 0 else 0), 1), axis)


def strided_slice(x: Any, begin: Any, end: Any, strides: Any, masks: Sequence[int]) -> Any:
    """TensorFlow's subscripts. The masks are begin, end, ellipsis, new axis and shrink."""
    items = list(
        zip(listed_sizes(begin), listed_sizes(end), map(int, listed_sizes(strides)), strict=True)
    )
    flags = [[mask >> k & 1 for mask in masks] for k in range(len(items))]
    covered = x.ndim - sum(not (ellipsis or new) for _, _, ellipsis, new, _ in flags)
    axis = 0
    for (start, stop, step), flag in zip(items, flags, strict=True):
        open_start, open_stop, ellipsis, new, shrink = flag
        if ellipsis:
            axis += covered
        elif shrink and not new:
            x = element(x, int(start), axis)
        else:
            start = (0 if step > 0 else FAR) if open_start else start
            stop = (FAR if step > 0 else -FAR) if open_stop else stop
            x = expand_dims(x, axis) if new else _slice_axis(x, axis, start, stop, step, -1)
            axis += 1
    return x
