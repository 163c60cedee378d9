"""Eager PyTorch, with its fused built-ins, on tensors of its own."""

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers import Prepared
from benchmarks.workloads import Array, Workload

Pair = tuple[Tensor, Tensor]


def prepare(workload: Workload, inputs: list[Array], threads: int) -> Prepared:
    return bind(globals()[workload.operator], workload, inputs, threads)


def bind(
    function: Callable[..., Any], workload: Workload, inputs: list[Array], threads: int
) -> Prepared:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    return Prepared(
        functools.partial(function, *map(_to_tensor, inputs), **workload.attrs), _to_numpy
    )


def _to_tensor(x: Array) -> Tensor:
    if x.dtype == ml_dtypes.bfloat16:
        return torch.tensor(x.view("int16")).view(torch.bfloat16)
    return torch.tensor(x)


def _to_numpy(y: Tensor) -> Array:
    if y.dtype == torch.bfloat16:
        return y.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return y.numpy()


def pair(a: Tensor, b: Tensor) -> Pair:
    return a + 2, b * 3


def argmax(x: Tensor) -> Pair:
    value, index = x.max(-1)
    return index, value


def argmax_columns(x: Tensor) -> Pair:
    value, index = x.max(0)
    return index, value


def mean_var(x: Tensor) -> Pair:
    # Two passes are several times quicker than `torch.var_mean`.
    mean = x.mean(-1)
    return mean, (x - mean[:, None]).square_().mean(-1)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def add_layer_norm(x: Tensor, residual: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return functional.layer_norm(x + residual, gamma.shape, gamma, beta)


def rms_norm(x: Tensor, gamma: Tensor) -> Tensor:
    return functional.rms_norm(x, list(gamma.shape), gamma, 1e-6)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate).mul_(up)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([torch.addcmul(a * cos, b, sin, value=-1), torch.addcmul(b * cos, a, sin)], -1)


def decode_bbox_v2(boxes: Tensor, anchors: Tensor, scales: tuple[float, ...]) -> Tensor:
    ty, tx, th, tw = (column / scale for column, scale in zip(boxes.unbind(1), scales, strict=True))
    y0, x0, y1, x1 = anchors.unbind(1)
    ha, wa = y1 - y0, x1 - x0
    cy, cx = (ty + 0.5) * ha + y0, (tx + 0.5) * wa + x0
    h, w = th.exp() * ha * 0.5, tw.exp() * wa * 0.5
    return torch.stack([cy - h, cx - w, cy + h, cx + w], 1)


def normalize_image(image: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    y = image.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    return y.sub_(mean[:, None, None]).mul_(1 / std[:, None, None])


def to_blocked(x: Tensor) -> Tensor:
    n, c, h, w = x.shape
    return x.view(n, c // 16, 16, h, w).permute(0, 1, 3, 4, 2).contiguous()


def embedding_bag(table: Tensor, ids: Tensor) -> Tensor:
    # Only the sum has a fast kernel.
    return functional.embedding_bag(ids, table, mode="sum").div_(ids.shape[1])


def depthwise_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.conv2d(x, weight[:, None], bias, padding=1, groups=len(weight))


def nearest_centroid(points: Tensor, centroids: Tensor) -> Pair:
    scores = torch.addmm(centroids.square().sum(1), points, centroids.T, alpha=-2)
    best, label = scores.min(1)
    return label, best + torch.linalg.vector_norm(points, dim=1).square()


def matmul_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.gelu(torch.addmm(bias, x, weight))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, reduction="none")


def max_pool(x: Tensor) -> Tensor:
    # `max_pool2d` also finds the positions, and is several times slower.
    rows = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
    return torch.maximum(rows[..., ::2], rows[..., 1::2])


def instance_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return functional.group_norm(x, len(gamma), gamma, beta).relu_()


def quantize_rows(x: Tensor) -> Pair:
    step = x.abs().amax(1) / 127
    return (x * (1 / step[:, None])).round_().to(torch.int8), step


def lstm_cell(gates: Tensor, cell: Tensor) -> Pair:
    entry, forget, new, out = gates.chunk(4, 1)
    next_cell = forget.sigmoid().mul_(cell).addcmul_(entry.sigmoid(), new.tanh())
    return out.sigmoid().mul_(next_cell.tanh()), next_cell


def adam_step(weight: Tensor, gradient: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    m, v = m.lerp(gradient, 0.1), (v * 0.999).addcmul_(gradient, gradient, value=0.001)
    return weight.addcdiv(m, v.sqrt().add_(1e-8), value=-0.01), m, v


def response_norm(x: Tensor) -> Tensor:
    # `local_response_norm` sums by a slow pooling.
    squares, channels = functional.pad(x * x, (0, 0, 0, 0, 2, 2)), x.shape[1]
    total = sum((squares[:, k : k + channels] for k in range(1, 5)), squares[:, :channels])
    return x / total.mul_(0.1).add_(2).pow_(0.75)


def nv12_to_rgb(luma: Tensor, chroma: Tensor) -> Tensor:
    h, w, _ = chroma.shape
    y = luma.view(h, 2, 2 * w).int() * 298 + (128 - 298 * 16)
    u, v = (chroma.int() - 128).repeat_interleave(2, 1)[:, None].unbind(3)
    planes = [((y + x) >> 8).clamp_(0, 255).byte() for x in (409 * v, -100 * u - 208 * v, 516 * u)]
    return torch.stack(planes, 3).view(2 * h, 2 * w, 3)


def batch_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return functional.batch_norm(x, None, None, gamma, beta, training=True)


def top_two(x: Tensor) -> Pair:
    first, second = x.topk(2).values.unbind(1)
    return first, second


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    (x1, y1, x2, y2), (u1, v1, u2, v2) = a.T[:, :, None], b.T.contiguous()
    width = torch.minimum(x2, u2).sub_(torch.maximum(x1, u1)).clamp_(min=0)
    shared = width.mul_(torch.minimum(y2, v2).sub_(torch.maximum(y1, v1)).clamp_(min=0))
    return shared.div_(((x2 - x1) * (y2 - y1) + (u2 - u1) * (v2 - v1)).sub_(shared))


def cosine_similarity(a: Tensor, b: Tensor) -> Tensor:
    # The built-in scales both matrices first, and is slower.
    return torch.linalg.vecdot(a, b) / (a.norm(dim=1) * b.norm(dim=1))


def dequantize_groups(q: Tensor, step: Tensor, zero: Tensor) -> Tensor:
    return q.float().sub_(zero[:, None].float()).mul_(step[:, None])


def huber_loss(guess: Tensor, truth: Tensor) -> Tensor:
    return functional.huber_loss(guess, truth, reduction="none").mean(1)


def gated_residual(x: Tensor, gate: Tensor, skip: Tensor) -> Tensor:
    return torch.addcmul(skip, x, gate.sigmoid()[..., None, None]).relu_()


def sobel(x: Tensor) -> Tensor:
    down = (x[:-2] + x[2:]).add_(x[1:-1], alpha=2)
    along = (x[:, :-2] + x[:, 2:]).add_(x[:, 1:-1], alpha=2)
    rise = along[2:] - along[:-2]
    return (down[:, 2:] - down[:, :-2]).square_().addcmul_(rise, rise).sqrt_()


def kl_divergence(p: Tensor, q: Tensor) -> Tensor:
    return (p / q).log_().mul_(p).sum(1)


def space_to_depth(x: Tensor) -> Tensor:
    return functional.pixel_unshuffle(x, 2)


def global_response_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    size = x.square().sum(1, keepdim=True).sqrt_()
    return torch.addcmul(beta, x, 1 + gamma * size / (size.mean(-1, keepdim=True) + 1e-6))


def geglu(x: Tensor) -> Tensor:
    value, gate = x.chunk(2, 1)
    return functional.gelu(gate, approximate="tanh").mul_(value)


def decibels(z: Tensor) -> Tensor:
    real, imaginary = z.unbind(2)
    return real.square().addcmul_(imaginary, imaginary).add_(1e-10).log_().mul_(4.3429448)


def alpha_blend(top: Tensor, under: Tensor) -> Tensor:
    # No blend of bytes is near a half, so float32 rounds it as the integers do.
    return under.float().lerp_(top[..., :3].float(), top[..., 3:] / 255).round_().byte()


def embedding_norm(
    ids: Tensor, words: Tensor, positions: Tensor, gamma: Tensor, beta: Tensor
) -> Tensor:
    z = functional.embedding(ids, words).add_(positions)
    return functional.layer_norm(z, gamma.shape, gamma, beta)


def upsample_add(fine: Tensor, coarse: Tensor) -> Tensor:
    return functional.interpolate(coarse, scale_factor=2).add_(fine)


def requantize(sums: Tensor, bias: Tensor, scale: Tensor) -> Tensor:
    return (sums + bias).float().mul_(scale).round_().clamp_(-128, 127).char()


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    z = functional.conv1d(x, weight[:, None], bias, padding=3, groups=len(weight))
    return functional.silu(z[..., :-3])


def mean_pool(tokens: Tensor, mask: Tensor) -> Tensor:
    return functional.normalize(mask[:, None].bmm(tokens)[:, 0])


def window_softmax(scores: Tensor, bias: Tensor) -> Tensor:
    return bias.add(scores, alpha=0.125).softmax(-1)


def pixel_labels(logits: Tensor) -> Pair:
    peak, label = logits.max(1)
    return label, (logits - peak[:, None]).exp_().sum(1).reciprocal_()


def cost_volume(left: Tensor, right: Tensor) -> Tensor:
    w = left.shape[3]
    return torch.stack([(left * right[..., d : d + w]).mean(1) for d in range(9)], 1)
