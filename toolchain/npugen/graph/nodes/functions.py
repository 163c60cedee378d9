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


def _of(module: object, names: str) -> Functions:
    return {name: getattr(module, name) for name in names.split()}


# These leave each element where it is, or only ask about types.
POINTWISE: Functions = {
    **pointwise.through(pointwise.elementwise),
    **_of(pointwise, "cast saturate power if_nan unsupported"),
    **_of(pointwise, "dtype is_float is_unsigned largest number"),
}
# These do the same at every size.
SIZE_BLIND: Functions = {
    **POINTWISE,
    **{name: partial(folds.reduction, name) for name in ("sum", "prod", "argmax", "argmin")},
    **_of(folds, "count matmul einsum prefix"),
    **_of(indexing, "transpose expand_dims move_axis at_least_one"),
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
    **{each.__name__: each for each in (shape, static, vector, arange, from_start, full, gather)},
    **_of(indexing, "squeeze reshape broadcast split concat element strided_slice"),
    **_of(gathers, "take take_along take_tuples put_along put_tuples put_rows positions"),
    **_of(gathers, "pad crop_or_pad tile reverse_sequences interleave"),
    **_of(gathers, "depth_to_space space_to_depth group_channels per_channel"),
    **_of(gathers, "per_axis less_zero_point"),
    **_of(windows, "Window channels_last_window convolve convolve_transposed"),
    **_of(windows, "pool pooled_count pooled_positions unpool columns_to_image"),
    **_of(resampling, "Resampler resize grid_sample affine_grid roi_align convolve_deformed"),
    **_of(attention, "split_heads join_heads share_heads mask_bias visible"),
    **_of(fourier, "dft frames"),
    **_of(folds, "ranking class_loss"),
    "recur": cells.recur,
    "slice": indexing.slice_,
}
