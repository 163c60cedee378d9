"""The functions that the tables' formulas call, on arrays and on symbolic tensors alike."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from npugen.graph.errors import Unsupported
from npugen.graph.nodes import symbolic
from npugen.graph.nodes.indexing import (
    at_least_one,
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
from npugen.graph.nodes.symbolic import Number, Tensor
from npugen.ir import numerics, operations
from npugen.runtime.dtypes import DType

Elementwise = Callable[..., Any]

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
# The largest finite value of each float type, as a formula writes it.
LARGEST = {
    DType.FLOAT16: 65504.0,
    DType.BFLOAT16: 3.3895314e38,
    DType.FLOAT32: 3.4028235e38,
    DType.FLOAT64: 1.7976931348623157e308,
}


def _as_in_formulas(function: str, x: Any) -> Any:
    return operations.apply(function, np.asarray(x))


# Each is also a function or an operator of the compute language.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg")
    },
    **{name: getattr(operator, name) for name in COMPARISONS},
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil", "sqrt", "tanh", "sin", "cos")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "isnan", "where")},
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "min": np.minimum,
    "max": np.maximum,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    **{name: partial(_as_in_formulas, name) for name in ("sigmoid", "erf", "erfc")},
}
_ON_SIZES = {"add", "sub", "mul", "neg"}


def elementwise(function: str, *values: Any) -> Any:
    if any(isinstance(value, Tensor) for value in values):
        return symbolic.elementwise(function, *values)
    if function not in _ON_SIZES:
        values = tuple(map(concrete, values))
    result = ELEMENTWISE[function](*values)
    # NumPy gives a scalar for a tensor of rank 0, which would then pass for an attribute.
    is_tensor = isinstance(result, np.generic) and any(isinstance(x, np.ndarray) for x in values)
    return np.asarray(result) if is_tensor else result


def dtype(x: Any) -> DType | None:
    if isinstance(x, Tensor):
        return x.dtype
    return DType.INT64 if has_sizes(x) else DType(np.asarray(x).dtype.name)


def is_float(x: Any) -> bool:
    found = dtype(x)
    return found is None or found.is_float


def is_unsigned(x: Any) -> bool:
    found = dtype(x)
    return found is not None and found.is_unsigned


def largest(x: Any) -> float:
    return LARGEST[dtype(x) or DType.FLOAT32]


def number(x: Any) -> Any:
    """The value of a constant of one element, or None. A lifted formula then relies on it."""
    if isinstance(x, Tensor):
        return x.value if isinstance(x, Number) and not has_sizes(x.value) else None
    return np.asarray(x).item() if np.size(x) == 1 and not has_sizes(x) else None


def cast(x: Any, to: Any) -> Any:
    """The formats leave open what a float out of an integer's range becomes.

    Their hosts take it to a narrow type through int32, so that 300.0 is the uint8 44. Beyond that
    the result depends on the processor, and here it saturates as in a formula.
    """
    if not isinstance(to, DType):
        raise Unsupported(f"npugen has no dtype {to}")
    if has_sizes(x):
        return x if to.is_integer else symbolic.cast(symbolic.as_tensor(x), to)
    if to.is_integer and to is not to.wide and is_float(x):
        x = cast(x, DType.INT32)
    return symbolic.cast(x, to) if isinstance(x, Tensor) else numerics.cast(np.asarray(x), to)


def power(x: Any, y: Any) -> Any:
    """C's `pow`. A formula's `x ** 0.5` is a square root, which differs at -0 and -inf."""
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x, y = np.asarray(concrete(x)), np.asarray(concrete(y))
        common = np.result_type(x, y)
        return operations.apply("pow", x.astype(common), y.astype(common))
    if number(y) != 0.5:
        return elementwise("pow", x, y)
    root = elementwise("abs", elementwise("pow", x, y))
    return elementwise("where", elementwise("eq", x, -math.inf), math.inf, root)


def if_nan(x: Any, other: float) -> Any:
    return elementwise("where", elementwise("isnan", x), other, x) if is_float(x) else x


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
    if not axes:
        result = x
    elif isinstance(x, Tensor):
        result = symbolic.reduction(reducer, x, axes)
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


def _bounded(apply: Elementwise, extremum: str, beyond: str, x: Any, bound: Any) -> Any:
    """Clipping keeps `x` against a bound of NaN, and -0 against 0. `min` and `max` need not."""
    if not is_float(x) or abs(number(bound) or 0) > 0:
        return apply(extremum, x, bound)
    return apply("where", apply(beyond, x, bound), bound, x)


def through(apply: Elementwise) -> dict[str, Callable[..., Any]]:
    """The functions that leave their work to `apply`, which the check replaces to watch it."""
    return {
        **{name: partial(apply, name) for name in ELEMENTWISE},
        "fold": lambda function, values: reduce(partial(apply, function), values),
        "at_least": partial(_bounded, apply, "max", "lt"),
        "at_most": partial(_bounded, apply, "min", "gt"),
    }


# These leave each element where it is, or only ask about types.
POINTWISE: dict[str, Callable[..., Any]] = {
    **through(elementwise),
    **{function.__name__: function for function in (cast, power, if_nan, unsupported)},
    **{function.__name__: function for function in (dtype, is_float, is_unsigned, largest, number)},
}
# These do the same at every size.
SIZE_BLIND: dict[str, Callable[..., Any]] = {
    **POINTWISE,
    **{name: partial(_reduction, name) for name in ("sum", "prod", "argmax", "argmin")},
    **{function.__name__: function for function in (count, transpose, expand_dims, matmul, len)},
    "at_least_one": at_least_one,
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
