"""The tables' functions that pick or place elements at computed positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npugen.graph.errors import Unsupported
from npugen.graph.nodes import sizes
from npugen.graph.nodes.indexing import (
    broadcast,
    checked_axes,
    concrete,
    element,
    expand_dims,
    listed_sizes,
)
from npugen.graph.nodes.pointwise import cast, dtype, is_float, where
from npugen.graph.nodes.positions import (
    all_of,
    folded,
    from_start,
    full,
    gather,
    grid,
    guarded,
    scatter,
)
from npugen.graph.nodes.sizes import Size
from npugen.graph.nodes.symbolic import Tensor
from npugen.runtime.dtypes import DType


def _placed(x: Any, first: int, rank: int) -> Any:
    """With its axes from `first` on, among `rank` in all."""
    return expand_dims(x, [*range(first), *range(first + x.ndim, rank)])


def _either(*values: Any) -> Any:
    return next((x for x in values if isinstance(x, Tensor)), None)


def take(x: Any, positions: Any, axis: Any) -> Any:
    """A negative position counts from the end, here and below."""
    (axis,) = checked_axes(axis, x.ndim)
    if _either(x, positions) is None:
        return np.asarray(np.take(x, concrete(positions), axis), x.dtype)
    if not isinstance(positions, Tensor) and np.size(positions) == 1:
        one = element(x, int(listed_sizes(positions)[0]), axis)
        return expand_dims(one, range(axis, axis + np.ndim(positions)))
    end = axis + positions.ndim
    at = grid(_either(x, positions), [*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]])
    picked = from_start(_placed(positions, axis, len(at)), x.shape[axis])
    return gather(x, [*at[:axis], picked, *at[end:]])


def _along(x: Any, positions: Any, axis: Any, may_be_negative: bool = True) -> list[Any]:
    (axis,) = checked_axes(axis, x.ndim)
    at = grid(_either(x, positions), positions.shape)
    at[axis] = from_start(positions, x.shape[axis]) if may_be_negative else positions
    return at


def take_along(x: Any, positions: Any, axis: Any, may_be_negative: bool = True) -> Any:
    return gather(x, _along(x, positions, axis, may_be_negative))


def put_along(x: Any, positions: Any, values: Any, axis: Any, function: str) -> Any:
    for ours, theirs in zip(positions.shape, values.shape, strict=True):
        sizes.equate(ours, theirs)
    return _put(x, _along(x, positions, axis), values, function)


def _tuples(x: Any, tuples: Any, batch: int) -> tuple[list[Any], list[Size]]:
    """The subscripts that the last axis of `tuples` spells, and the shape that they give."""
    count, lead = int(tuples.shape[-1]), tuples.ndim - 1
    shape = [*tuples.shape[:-1], *x.shape[batch + count :]]
    at = grid(_either(x, tuples), shape)
    parts = (_placed(element(tuples, k, lead), 0, len(shape)) for k in range(count))
    picked = [from_start(part, x.shape[batch + k]) for k, part in enumerate(parts)]
    return [*at[:batch], *picked, *at[lead:]], shape


def take_tuples(x: Any, tuples: Any, batch: int = 0) -> Any:
    return gather(x, _tuples(x, tuples, batch)[0])


def put_tuples(x: Any, tuples: Any, values: Any, function: str) -> Any:
    at, shape = _tuples(x, tuples, 0)
    for ours, theirs in zip(shape, values.shape, strict=True):
        sizes.equate(ours, theirs)
    return _put(x, at, values, function)


def _put(x: Any, at: list[Any], values: Any, function: str) -> Any:
    if function == "mean":
        return _put_mean(x, at, values)
    if function not in ("none", "add", "mul", "min", "max"):
        raise Unsupported(f"npugen does not know its reduction '{function}'")
    return scatter(x, at, values, None if function == "none" else function)


def _put_mean(x: Any, at: list[Any], values: Any) -> Any:
    """The old element counts too, and a mean of integers is floored."""
    own = dtype(x)
    if not is_float(x) and own is not DType.UINT64:
        x, values = cast(x, DType.INT64), cast(values, DType.INT64)
    count = scatter(full(x, x.shape, 1), at, full(values, values.shape, 1), "add")
    if is_float(x):
        return scatter(x, at, values, "add") / count
    # Quotients and remainders are summed apart, since the whole sum may overflow.
    shares = gather(count, at)
    quotients = scatter(x // count, at, values // shares, "add")
    remainders = scatter(x % count, at, values % shares, "add")
    return cast(quotients + remainders // count, own)


def put_rows(cache: Any, rows: Any, starts: Any, axis: Any, wraps: bool) -> Any:
    """The rows go along `axis`, from a start for each element of the first axis."""
    (axis,) = checked_axes(axis, cache.ndim)
    at = grid(rows, rows.shape)
    at[axis] = at[axis] + (0 if starts is None else gather(starts, at[:1]))
    at[axis] = at[axis] % cache.shape[axis] if wraps else at[axis]
    return scatter(cache, at, rows)


def pad(x: Any, widths: Any, axes: Any = None, mode: str = "constant", fill: Any = None) -> Any:
    """`widths` has those before each axis, and then those after. A negative one crops."""
    axes, widths = checked_axes(axes, x.ndim), listed_sizes(widths)
    sides = dict(zip(axes, zip(widths[: len(axes)], widths[len(axes) :], strict=True), strict=True))
    shape = [size + sum(sides.get(k, ())) for k, size in enumerate(x.shape)]
    at, inside = grid(x, shape), []
    for axis, (before, after) in sides.items():
        position, at[axis] = at[axis], at[axis] - before
        is_padded = [sizes.bounds(sizes.resolve(width))[1] > 0 for width in (before, after)]
        if mode == "constant":
            inside += [at[axis] >= 0] * is_padded[0] + [at[axis] < x.shape[axis]] * is_padded[1]
        elif any(is_padded):
            # Cropping comes first, so only what is kept is repeated.
            first, last = (max(-int(width), 0) for width in (before, after))
            kept = x.shape[axis] - first - last
            at[axis] = folded(position - max(int(before), 0), kept, mode) + first
    return guarded(all_of(inside), gather(x, at, bool(inside)), 0 if fill is None else fill)


def crop_or_pad(x: Any, shape: Any, axes: Any) -> Any:
    """About the centre, where an odd element is added or cut at the end."""
    axes = checked_axes(axes, x.ndim)
    growth = [int(n) - int(x.shape[k]) for k, n in zip(axes, listed_sizes(shape), strict=True)]
    before = [int(n / 2) for n in growth]
    return pad(x, before + [n - first for n, first in zip(growth, before, strict=True)], axes)


def tile(x: Any, repeats: Any) -> Any:
    pairs = list(zip(x.shape, map(int, listed_sizes(repeats)), strict=True))
    at = grid(x, [size * times for size, times in pairs])
    return gather(x, [i if n == 1 else i % size for i, (size, n) in zip(at, pairs, strict=True)])


def reverse_sequences(x: Any, lengths: Any, batch_axis: int, time_axis: int) -> Any:
    at = grid(x, x.shape)
    length, time = gather(lengths, [at[batch_axis]]), at[time_axis]
    at[time_axis] = where(time < length, length - 1 - time, time)
    return gather(x, at)


def depth_to_space(x: Any, block: int, is_channel_major: bool) -> Any:
    batch, depth, height, width = x.shape
    channels = int(depth) // block**2
    n, c, i, j = grid(x, [batch, channels, height * block, width * block])
    place = i % block * block + j % block
    at = c * block**2 + place if is_channel_major else place * channels + c
    return gather(x, [n, at, i // block, j // block])


def space_to_depth(x: Any, block: int, is_channel_major: bool) -> Any:
    batch, channels, *image = x.shape
    sides = [sizes.floor_divide(size, block) for size in image]
    n, at, i, j = grid(x, [batch, int(channels) * block**2, *sides])
    if is_channel_major:
        c, place = at // block**2, at % block**2
    else:
        c, place = at % int(channels), at // int(channels)
    for size, side in zip(image, sides, strict=True):
        sizes.require((size, side * block))
    return gather(x, [n, c, i * block + place // block, j * block + place % block])


def positions(x: Any, axis: Any, length: Any = None) -> Any:
    """The positions along an axis of `x`, or as many as `length`, to broadcast against it."""
    (axis,) = checked_axes(axis, x.ndim)
    size = x.shape[axis] if length is None else int(np.ravel(length)[0])
    return grid(x, [size if k == axis else 1 for k in range(x.ndim)])[axis]


def per_axis(values: Any, x: Any, axis: Any, block: int = 0) -> Any:
    """The scales or zero points of `x`: one for all, or for each position or block on an axis."""
    if values is None:
        return 0
    if all(size == 1 for size in values.shape):
        return broadcast(element(values, 0, 0) if values.ndim == 1 else values, [])
    (axis,) = checked_axes(axis, x.ndim)
    if not block:
        return _placed(values, axis, x.ndim)
    at = grid(x, x.shape)
    return gather(values, [i // block if k == axis else i for k, i in enumerate(at)])


def less_zero_point(x: Any, zero: Any, axis: Any, block: int = 0) -> Any:
    """In `int32`, which holds the difference."""
    zero = per_axis(zero, x, axis, block)
    is_narrow = dtype(x) is not DType.INT32 and not isinstance(zero, int)
    return cast(x, DType.INT32) - (cast(zero, DType.INT32) if is_narrow else zero)


def interleave(parts: Sequence[Any]) -> Any:
    """The elements of two tensors in turns, along the last axis."""
    first, second = parts
    *lead, last = grid(first, [*first.shape[:-1], first.shape[-1] * 2])
    at = [*lead, last // 2]
    return where(last % 2 < 1, gather(first, at), gather(second, at))


def group_channels(x: Any, groups: int) -> Any:
    """With the second axis cut in two: the group, and the channel in it."""
    width = int(x.shape[1]) // groups
    n, group, c, *image = grid(x, [x.shape[0], groups, width, *x.shape[2:]])
    return gather(x, [n, group * width + c, *image])


def per_channel(values: Any, x: Any) -> Any:
    """Values whose last axis has the channels of `x`, or groups of them, shaped to broadcast."""
    if sizes.static_value(values.shape[-1] - x.shape[1]):
        *lead, c = grid(values, [*values.shape[:-1], int(x.shape[1])])
        values = gather(values, [*lead, c // (int(x.shape[1]) // int(values.shape[-1]))])
    return _placed(values, 2 - values.ndim, x.ndim)
