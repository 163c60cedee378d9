"""Each in PyTorch's fastest form. `NAME_to_compile` is for torch.compile, where that differs."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def plane_residual(points: Tensor, target: Tensor, normals: Tensor, match: Tensor) -> Tensor:
    return ((points - target.index_select(0, match)) * normals.index_select(0, match)).sum(1)


def local_covariance(groups: Tensor) -> Tensor:
    centred = groups - groups.mean(1, keepdim=True)
    return centred.mT @ centred / groups.shape[1]


def fourier_features(points: Tensor, frequency: Tensor) -> Tensor:
    return (points[..., None] * frequency).sin()


def overlap_add(frames: Tensor, window: Tensor) -> Tensor:
    half = len(window) // 2
    return torch.addcmul(frames[:-1, half:] * window[half:], frames[1:, :half], window[:half])


def flatness(power: Tensor) -> Tensor:
    return power.log().mean(1).exp() / power.mean(1)


def compress(x: Tensor) -> Tensor:
    level = 20 * (x.abs() + 1e-6).log10()
    return x * ((level + 20).relu() * (-0.75 / 20 * math.log(10))).exp()


def graph_attention(source: Tensor, target: Tensor, edge: Tensor) -> Tensor:
    scores = functional.leaky_relu(source[:, None] + target, 0.2)
    return torch.where(edge, scores, -math.inf).softmax(1)


def translation_score(head: Tensor, relation: Tensor, entity: Tensor) -> Tensor:
    return torch.cdist(head + relation, entity, p=1)


def translation_score_to_compile(head: Tensor, relation: Tensor, entity: Tensor) -> Tensor:
    return ((head + relation)[:, None] - entity).abs().sum(2)


def expected_sides(logits: Tensor) -> Tensor:
    return (logits.softmax(2) * torch.arange(logits.shape[2])).sum(2)


def mask_iou(a: Tensor, b: Tensor) -> Tensor:
    first, second = a.float(), b.float()
    both = first @ second.T
    return both / (first.sum(1)[:, None] + second.sum(1) - both)


def bootstrap(x: Tensor, draws: Tensor) -> Tensor:
    return x.index_select(0, draws.ravel()).view(draws.shape).mean(1)


def kendall(x: Tensor, z: Tensor) -> Tensor:
    agree = (x[:, None] - x[..., None]) * (z[:, None] - z[..., None])
    return agree.sign().sum((1, 2)) / (x.shape[1] * (x.shape[1] - 1))
