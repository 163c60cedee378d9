"""Each in PyTorch's fastest form. `NAME_to_compile` is for torch.compile, where that differs."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def ball_count(queries: Tensor, points: Tensor) -> Tensor:
    distances = torch.cdist(queries, points, compute_mode="donot_use_mm_for_euclid_dist")
    return (distances < 0.5).sum(1)


def ball_count_to_compile(queries: Tensor, points: Tensor) -> Tensor:
    return ((queries[:, None] - points).square().sum(2) < 0.25).sum(1)


def three_interpolate(features: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    return functional.embedding_bag(index, features, per_sample_weights=weight, mode="sum")


def three_interpolate_to_compile(features: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    return (features[index] * weight[..., None]).sum(1)


def project_points(points: Tensor, camera: Tensor) -> Tensor:
    seen = torch.addmm(camera[:, 3], points, camera[:, :3].T)
    return seen[:, :2] / seen[:, 2:]


def project_points_to_compile(points: Tensor, camera: Tensor) -> Tensor:
    seen = (points[:, None] * camera[:, :3]).sum(2) + camera[:, 3]
    return seen[:, :2] / seen[:, 2:]


def mu_law(x: Tensor) -> Tensor:
    return torch.copysign(torch.log1p(255 * x.abs()) / math.log1p(255), x)


def frame_energy(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x.unfold(1, 400, 160), dim=2) / 20


def fir(x: Tensor, taps: Tensor) -> Tensor:
    padded = functional.pad(x, (len(taps) - 1, 0))
    return functional.conv1d(padded[None], taps.flip(0).expand(len(x), 1, -1), groups=len(x))[0]


def neighbour_mean(x: Tensor, starts: Tensor, neighbours: Tensor) -> Tensor:
    sums = functional.embedding_bag(neighbours, x, starts, mode="sum", include_last_offset=True)
    return sums / starts.diff().clamp(min=1)[:, None]


def edge_scores(q: Tensor, k: Tensor, edges: Tensor) -> Tensor:
    return functional.leaky_relu((q[edges[0]] * k[edges[1]]).sum(1), 0.2)


def focal_loss(logits: Tensor, label: Tensor) -> Tensor:
    is_true = torch.arange(logits.shape[1]) == label[:, None]
    p = torch.where(is_true, logits, -logits).sigmoid()
    return (torch.where(is_true, -0.25, -0.75) * (1 - p).square() * p.log()).sum(1)


def giou_loss(a: Tensor, b: Tensor) -> Tensor:
    (ax, ay, ar, ab), (bx, by, br, bb) = a.unbind(1), b.unbind(1)
    both = (ar.minimum(br) - ax.maximum(bx)).relu() * (ab.minimum(bb) - ay.maximum(by)).relu()
    union = (ar - ax) * (ab - ay) + (br - bx) * (bb - by) - both
    hull = (ar.maximum(br) - ax.minimum(bx)) * (ab.maximum(bb) - ay.minimum(by))
    return 1 - both / union + (hull - union) / hull


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    centred = x - x.mean(0)
    squares = centred * centred
    var = squares.mean(0)
    return (squares * centred).mean(0) / var**1.5, (squares * squares).mean(0) / var**2


def density(grid: Tensor, samples: Tensor) -> Tensor:
    weights = ((grid[:, None] - samples).square() * (-0.5 / 0.09)).exp()
    return weights.mean(1) / (0.3 * math.sqrt(2 * math.pi))
