"""Each in PyTorch's fastest form: its own kernel if it has one, or else a loop of them."""

import torch
from torch import Tensor
from torch.nn import functional


def append_cache(cache: Tensor, new: Tensor, start: int) -> Tensor:
    cache[:, start : start + new.shape[1]] = new
    return cache


def cumsum(x: Tensor) -> Tensor:
    return x.cumsum(-1)


def grid_sample(x: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(x, grid, align_corners=False)


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    return (scores + torch.where(mask, 0.0, -torch.inf)).softmax(-1)


def scatter_reduce(source: Tensor, index: Tensor, rows: int) -> Tensor:
    y = torch.zeros(rows, source.shape[1])
    return y.scatter_add_(0, index[:, None].expand_as(source), source)


def selective_scan(x: Tensor, dt: Tensor, a: Tensor, write: Tensor, read: Tensor) -> Tensor:
    h, y, drive = torch.zeros(len(x), *a.shape), torch.empty_like(x), dt * x
    for t in range(x.shape[1]):
        h.mul_((dt[:, t, :, None] * a).exp_()).addcmul_(drive[:, t, :, None], write[:, t, None])
        y[:, t] = (h @ read[:, t, :, None])[..., 0]
    return y


def top_k(x: Tensor, count: int) -> Tensor:
    return x.topk(count).indices


def gated_delta_rule(q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
    s, y = torch.zeros(len(q), *q.shape[2:], v.shape[-1]), torch.empty_like(v)
    for t in range(q.shape[1]):
        s *= decay[:, t, :, None, None]
        change = beta[:, t, :, None, None] * (v[:, t, :, None] - k[:, t, :, None] @ s)
        y[:, t] = (q[:, t, :, None] @ s.addcmul_(k[:, t, ..., None], change))[:, :, 0]
    return y


def discounted_returns(reward: Tensor, done: Tensor, gamma: float) -> Tensor:
    gain, factor = reward.clone(), gamma * ~done
    for t in reversed(range(len(gain) - 1)):
        gain[t].addcmul_(factor[t], gain[t + 1])
    return gain


def ctc_loss(log_probs: Tensor, targets: Tensor, frames: Tensor, length: Tensor) -> Tensor:
    return functional.ctc_loss(log_probs.transpose(0, 1), targets, frames, length, 0, "none")


def histogram(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    return x.histc(bins, low, high)


def nonzero(x: Tensor) -> Tensor:
    return torch.nonzero_static(x, size=len(x))[:, 0]


def deformable_attention(value: Tensor, sizes: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    batch, _, heads, width = value.shape
    maps, y = value.split(sizes.prod(1).tolist(), 1), torch.zeros(())
    for level, (pixels, size) in enumerate(zip(maps, sizes.tolist(), strict=True)):
        image = pixels.permute(0, 2, 3, 1).reshape(batch * heads, width, *size)
        grid, share = (x[:, :, :, level].transpose(1, 2).flatten(0, 1) for x in (points, weights))
        y = y + (grid_sample(image, 2 * grid - 1) * share[:, None]).sum(-1)
    return y.view(batch, heads, width, -1).permute(0, 3, 1, 2)


def dropout(x: Tensor, p: float, seed: int) -> Tensor:
    return functional.dropout(x, p)


def edge_softmax(score: Tensor, node: Tensor, nodes: int) -> Tensor:
    rows, peak = node[:, None].expand_as(score), torch.full((nodes, score.shape[1]), -torch.inf)
    weight = (score - peak.scatter_reduce_(0, rows, score, "amax").index_select(0, node)).exp_()
    return weight / torch.zeros_like(peak).scatter_add_(0, rows, weight).index_select(0, node)


def log_partition(emissions: Tensor, transitions: Tensor) -> Tensor:
    alpha = emissions[:, 0]
    for t in range(1, emissions.shape[1]):
        alpha = emissions[:, t] + (alpha[:, :, None] + transitions).logsumexp(1)
    return alpha.logsumexp(1)


def quartile_range(x: Tensor) -> Tensor:
    low, high = (x.kthvalue(k * x.shape[1] // 4 + 1).values for k in (1, 3))
    return high - low
