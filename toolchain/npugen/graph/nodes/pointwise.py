"""The tables' functions that leave each element where it is, or only ask about types."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from npugen.graph.errors import Unsupported
from npugen.graph.nodes import symbolic
from npugen.graph.nodes.indexing import concrete, has_sizes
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
    **{name: getattr(np, name) for name in ("tan", "asin", "acos", "atan", "atan2", "fmod")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "asinh", "acosh", "atanh", "isinf")},
    **{f"bit{name}": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "invert": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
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


def where(condition: Any, a: Any, b: Any) -> Any:
    return elementwise("where", condition, a, b)


def clip(x: Any, low: Any, high: Any) -> Any:
    return elementwise("min", elementwise("max", x, low), high)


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


def unsupported(reason: str) -> Any:
    raise Unsupported(reason)


def saturate(x: Any, to: Any) -> Any:
    """A float that is already rounded, as an integer type."""
    if not isinstance(to, DType) or not to.is_integer:
        raise Unsupported(f"npugen has no integer dtype {to}")
    return cast(clip(x, to.lowest, to.highest), to)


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
