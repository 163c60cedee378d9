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


def measure_bandwidth(threads: int) -> Bandwidth:
    """The median rates of vector loops that store past the cache, with the hint that suits each."""
    loops, memory = _probe_loops(), np.ones(_PROBE_BYTES, np.uint8)
    first = memory.ctypes.data + -memory.ctypes.data % _LINE_BYTES
    half = (_PROBE_BYTES // threads // _LINE_BYTES - 1) // 2 * _LINE_BYTES
    starts = range(first, first + 2 * half * threads, 2 * half)
    with ThreadPoolExecutor(threads) as pool:

        def seconds(work: Callable[[int, bool], object], far: bool) -> float:
            hints = [far] * threads
            return median_seconds(lambda: list(pool.map(work, starts, hints)), 0, _PROBE_ROUNDS)

        def rate(work: Callable[[int, bool], object]) -> float:
            return 2 * half * threads / min(seconds(work, far) for far in (False, True))

        return Bandwidth(
            read=rate(lambda start, far: loops.read_words(start, 2 * half // 4, far)),
            copy=rate(lambda start, far: loops.copy_words(start, half // 4, far, start + half)),
        )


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
