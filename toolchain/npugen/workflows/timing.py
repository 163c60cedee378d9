"""Timing a call, and the memory bandwidth that bounds it."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

# Far more than any cache holds.
_PROBE_BYTES = 256 << 20
_PROBE_ROUNDS = 5


def median_seconds(call: Callable[[], object], duration: float, least_calls: int = 1) -> float:
    """The median time of the calls that fit into `duration` seconds."""
    times: list[float] = []
    end = time.perf_counter() + duration
    while len(times) < least_calls or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@dataclass(frozen=True)
class Bandwidth:
    """Bytes a second to and from main memory. A copy counts those read and those written."""

    read: float
    copy: float

    def limit(self, read: int, written: int) -> float:
        """That of the probe which is more like a call that moves these many bytes."""
        return self.read if written * 10 < read else self.copy


def measure_bandwidth(threads: int) -> Bandwidth:
    """The best of a few runs of NumPy's `max` and `copyto`, which release the GIL."""
    parts = np.array_split(np.ones(_PROBE_BYTES // 4, np.int32), threads)
    with ThreadPoolExecutor(threads) as pool:

        def rate(work: Callable[[np.ndarray], object]) -> float:
            rounds = range(_PROBE_ROUNDS)
            best = min(median_seconds(lambda: list(pool.map(work, parts)), 0) for _ in rounds)
            return _PROBE_BYTES / best

        return Bandwidth(read=rate(np.max), copy=rate(_copy_half))


def _copy_half(values: np.ndarray) -> None:
    half = len(values) // 2
    np.copyto(values[:half], values[half : 2 * half])
