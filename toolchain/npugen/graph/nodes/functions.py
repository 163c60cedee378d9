"""The functions that the tables' formulas call, on arrays and on symbolic tensors alike."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from npugen.graph.errors import Unsupported
from npugen.graph.nodes import symbolic
from npugen.graph.nodes.indexing import (
    broadcast,
    checked_axes,
    concat,
    concrete,
    expand_dims,
    has_sizes,
    reshape,
    slice_,
    split,
    squeeze,
    strided_slice,
    take,
    transpose,
)
from npugen.graph.nodes.sizes import Size, Sum
from npugen.graph.nodes.symbolic import Tensor
from npugen.runtime.dtypes import DType

_erf = np.frompyfunc(math.erf, 1, 1)

# Each is also a function or an operator of the compute language.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg")
    },
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil", "sqrt", "tanh", "sin", "cos")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "isnan", "where")},
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "min": np.minimum,
    "max": np.maximum,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: np.asarray(_erf(x), np.result_type(x)),
}
_ON_SIZES = {"add", "sub", "mul", "neg"}


def elementwise(function: str, *values: Any) -> Any:
    if any(isinstance(value, Tensor) for value in values):
        return symbolic.elementwise(function, *values)
    if function not in _ON_SIZES:
        values = tuple(map(concrete, values))
    return ELEMENTWISE[function](*values)


def dtype(x: Any) -> DType | None:
    if isinstance(x, Tensor):
        return x.dtype
    return DType.INT64 if has_sizes(x) else DType(np.asarray(x).dtype.name)


def is_float(x: Any) -> bool:
    found = dtype(x)
    return found is None or found.is_float


def cast(x: Any, to: Any) -> Any:
    if not isinstance(to, DType):
        raise Unsupported(f"npugen has no dtype {to}")
    if has_sizes(x):
        return x if to.is_integer else symbolic.cast(symbolic.as_tensor(x), to)
    return symbolic.cast(x, to) if isinstance(x, Tensor) else np.asarray(x).astype(to.numpy)


def shape(x: Any) -> list[Size]:
    return list(x.shape)


def vector(values: Any) -> Any:
    """Sizes as a tensor. It holds objects where some are symbolic."""
    array = np.asarray(values, object)
    return array if any(isinstance(each, Sum) for each in array.flat) else array.astype(np.int64)


def count(x: Any, axes: Any = None) -> Any:
    """How many elements a reduction over `axes` takes."""
    factors = [x.shape[axis] for axis in checked_axes(axes, x.ndim)]
    if len(factors) > 1 and any(isinstance(size, Sum) for size in factors):
        return reduce(partial(symbolic.elementwise, "mul"), factors)
    return math.prod(factors)


def _reduction(reducer: str, x: Any, axes: Any, keep: Any = True) -> Any:
    axes = tuple(sorted(set(checked_axes(axes, x.ndim))))
    result: Any
    if isinstance(x, Tensor):
        result = symbolic.reduction(reducer, x, axes) if axes else x
    elif reducer.startswith("arg"):
        result = getattr(np, reducer)(x, axes[0], keepdims=True)
    else:
        own = dtype(x) or DType.FLOAT64
        limit = {"max": {"initial": own.lowest}, "min": {"initial": own.highest}}.get(reducer, {})
        result = np.asarray(getattr(np, reducer)(x, axes, keepdims=True, **limit), x.dtype)
    return result if keep else squeeze(result, axes)


def matmul(a: Any, b: Any) -> Any:
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        return np.matmul(a, b)
    if b.ndim == 1:
        return _reduction("sum", elementwise("mul", a, b), -1, False)
    rows = expand_dims(b, -3) if a.ndim > 1 else b
    return _reduction("sum", elementwise("mul", expand_dims(a, -1), rows), -2, False)


def arange(start: Any, stop: Any, step: Any) -> Any:
    if any(isinstance(value, Tensor) for value in (start, stop, step)):
        raise Unsupported("its bounds are computed at run time")
    return np.arange(*(concrete(value) for value in (start, stop, step)), dtype=start.dtype)


def unsupported(reason: str) -> Any:
    raise Unsupported(reason)


def _fold(function: str, values: Sequence[Any]) -> Any:
    return reduce(partial(elementwise, function), values)


# These leave each element where it is, or only ask about types.
POINTWISE: dict[str, Callable[..., Any]] = {
    **{name: partial(elementwise, name) for name in ELEMENTWISE},
    **{function.__name__: function for function in (cast, dtype, is_float, unsupported)},
    "fold": _fold,
}
# These do the same at every size.
SIZE_BLIND: dict[str, Callable[..., Any]] = {
    **POINTWISE,
    **{name: partial(_reduction, name) for name in ("sum", "prod", "argmax", "argmin")},
    **{function.__name__: function for function in (count, transpose, expand_dims, matmul, len)},
    "amax": partial(_reduction, "max"),
    "amin": partial(_reduction, "min"),
    "flip_matrices": lambda x: transpose(x, [*range(x.ndim - 2), -1, -2]),
    "rank": lambda x: x.ndim,
    "range": lambda *bounds: list(range(*map(int, bounds))),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **SIZE_BLIND,
    **{function.__name__: function for function in (shape, vector, squeeze, reshape, broadcast)},
    **{function.__name__: function for function in (split, concat, take, strided_slice, arange)},
    "slice": slice_,
}
