"""Constants and attributes as plain values, to compare and to show."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def holds_floats(array: NDArray[Any]) -> bool:
    return array.dtype.kind not in "biu"


def short_decimal(number: Any) -> float:
    """The number that a person would have written to get this one in float32."""
    exact = np.float32(number)
    short = float(str(exact))
    # Rounded by way of float64, 7.038531e-26 gives the next float32.
    return short if np.float32(short) == exact else float(exact)


def plain(value: Any) -> Any:
    """An array as a flat tuple, with each float32 as its short decimal."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == np.float32:
        return tuple(map(short_decimal, value.flat))
    if not holds_floats(value):
        return tuple(value.ravel().tolist())
    return tuple(map(float, value.flat))


def items_of(value: Any) -> tuple[Any, ...]:
    """A lone value is as good as a list of one."""
    value = plain(value)
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def is_equal(actual: Any, wanted: Any) -> bool:
    """Numbers are equal as far as float32 can tell."""
    ours, theirs = items_of(actual), items_of(wanted)
    return len(ours) == len(theirs) and all(map(_is_close, ours, theirs))


def _is_close(a: Any, b: Any) -> bool:
    if not isinstance(a, float) or not isinstance(b, int | float) or abs(b) > 1e308:
        return bool(a == b)
    return math.isclose(a, b, rel_tol=2e-7) or (math.isnan(a) and math.isnan(b))


def shown(value: Any) -> str:
    items = items_of(value)
    if len(items) == 1:
        return str(items[0])
    return f"[{', '.join(map(str, items[:8]))}{', ...' * (len(items) > 8)}]"
