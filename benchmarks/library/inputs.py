"""The arguments of each operator: its inputs, and then its attributes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import signal

from benchmarks.workloads import Array, integers, normal, normals

Arguments = tuple[list[Array], dict[str, Any]]


def uniform(low: float, high: float, *shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def _boxes(count: int, canvas: float, side: float) -> Array:
    corners = uniform(0, canvas - side, count, 2)
    return np.hstack([corners, corners + uniform(side / 4, side, count, 2, seed=1)])


def _scan(length: int, width: int = 512) -> list[Array]:
    x, write, read = normals((1, length, width), (1, length, 16), (1, length, 16))
    return [x, uniform(0, 0.1, 1, length, width), uniform(-2, 0, width, 16), write, read]


def _delta_rule(length: int) -> list[Array]:
    q, k, v = normals(*[(1, length, 8, 64)] * 3)
    return [q, k / 8, v, uniform(0.8, 1, 1, length, 8), uniform(0, 1, 1, length, 8, seed=1)]


def _speech(frames: int) -> list[Array]:
    scores = normal(16, frames, 32)
    scores -= np.log(np.exp(scores).sum(-1, keepdims=True))
    return [scores, integers(31, 16, 40) + 1, np.full(16, frames), np.full(16, 40)]


def _feature_maps(queries: int) -> list[Array]:
    sizes = np.array([[64, 64], [32, 32], [16, 16], [8, 8]])
    points, weights = uniform(0, 1, 1, queries, 8, 4, 4, 2), uniform(0, 1, 1, queries, 8, 4, 4)
    return [normal(1, sizes.prod(1).sum(), 8, 32), sizes, points, weights]


# Each takes a factor for the length that its work is in step with.
ARGUMENTS: dict[str, Callable[[int], Arguments]] = {
    "append_cache": lambda n: (normals((32, 2048, 128), (32, 16 * n, 128)), {"start": 100}),
    "cumsum": lambda n: ([normal(256, 2000 * n)], {}),
    "grid_sample": lambda n: ([normal(2, 16, 64, 64), uniform(-1, 1, 2, 64 * n, 64, 2)], {}),
    "masked_softmax": lambda n: ([normal(4, 8, 128 * n, 128), integers(4, 4, 1, 1, 128) > 0], {}),
    "nms": lambda n: ([_boxes(2000 * n, 800, 160), normal(2000 * n)], {"limit": 0.5}),
    "scatter_reduce": lambda n: (
        [normal(20_000 * n, 64), integers(2000, 20_000 * n)],
        {"rows": 2000},
    ),
    "selective_scan": lambda n: (_scan(256 * n), {}),
    "top_k": lambda n: ([uniform(-9, 9, 16, 32_000 * n)], {"count": 50}),
    "gated_delta_rule": lambda n: (_delta_rule(256 * n), {}),
    "lfilter": lambda n: ([*np.float32(signal.butter(4, 0.3)), normal(32, 16_000 * n)], {}),
    "discounted_returns": lambda n: (
        [normal(1024 * n, 256), integers(100, 1024 * n, 256) == 0],
        {"gamma": 0.99},
    ),
    "dtw": lambda n: (normals((64, 200 * n), (64, 200)), {}),
    "ctc_loss": lambda n: (_speech(200 * n), {}),
    "viterbi": lambda n: (normals((16, 200 * n, 32), (32, 32)), {}),
    "histogram": lambda n: ([normal(500_000 * n)], {"bins": 256, "low": -3.0, "high": 3.0}),
    "nonzero": lambda n: ([integers(3, 500_000 * n) == 0], {}),
    "median_filter": lambda n: ([normal(512 * n, 512)], {}),
    "farthest_points": lambda n: ([normal(4, 4096, 3)], {"count": 256 * n}),
    "roi_align": lambda n: (
        [normal(2, 64, 50, 50), _boxes(100 * n, 50, 20), integers(2, 100 * n)],
        {"size": 7, "samples": 2},
    ),
    "deformable_attention": lambda n: (_feature_maps(600 * n), {}),
    "dropout": lambda n: ([normal(256 * n, 2048)], {"p": 0.1, "seed": 7}),
}
# These were written after the compiler, as first came to mind. Their specs are in `specs/`.
LATER: dict[str, Callable[[int], Arguments]] = {
    "wkv": lambda n: (
        [*normals((2, 256, 512), (2, 256, 512)), -uniform(0, 1, 512), normal(512)],
        {},
    ),
    "edit_distance": lambda n: ([*integers(20, 2, 64, 150, dtype=np.int32)], {}),
    "edge_softmax": lambda n: ([normal(50_000, 8), integers(5000, 50_000)], {"nodes": 5000}),
    "log_partition": lambda n: (normals((16, 100, 24), (24, 24)), {}),
    "quartile_range": lambda n: ([uniform(-1, 1, 200, 1000)], {}),
}
ARGUMENTS |= LATER
