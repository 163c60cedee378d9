"""The arguments of each operator. Attributes keep their defaults."""

from collections.abc import Callable

import numpy as np

from benchmarks.workloads import Array, boxes, integers, normal, normals


def _graph(nodes: int, channels: int) -> list[Array]:
    starts = np.concatenate([[0], np.cumsum(integers(21, nodes))])
    return [normal(nodes, channels), starts, integers(nodes, int(starts[-1]))]


def _scene(n: int) -> list[Array]:
    camera = np.float32([[500, 0, 320, 1], [0, 500, 240, 2], [0, 0, 1, 10]])
    return [normal(n, 3), camera]


INPUTS: dict[str, Callable[[], list[Array]]] = {
    "ball_count": lambda: normals((1024, 3), (4096, 3)),
    "three_interpolate": lambda: [normal(1024, 128), integers(1024, 4096, 3), normal(4096, 3)],
    "project_points": lambda: _scene(100_000),
    "mu_law": lambda: [np.tanh(normal(8, 48_000))],
    "frame_energy": lambda: [normal(8, 160_000)],
    "fir": lambda: normals((8, 48_000), (31,)),
    "neighbour_mean": lambda: _graph(5000, 64),
    "edge_scores": lambda: [*normals((5000, 64), (5000, 64)), integers(5000, 2, 50_000)],
    "focal_loss": lambda: [normal(8000, 80), integers(80, 8000)],
    "giou_loss": lambda: [boxes(50_000, 0), boxes(50_000, 1)],
    "moments": lambda: [normal(4000, 100)],
    "density": lambda: normals((512,), (4000,)),
}
