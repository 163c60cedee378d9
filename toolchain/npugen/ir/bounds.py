"""Interval arithmetic: the least and greatest value that an integer operation can give."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

from npugen.runtime.dtypes import DType

# A larger shift count or exponent gives more bits than any dtype has.
_MOST_BITS = 64


class Bounds(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def fit(self, dtype: DType) -> bool:
        limits = of_dtype(dtype)
        return limits.low <= self.low and self.high <= limits.high


@cache
def of_dtype(dtype: DType) -> Bounds:
    return Bounds(int(dtype.lowest), int(dtype.highest))


def union(*parts: Bounds) -> Bounds:
    return Bounds(min(part.low for part in parts), max(part.high for part in parts))


def at_corners(function: Callable[..., int]) -> Callable[..., Bounds]:
    """For a function that is monotonic in each operand while the others stay fixed."""

    def rule(*operands: Bounds) -> Bounds:
        values = [function(*corner) for corner in product(*operands)]
        return Bounds(min(values), max(values))

    return rule


def quotient(a: Bounds, b: Bounds) -> Bounds:
    if b.low > 0 or b.high < 0:
        return at_corners(operator.floordiv)(a, b)
    # A zero divisor gives 0.
    return union(a, Bounds(0, 0)) if b.low == 0 else Bounds(-a.magnitude, a.magnitude)


def remainder(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(min(b.low + 1, 0), max(b.high - 1, 0))


def power(a: Bounds, b: Bounds) -> Bounds | None:
    if a.magnitude > 1 and b.high > _MOST_BITS:
        return None
    most = max(a.magnitude ** min(max(b.high, 0), _MOST_BITS), 1)
    return Bounds(0 if a.low >= 0 else -most, most)


def left_shift(a: Bounds, count: Bounds) -> Bounds | None:
    if count.high > _MOST_BITS:
        return None
    shifted = at_corners(operator.lshift)(a, Bounds(max(count.low, 0), max(count.high, 0)))
    return shifted if count.low >= 0 else union(shifted, Bounds(0, 0))


def right_shift(a: Bounds, count: Bounds) -> Bounds:
    # A negative count moves every bit out.
    return at_corners(operator.rshift)(a, count if count.low >= 0 else Bounds(0, _MOST_BITS))


def any_bits(a: Bounds, b: Bounds) -> Bounds:
    low, high = union(a, b)
    end = 1 << max(high, ~low).bit_length()
    return Bounds(-end if low < 0 else 0, end - 1)


def common_bits(a: Bounds, b: Bounds) -> Bounds:
    masks = [mask.high for mask in (a, b) if mask.low >= 0]
    return Bounds(0, min(masks)) if masks else any_bits(a, b)
