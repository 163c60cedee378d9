"""npugen without its memory pool: each call fills new arrays from the default allocator."""

from typing import Any

import numpy as np

import npugen
from benchmarks.peers import Prepared, with_npugen
from benchmarks.workloads import Array, Workload


def prepare(workload: Workload, inputs: list[Array], threads: int) -> Prepared:
    pooled = with_npugen.prepare(workload, inputs, threads)
    kernel: Any = pooled.call
    results = kernel()
    if isinstance(results, tuple):
        return Prepared(lambda: kernel(out=tuple(map(_new_like, results))), pooled.to_numpy)
    return Prepared(lambda: kernel(out=_new_like(results)), pooled.to_numpy)


def _new_like(y: Any) -> Any:
    if isinstance(y, npugen.Tensor):
        return npugen.Tensor(np.empty_like(y.data), y.format, y.shape)
    return np.empty_like(y)
