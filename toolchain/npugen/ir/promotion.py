"""The type of a value, and the type that holds several values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np

from npugen.ir.bounds import Bounds, of_dtype, union
from npugen.runtime.dtypes import DType

BOOL, INT32, INT64, UINT64 = DType.BOOL, DType.INT32, DType.INT64, DType.UINT64


@dataclass(frozen=True)
class Type:
    """`dtype` is narrow where the value is known to be one of that type, as a plain read is.

    A weak value takes the type of what it meets, and until then is int64, float64 or bool.
    `bounds` are those of a weak constant, or of an int32 that is made of narrow integers.
    With `unsigned`, the value is made of unsigned integers, and only widening gave it a sign.
    """

    dtype: DType
    weak: bool = False
    bounds: Bounds | None = None
    unsigned: bool = False

    @property
    def limits(self) -> Bounds | None:
        """The bounds of an integer on which arithmetic is exact, and None for any other value."""
        is_narrow = not self.dtype.is_float and self.dtype.itemsize < 4
        return of_dtype(self.dtype) if is_narrow else self.bounds

    @property
    def is_weak_integer(self) -> bool:
        return self.weak and self.dtype is INT64

    @property
    def is_unsigned(self) -> bool:
        """Whether it counts as a uint64 beside one."""
        if self.is_weak_integer:
            return self.bounds is None or self.bounds.low >= 0
        return self.unsigned or self.dtype.is_unsigned or self.dtype is BOOL


def exact_integer(bounds: Bounds | None, operands: Sequence[Type]) -> Type:
    """The narrowest wide type for a value within `bounds` that is computed from `operands`."""
    if all(each.weak for each in operands):
        return Type(INT64, True, bounds if bounds and bounds.fit(INT64) else None)
    unsigned = all(each.is_unsigned for each in operands)
    if all(each and each.fit(INT32) for each in (bounds, *(each.limits for each in operands))):
        return Type(INT32, bounds=bounds, unsigned=unsigned)
    return Type(INT64, unsigned=unsigned)


def join(types: Sequence[Type], default_float: DType) -> Type:
    """The type that holds a value of any of `types`."""
    firm = [each for each in types if not each.weak and each.dtype is not BOOL]
    floats = [each.dtype for each in firm if each.dtype.is_float]
    if floats:
        dtype = reduce(promote, floats)
        return Type(dtype if all(each.dtype in (dtype, BOOL) for each in types) else dtype.wide)
    is_weak = all(each.weak for each in types)
    if any(each.dtype.is_float for each in types):
        return Type(DType.FLOAT64, weak=True) if is_weak else Type(default_float)
    if all(each.dtype is BOOL for each in types):
        return Type(BOOL, is_weak)
    return _joined_integers(types, firm)


def _joined_integers(types: Sequence[Type], firm: list[Type]) -> Type:
    if any(each.dtype is UINT64 for each in firm):
        return Type(UINT64 if all(each.is_unsigned for each in firm) else DType.FLOAT64)
    dtype = reduce(promote, (each.dtype for each in firm), BOOL)
    weak = [each.bounds for each in types if each.is_weak_integer]
    if all(each.limits for each in firm):
        if dtype is not dtype.wide and not weak:
            return Type(dtype)
        limits = [each.limits for each in types if each.limits]
        return exact_integer(union(*limits) if len(limits) == len(types) else None, types)
    if not all(bounds and bounds.fit(dtype) for bounds in weak):
        dtype = INT64
    return Type(dtype, unsigned=dtype is INT64 and all(each.is_unsigned for each in types))


def widened(old: Type, new: Type) -> Type:
    """`new`, for a type that is grown until it is stable. Growing bounds might never be."""
    if old.bounds and new.bounds and old.bounds != new.bounds:
        return replace(new, dtype=INT64, bounds=None)
    return new


@cache
def promote(a: DType, b: DType) -> DType:
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float:
        return a if a is b else max(a.wide, b.wide, key=lambda dtype: dtype.itemsize)
    return DType(np.promote_types(a.numpy, b.numpy).name)


def includes(outer: DType, inner: DType) -> bool:
    return outer.is_float == inner.is_float and promote(outer, inner) is outer
