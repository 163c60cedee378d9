"""Timing a call, and the memory bandwidth that bounds it."""

from __future__ import annotations

import ctypes
import functools
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npugen.build.compiler import Compiler
from npugen.resources import TEMPLATES
from npugen.runtime.cpu import usable_targets
from npugen.runtime.targets import TARGETS

# Far more than any cache holds.
_PROBE_BYTES = 256 << 20
_PROBE_ROUNDS = 9
_LINE_BYTES = 64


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
        """For a call that copies as many bytes as it writes, and only reads the rest."""
        copied = min(1.0, 2 * written / (read + written)) if read else 1.0
        return 1 / (copied / self.copy + (1 - copied) / self.read)


class BandwidthProbe:
    """Vector loops that store past the cache, each with the prefetch hint that suits it."""

    def __init__(self, threads: int) -> None:
        loops, self._memory = _probe_loops(), np.ones(_PROBE_BYTES, np.uint8)
        first = self._memory.ctypes.data + -self._memory.ctypes.data % _LINE_BYTES
        half = (_PROBE_BYTES // threads // _LINE_BYTES - 1) // 2 * _LINE_BYTES
        self._starts = range(first, first + 2 * half * threads, 2 * half)

        def read(far: bool, start: int) -> None:
            loops.read_words(start, 2 * half // 4, far)

        def copy(far: bool, start: int) -> None:
            loops.copy_words(start, half // 4, far, start + half)

        self._read, self._copy = (
            max((functools.partial(work, far) for far in (False, True)), key=self._rate)
            for work in (read, copy)
        )

    def measure(self, rounds: int = _PROBE_ROUNDS) -> Bandwidth:
        return Bandwidth(self._rate(self._read, rounds), self._rate(self._copy, rounds))

    def _rate(self, work: Callable[[int], None], rounds: int = _PROBE_ROUNDS) -> float:
        with ThreadPoolExecutor(len(self._starts)) as pool:
            seconds = median_seconds(lambda: list(pool.map(work, self._starts)), 0, rounds)
        return len(self._starts) * self._starts.step / seconds


def measure_bandwidth(threads: int) -> Bandwidth:
    return BandwidthProbe(threads).measure()


@functools.cache
def _probe_loops() -> ctypes.CDLL:
    target = TARGETS[usable_targets()[0]]
    compiler = Compiler.find(target.machine, target.flags)
    with tempfile.TemporaryDirectory(prefix="npugen-bandwidth-") as folder:
        source = Path(shutil.copy(TEMPLATES / "bandwidth.c", folder))
        library = Path(folder, "probe.so")
        library.write_bytes(compiler.link(source, ["read_words", "copy_words"]))
        loops = ctypes.CDLL(str(library))
    loops.read_words.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int]
    loops.copy_words.argtypes = [*loops.read_words.argtypes, ctypes.c_void_p]
    return loops
