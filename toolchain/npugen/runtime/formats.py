"""How a tensor's logical axes are laid out in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from npugen.runtime.dtypes import DType


@dataclass(frozen=True)
class StoredAxis:
    """One axis of the stored array: logical `axis` whole, `// block` or `% block`."""

    axis: int
    part: Literal["whole", "outer", "inner"] = "whole"
    block: int = 1


class Format(StrEnum):
    ND = "ND"
    NC = "NC"
    NCHW = "NCHW"
    NHWC = "NHWC"
    NC1HWC0 = "NC1HWC0"
    FRACTAL_NZ = "FRACTAL_NZ"

    @property
    def as_listed(self) -> bool:
        return self not in _LAYOUTS

    @property
    def is_blocked(self) -> bool:
        return self in (Format.NC1HWC0, Format.FRACTAL_NZ)

    def stored_axes(self, rank: int, dtype: DType) -> tuple[StoredAxis, ...]:
        """The stored axes, slowest first, of a tensor with `rank` logical ones."""
        if self.as_listed:
            return _whole(*range(rank))
        return _LAYOUTS[self](rank, 32 if dtype.itemsize == 1 else 16)


def _whole(*axes: int) -> tuple[StoredAxis, ...]:
    return tuple(StoredAxis(axis) for axis in axes)


def _nc1hwc0(rank: int, c0: int) -> tuple[StoredAxis, ...]:
    return (*_whole(0), StoredAxis(1, "outer", c0), *_whole(2, 3), StoredAxis(1, "inner", c0))


def _fractal_nz(rank: int, c0: int) -> tuple[StoredAxis, ...]:
    m, k = rank - 2, rank - 1
    return (
        *_whole(*range(m)),
        StoredAxis(k, "outer", c0),
        StoredAxis(m, "outer", 16),
        StoredAxis(m, "inner", 16),
        StoredAxis(k, "inner", c0),
    )


_LAYOUTS: dict[Format, Callable[[int, int], tuple[StoredAxis, ...]]] = {
    Format.NHWC: lambda rank, c0: _whole(0, 2, 3, 1),
    Format.NC1HWC0: _nc1hwc0,
    Format.FRACTAL_NZ: _fractal_nz,
}
