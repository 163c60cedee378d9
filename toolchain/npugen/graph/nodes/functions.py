"""The functions that the tables' formulas call, on arrays and on symbolic tensors alike."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from npugen.graph.errors import Unsupported
from npugen.graph.nodes import (
    attention,
    cells,
    folds,
    fourier,
    gathers,
    indexing,
    pointwise,
    resampling,
    windows,
)
from npugen.graph.nodes.indexing import concrete, transpose
from npugen.graph.nodes.positions import from_start, full, gather
from npugen.graph.nodes.sizes import Size, Sum
from npugen.graph.nodes.symbolic import Tensor

Functions = dict[str, Callable[..., Any]]


def shape(x: Any) -> list[Size]:
    return list(x.shape)


def static(size: Any) -> int:
    """The value of a size or of a static input, which a lifted formula then relies on."""
    return int(size if isinstance(size, Sum) else np.ravel(size)[0])


def vector(values: Any) -> Any:
    """Sizes as a tensor. It holds objects where some are symbolic."""
    array = np.asarray(values, object)
    return array if any(isinstance(each, Sum) for each in array.flat) else array.astype(np.int64)


def arange(start: Any, stop: Any, step: Any) -> Any:
    if any(isinstance(value, Tensor) for value in (start, stop, step)):
        raise Unsupported("its bounds are computed at run time")
    return np.arange(*(concrete(value) for value in (start, stop, step)), dtype=start.dtype)


def _named(*functions: Callable[..., Any]) -> Functions:
    return {function.__name__: function for function in functions}


# These leave each element where it is, or only ask about types.
POINTWISE: Functions = {
    **pointwise.through(pointwise.elementwise),
    **_named(
        pointwise.cast, pointwise.saturate, pointwise.power, pointwise.if_nan, pointwise.unsupported
    ),
    **_named(
        pointwise.dtype,
        pointwise.is_float,
        pointwise.is_unsigned,
        pointwise.largest,
        pointwise.number,
    ),
}
# These do the same at every size.
SIZE_BLIND: Functions = {
    **POINTWISE,
    **{name: partial(folds.reduction, name) for name in ("sum", "prod", "argmax", "argmin")},
    **_named(folds.count, folds.matmul, folds.einsum, folds.prefix),
    **_named(indexing.transpose, indexing.expand_dims, indexing.move_axis, indexing.at_least_one),
    "amax": partial(folds.reduction, "max"),
    "amin": partial(folds.reduction, "min"),
    "logsumexp": partial(folds.reduction, "logsumexp"),
    "flip_matrices": lambda x: transpose(x, [*range(x.ndim - 2), -1, -2]),
    "len": len,
    "rank": lambda x: x.ndim,
    "range": lambda *bounds: list(range(*map(int, bounds))),
}
FUNCTIONS: Functions = {
    **SIZE_BLIND,
    **_named(shape, static, vector, arange, from_start, full, gather),
    **_named(
        indexing.squeeze,
        indexing.reshape,
        indexing.broadcast,
        indexing.split,
        indexing.concat,
        indexing.element,
        indexing.strided_slice,
    ),
    **_named(
        gathers.take,
        gathers.take_along,
        gathers.take_tuples,
        gathers.put_along,
        gathers.put_tuples,
        gathers.put_rows,
        gathers.positions,
    ),
    **_named(
        gathers.pad,
        gathers.crop_or_pad,
        gathers.tile,
        gathers.reverse_sequences,
        gathers.interleave,
    ),
    **_named(
        gathers.depth_to_space, gathers.space_to_depth, gathers.group_channels, gathers.per_channel
    ),
    **_named(gathers.per_axis, gathers.less_zero_point),
    **_named(
        windows.Window, windows.channels_last_window, windows.convolve, windows.convolve_transposed
    ),
    **_named(
        windows.pool,
        windows.pooled_count,
        windows.pooled_positions,
        windows.unpool,
        windows.columns_to_image,
    ),
    **_named(
        resampling.Resampler,
        resampling.resize,
        resampling.grid_sample,
        resampling.affine_grid,
        resampling.roi_align,
        resampling.convolve_deformed,
    ),
    **_named(
        attention.split_heads,
        attention.join_heads,
        attention.share_heads,
        attention.mask_bias,
        attention.visible,
    ),
    **_named(fourier.dft, fourier.frames),
    **_named(folds.ranking, folds.class_loss),
    "recur": cells.recur,
    "slice": indexing.slice_,
}
