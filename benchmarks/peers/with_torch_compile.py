"""torch.compile with static shapes, on the eager formulas unless another one compiles better."""

import torch
from torch import Tensor

from benchmarks.peers import Prepared, with_torch
from benchmarks.workloads import Array, Workload


def prepare(workload: Workload, inputs: list[Array], threads: int) -> Prepared:
    function = globals().get(workload.operator) or getattr(with_torch, workload.operator)
    # Otherwise each call would first try the guards of the earlier shapes.
    torch.compiler.reset()
    return with_torch.bind(torch.compile(function, dynamic=False), workload, inputs, threads)


def embedding_bag(table: Tensor, ids: Tensor) -> Tensor:
    return table[ids].mean(1)


def nearest_centroid(points: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    if points.shape[1] > 8:
        return with_torch.nearest_centroid(points, centroids)
    best, label = (points[:, None] - centroids).square().sum(-1).min(1)
    return label, best
