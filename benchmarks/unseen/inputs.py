"""The arguments of each operator. Attributes keep their defaults."""

from collections.abc import Callable

import numpy as np

from benchmarks.workloads import Array, integers, normal, normals


def _positive(*shape: int) -> Array:
    return np.abs(normal(*shape, seed=3)) + 0.5


def _graph(nodes: int) -> list[Array]:
    starts = np.concatenate([[0], np.cumsum(integers(31, nodes))])
    return [normal(nodes), _positive(nodes), starts, integers(nodes, int(starts[-1]))]


INPUTS: dict[str, Callable[[], list[Array]]] = {
    "voxel_keys": lambda: [normal(100_000, 3)],
    "group_max": lambda: [normal(2048, 64), integers(2048, 2048, 20)],
    "rotate": lambda: normals((50_000, 4), (50_000, 3)),
    "log_mel": lambda: [normal(1000, 201, 2), _positive(201, 80)],
    "resample": lambda: [normal(8, 48_000)],
    "difference": lambda: [normal(64, 1024)],
    "page_rank": lambda: _graph(20_000),
    "radial_basis": lambda: [normal(2000, 3), integers(2000, 2, 20_000), _positive(32)],
    "heatmap": lambda: [64 + 25 * normal(30, 2), 20 * _positive(30)],
    "best_score": lambda: [normal(8400, 85)],
    "mixture": lambda: [*normals((4000, 16), (16, 16)), _positive(16, 16), _positive(16)],
    "rolling_score": lambda: [normal(64, 2500)],
}
