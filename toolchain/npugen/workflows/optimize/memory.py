"""Makes the C library give freed memory back, of which it would keep several times a model."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_LIBC = ctypes.CDLL(None)
# mallopt's number for the size from which a block goes straight back to the system.
_M_MMAP_THRESHOLD = -3


@contextmanager
def sparing_the_caller() -> Iterator[None]:
    """Keeps `release_now` from walking the caller's objects, of which a framework has millions."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def release_now() -> None:
    gc.collect()
    _LIBC.malloc_trim(0)


def release_always() -> None:
    """Large blocks are slow from then on, so this is for a process that times nothing."""
    _LIBC.mallopt(_M_MMAP_THRESHOLD, 1 << 20)
