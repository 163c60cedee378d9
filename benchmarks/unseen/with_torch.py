"""Each in PyTorch's fastest form. `NAME_to_compile` is for torch.compile, where that differs."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def voxel_keys(points: Tensor) -> Tensor:
    x, y, z = ((points + 4) / 0.0625).floor().clamp(0, 127).int().unbind(1)
    return (x * 128 + y) * 128 + z


def group_max(features: Tensor, index: Tensor) -> Tensor:
    return functional.embedding_bag(index, features, mode="max") - features


def group_max_to_compile(features: Tensor, index: Tensor) -> Tensor:
    return features[index].amax(1) - features


def rotate(q: Tensor, v: Tensor) -> Tensor:
    t = 2 * torch.linalg.cross(q[:, 1:], v)
    return v + q[:, :1] * t + torch.linalg.cross(q[:, 1:], t)


def log_mel(spectrum: Tensor, filters: Tensor) -> Tensor:
    real, imaginary = spectrum.unbind(2)
    return ((real * real + imaginary * imaginary) @ filters).clamp(min=1e-10).log()


def resample(x: Tensor) -> Tensor:
    at = torch.arange((x.shape[1] - 1) * 2 // 3) * 1.5
    left = at.long()
    return torch.lerp(x.index_select(1, left), x.index_select(1, left + 1), at - left)


def difference(frames: Tensor) -> Tensor:
    count = frames.shape[1] - 256
    return torch.cdist(frames[:, None, :count], frames.unfold(1, count, 1)[:, :256])[:, 0].square()


def difference_to_compile(frames: Tensor) -> Tensor:
    count = frames.shape[1] - 256
    return (frames[:, None, :count] - frames.unfold(1, count, 1)[:, :256]).square().sum(2)


def page_rank(rank: Tensor, degree: Tensor, starts: Tensor, sources: Tensor) -> Tensor:
    shares = (rank / degree)[:, None]
    sums = functional.embedding_bag(sources, shares, starts, mode="sum", include_last_offset=True)
    return 0.15 / len(rank) + 0.85 * sums[:, 0]


def radial_basis(position: Tensor, edges: Tensor, centres: Tensor) -> Tensor:
    length = (position[edges[0]] - position[edges[1]]).square().sum(1, keepdim=True).sqrt()
    return (-0.5 * (length - centres).square()).exp()


def heatmap(centres: Tensor, sigma: Tensor) -> Tensor:
    across, down = (torch.arange(128) - centres.T[:, :, None]).square() / (-2 * sigma[:, None] ** 2)
    return (across[:, None] + down[:, :, None]).exp().amax(0)


def best_score(head: Tensor) -> Tensor:
    return (head[:, 4:5].sigmoid() * head[:, 5:].sigmoid()).amax(1)


def mixture(x: Tensor, mean: Tensor, var: Tensor, weight: Tensor) -> Tensor:
    constant = weight.log() - 0.5 * (2 * math.pi * var).log().sum(1)
    return (constant - 0.5 * ((x[:, None] - mean).square() / var).sum(2)).logsumexp(1)


def rolling_score(x: Tensor) -> Tensor:
    windows = x.unfold(1, 20, 1)
    mean = windows.mean(2)
    return (x[:, 19:] - mean) / (windows - mean[..., None]).square().mean(2).sqrt()
