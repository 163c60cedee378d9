"""The arguments of each operator. Attributes keep their defaults."""

from collections.abc import Callable

import numpy as np

from benchmarks.workloads import Array, integers, normal, normals


def _positive(*shape: int) -> Array:
    return np.abs(normal(*shape, seed=3)) + 0.5


def _masks(n: int) -> list[Array]:
    return [*integers(2, 2, n, 160 * 160, dtype=np.uint8)]


def _matches(n: int) -> list[Array]:
    return [*normals((n, 3), (n, 3), (n, 3)), integers(n, n)]


INPUTS: dict[str, Callable[[], list[Array]]] = {
    "plane_residual": lambda: _matches(30_000),
    "local_covariance": lambda: [normal(4000, 32, 3)],
    "fourier_features": lambda: [normal(20_000, 3), np.float32(2) ** np.arange(10, dtype="f4")],
    "overlap_add": lambda: normals((800, 512), (512,)),
    "flatness": lambda: [_positive(1500, 257)],
    "compress": lambda: [normal(8, 48_000) / 4],
    "graph_attention": lambda: [*normals((600,), (600,)), integers(5, 600, 600) == 0],
    "translation_score": lambda: normals((64, 128), (64, 128), (2000, 128)),
    "expected_sides": lambda: [normal(8400, 4, 16)],
    "mask_iou": lambda: _masks(24),
    "bootstrap": lambda: [normal(1000), integers(1000, 400, 1000, dtype=np.int32)],
    "kendall": lambda: normals((16, 500), (16, 500)),
}
