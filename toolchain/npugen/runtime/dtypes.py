"""The element types of tensors."""

from __future__ import annotations

import math
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np


class DType(StrEnum):
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    BOOL = "bool"

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is not DType.BFLOAT16:
            return np.dtype(self.value)
        import ml_dtypes  # Only now, as it takes longer to import than all the rest.

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype

    @cached_property
    def itemsize(self) -> int:
        return 2 if self is DType.BFLOAT16 else self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def is_integer(self) -> bool:
        return "int" in self.value

    @property
    def is_unsigned(self) -> bool:
        return self.value.startswith("uint")

    @property
    def wide(self) -> DType:
        """The type that values of this type are computed in."""
        if self is DType.BOOL or self.itemsize >= 4:
            return self
        return DType.FLOAT32 if self.is_float else DType.INT32

    @property
    def lowest(self) -> int | float:
        if self.is_float:
            return -math.inf
        return int(np.iinfo(self.numpy).min) if self.is_integer else False

    @property
    def highest(self) -> int | float:
        if self.is_float:
            return math.inf
        return int(np.iinfo(self.numpy).max) if self.is_integer else True
