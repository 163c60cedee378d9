"""Casts, and the references of the operations that NumPy lacks or defines in another way."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npugen.runtime.dtypes import DType

Array = NDArray[Any]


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
        bits = round_to_odd(values.astype(np.float64)).view(np.uint32)
        to_even = np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000)
        return np.where(np.isnan(values), np.float32("nan"), to_even.view(np.float32))


def _saturate(values: Array, dtype: DType) -> Array:
    low, high = values <= dtype.lowest, values >= float(dtype.highest)
    inside = np.where(low | high | np.isnan(values), 0, values).astype(dtype.numpy)
    lowest, highest = np.array([dtype.lowest, dtype.highest], dtype.numpy)
    return np.where(low, lowest, np.where(high, highest, inside))


def round_to_odd(values: Array) -> Array:
    """To float32, in such a way that rounding again gives what rounding once would."""
    nearest = values.astype(np.float32)
    truncated = np.where(np.abs(nearest) > np.abs(values), np.nextafter(nearest, 0), nearest)
    return np.asarray(truncated.view(np.uint32) | (truncated != values)).view(np.float32)


def in_float64(function: Callable[[Array], Any]) -> Callable[[Array], Array]:
    """`function` computed in float64, and rounded once to its operand's type."""
    return lambda x: np.asarray(function(x.astype(np.float64))).astype(x.dtype)


def sigmoid(x: Array) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def lgamma(x: float) -> float:
    """The C library's, as Python's raises at the poles, and loses digits near 1 and 2."""
    function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("lgamma", _libraries()))
    return float(function(x))


@cache
def _libraries() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def atan2(y: Array, x: Array) -> Any:
    return np.arctan2(y, x, dtype=np.float64).astype(y.dtype)


def count_bits(x: Array) -> Any:
    bits = np.unpackbits(np.array(x[..., np.newaxis], order="C").view(np.uint8), axis=-1)
    return bits.sum(axis=-1, dtype=x.dtype)


def threefry(key0: Array, key1: Array, x: Array, y: Array) -> Any:
    """The first word of Threefry-2x32 with 20 rounds (Salmon and others, 2011)."""
    keys = key0, key1, key0 ^ key1 ^ np.uint32(0x1BD11BDA)
    x, y = x + keys[0], y + keys[1]
    for group in range(1, 6):
        for turn in map(np.uint32, (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24)):
            x = x + y
            y = (y << turn | y >> np.uint32(32 - turn)) ^ x
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + np.uint32(group)
    return x


def stable_order(values: Array, reverse: bool) -> Array:
    """Along the first axis. NaN is the largest, and equals keep their order in both directions."""
    order = np.argsort(values[::-1] if reverse else values, axis=0, kind="stable")
    return len(order) - 1 - order[::-1] if reverse else order


def sort_key(x: Array) -> Array:
    """An integer in the order of the floats, and the highest for NaN."""
    bits = x.view(f"i{x.itemsize}")
    return np.where(np.isnan(x), np.iinfo(bits.dtype).max, _mirrored(bits)).astype(bits.dtype)


def from_key(key: Array) -> Array:
    return _mirrored(key).view(f"f{key.itemsize}")


def _mirrored(bits: Array) -> Array:
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits).astype(bits.dtype)


def power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        # NumPy takes a scalar exponent of 0.5 as a square root, which differs at -inf and -0.
        bases, exponents = np.broadcast_arrays(base, exponent)
        flat = np.power(bases.astype(np.float64).ravel(), exponents.astype(np.float64).ravel())
        return flat.reshape(bases.shape).astype(base.dtype)
    # Of the powers with a negative exponent, only those of 1 and -1 do not truncate to 0.
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


def fma(a: Array, b: Array, c: Array) -> Any:
    """The C library's, as NumPy has none and Python none before 3.13."""
    is_single = a.dtype == np.float32
    number = ctypes.c_float if is_single else ctypes.c_double
    function = ctypes.CFUNCTYPE(number, number, number, number)
    fused = function(("fmaf" if is_single else "fma", _libraries()))
    return np.vectorize(fused, otypes=[a.dtype])(a, b, c)


def running_extreme(beats: np.ufunc) -> Callable[..., Array]:
    """A maximum or minimum that keeps the first operand's bits in a tie, and has only one NaN."""

    def extreme(best: Array, item: Array) -> Array:
        return np.where(np.isnan(item), np.nan, np.where(beats(item, best), item, best))

    return extreme


def bits_differ(a: Array, b: Array) -> Any:
    return a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}")


def truncate_within(x: Array, low: Array, high: Array) -> Array:
    return cast(np.asarray(np.clip(x, low, high)), DType.INT32)
