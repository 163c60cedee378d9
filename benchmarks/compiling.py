"""Fills the peers' caches on disk. Nothing is timed, so the machine may be busy."""

import contextlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks.inputs import draw, file_in_memory
from benchmarks.worker import Worker


def fill_caches(
    cases: Sequence[str], sizes: Sequence[str], peers: Sequence[str], threads: Sequence[int]
) -> None:
    # What each compiles anew for. JAX and Halide are quick, and keep nothing.
    variants = {
        "torch.compile": (sizes, threads),
        "npugen": (sizes[:1], threads[:1]),
        "numba": (sizes[:1], threads),
    }
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, contextlib.ExitStack() as stack:
        started = []
        for peer in filter(peers.__contains__, variants):
            its_sizes, its_threads = variants[peer]
            for count in its_threads:
                worker = stack.enter_context(contextlib.closing(Worker(peer, count, False)))
                started.append(pool.submit(_compile, worker, count, cases, its_sizes))
        for future in started:
            future.result()


def _compile(worker: Worker, threads: int, cases: Sequence[str], sizes: Sequence[str]) -> None:
    with file_in_memory() as file:
        for case in cases:
            for size in sizes:
                worker.ask("prepare", draw(case, size, file))
            print(f"compiled {case} with {worker.peer}, threads: {threads}", flush=True)
