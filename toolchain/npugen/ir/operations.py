"""What each operation and conversion means, on NumPy arrays of the wide types."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npugen.runtime.dtypes import DType

Array = NDArray[Any]

# The language's functions from one float to one float, in float64.
MATH_FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "erfc": np.vectorize(math.erfc, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
}
ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
}


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        # NumPy takes a scalar exponent of 0.5 as a square root, which differs at -inf and -0.
        bases, exponents = np.broadcast_arrays(base, exponent)
        flat = np.power(bases.astype(np.float64).ravel(), exponents.astype(np.float64).ravel())
        return flat.reshape(bases.shape).astype(base.dtype)
    # Of the powers with a negative exponent, only those of 1 and -1 do not truncate to 0.
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


def _fma(a: Array, b: Array, c: Array) -> Any:
    """The C library's, as NumPy has none and Python none before 3.13."""
    is_single = a.dtype == np.float32
    number = ctypes.c_float if is_single else ctypes.c_double
    function = ctypes.CFUNCTYPE(number, number, number, number)
    fused = function(("fmaf" if is_single else "fma", ctypes.CDLL(None)))
    return np.vectorize(fused, otypes=[a.dtype])(a, b, c)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fma": _fma,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": _power,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
    "invert": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "isnan": np.isnan,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
    "not": np.logical_not,
    "select": np.where,
    **ROUNDINGS,
}


def apply(op: str, *operands: Array) -> Array:
    with np.errstate(all="ignore"):
        if op in MATH_FUNCTIONS:
            (x,) = operands
            return np.asarray(MATH_FUNCTIONS[op](x.astype(np.float64))).astype(x.dtype)
        return np.asarray(_OPERATIONS[op](*operands))


def cast(values: Array, dtype: DType) -> Array:
    """Floats round once, integers wrap, and a float that becomes an integer saturates."""
    with np.errstate(all="ignore"):
        if dtype.is_integer and values.dtype.kind == "f":
            return _saturate(values.astype(np.float64), dtype)
        if dtype is DType.BFLOAT16 and values.dtype != dtype.numpy:
            values = cast_wide(values, dtype)
        return values.astype(dtype.numpy, copy=False)


def cast_wide(values: Array, dtype: DType) -> Array:
    """`cast`, held in the wide type. It needs no `ml_dtypes`, which is slow to import."""
    if dtype is not DType.BFLOAT16:
        return cast(values, dtype).astype(dtype.wide.numpy, copy=False)
    with np.errstate(all="ignore"):
        bits = _round_to_odd(values.astype(np.float64)).view(np.uint32)
        to_even = np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000)
        return np.where(np.isnan(values), np.float32("nan"), to_even.view(np.float32))


def _saturate(values: Array, dtype: DType) -> Array:
    low, high = values <= dtype.lowest, values >= float(dtype.highest)
    inside = np.where(low | high | np.isnan(values), 0, values).astype(dtype.numpy)
    lowest, highest = np.array([dtype.lowest, dtype.highest], dtype.numpy)
    return np.where(low, lowest, np.where(high, highest, inside))


def _round_to_odd(values: Array) -> Array:
    """To float32, in such a way that rounding again gives what rounding once would."""
    nearest = values.astype(np.float32)
    truncated = np.where(np.abs(nearest) > np.abs(values), np.nextafter(nearest, 0), nearest)
    return np.asarray(truncated.view(np.uint32) | (truncated != values)).view(np.float32)
