"""Each peer's module has `prepare(workload, inputs, threads)`, which gives a `Prepared` or None."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.workloads import Array

UNPOOLED = "unpooled"
MODULES = {
    "npugen": "with_npugen",
    UNPOOLED: "with_npugen_unpooled",
    "numpy": "with_numpy",
    "torch": "with_torch",
    "torch.compile": "with_torch_compile",
    "jax": "with_jax",
    "onnxruntime": "with_onnxruntime",
    "numba": "with_numba",
    "halide": "with_halide",
}


@dataclass(frozen=True)
class Prepared:
    """`call` is what is timed. `to_numpy` converts each of its results, to have them checked."""

    call: Callable[[], Any]
    to_numpy: Callable[[Any], Array] = np.asarray
