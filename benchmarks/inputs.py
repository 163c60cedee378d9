"""Hands a case's inputs, drawn once, to each peer's process."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from benchmarks.workloads import WORKLOADS, Array

_PAGE, _PAST_THE_PAGE = 4096, 16


@dataclass(frozen=True)
class Inputs:
    """Arrays that follow each other in a file."""

    case: str
    path: Path
    shapes: list[tuple[int, ...]]
    dtypes: list[np.dtype[Any]]

    def read(self) -> list[Array]:
        """Copies, since a mapped file would not be on huge pages as NumPy's own arrays are."""
        arrays = [*map(_placed, self.shapes, self.dtypes)]
        with self.path.open("rb") as file:
            for x in arrays:
                file.readinto(x.view(np.uint8).data)
        return arrays


@contextlib.contextmanager
def file_in_memory() -> Iterator[BinaryIO]:
    with os.fdopen(os.memfd_create("inputs"), "wb") as file:
        yield file


def draw(case: str, size: str, file: BinaryIO) -> Inputs:
    """Writes over the inputs that `file` held before."""
    arrays = WORKLOADS[case].draw(size)
    file.seek(0)
    file.writelines(x.ravel().view(np.uint8).data for x in arrays)
    file.flush()
    path = Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")
    return Inputs(case, path, [x.shape for x in arrays], [x.dtype for x in arrays])


def placed(x: Array) -> Array:
    copy = _placed(x.shape, x.dtype)
    copy[...] = x
    return copy


def _placed(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Where a new large array starts. Left to luck, only some peers' loads would be aligned."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.empty(size + _PAGE, np.uint8)
    start = (_PAST_THE_PAGE - memory.ctypes.data) % _PAGE
    return memory[start : start + size].view(dtype).reshape(shape)
