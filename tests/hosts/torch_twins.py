"""Each bundled operator that has a gradient, from PyTorch's own operators. It gives its floats."""

import torch
from torch.nn import functional as F


def add_layer_norm(x, residual, gamma, beta, epsilon):
    return F.layer_norm(x + residual, gamma.shape, gamma, beta, epsilon)


def append_cache(cache, new, start):
    return cache.slice_scatter(new, 1, start, start + new.shape[1])


def argmax(x):
    return x.max(-1).values


def attention(q, k, v, mask, causal, cap):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    scores = cap * torch.tanh(scores / cap) if cap > 0 else scores
    mask = mask.tril(k.shape[2] - q.shape[2]) if causal else mask
    return scores.masked_fill(~mask, -torch.inf).softmax(-1) @ v


def channel_mean(x):
    return x.mean((2, 3))


def conv(x, weight, bias, stride, padding, dilation):
    return F.conv2d(x, weight, bias, stride, padding, dilation, x.shape[1] // weight.shape[1])


def ctc_loss(log_probs, targets, frames, length, blank):
    """PyTorch's gradient is right only through a softmax, so this takes its extra term back."""
    loss = F.ctc_loss(log_probs.transpose(0, 1), targets, frames, length, blank, "none")
    counted = torch.arange(log_probs.shape[1]) < frames[:, None]
    extra = (log_probs.exp().sum(-1) * counted).sum(-1)
    return loss - extra + extra.detach()


def cumsum(x, axis):
    return x.cumsum(axis)


def decode_bbox_v2(boxes, anchors, scales, decode_clip):
    sides, boxes = anchors[:, 2:] - anchors[:, :2], boxes / boxes.new_tensor(scales)
    middle = anchors[:, :2] + sides * (boxes[:, :2] + 0.5)
    half = boxes[:, 2:].clamp(max=decode_clip or torch.inf).exp() * sides / 2
    return torch.cat([middle - half, middle + half], 1)


def deformable_attention(value, sizes, points, weights):
    (batch, _, heads, depth), start, total = value.shape, 0, 0
    for level, (height, width) in enumerate(sizes.tolist()):
        image = value[:, start : start + height * width].permute(0, 2, 3, 1)
        grid = 2 * points[:, :, :, level].transpose(1, 2).flatten(0, 1) - 1
        read = grid_sample(image.reshape(-1, depth, height, width), grid).unflatten(
            0, (batch, heads)
        )
        total = total + torch.einsum("bmdqp,bqmp->bqmd", read, weights[:, :, :, level])
        start += height * width
    return total


def depthwise_conv(x, weight, bias, stride):
    return F.conv2d(x, weight[:, None], bias, stride, 1, groups=len(weight))


def discounted_returns(reward, done, gamma):
    gains = [0]
    for step, ended in zip(reward.flip(0), done.flip(0), strict=True):
        gains.append(step + torch.where(ended, 0, gamma * (gains[-1] + 0 * step)))
    return torch.stack(gains[:0:-1])


def dropout(x, p, seed, kept):
    return x * kept / (1 - p)


def dtw(x, y):
    costs, best = (x[:, :, None] - y[:, None]) ** 2, {}
    for i in range(x.shape[1]):
        for j in range(y.shape[1]):
            before = [best[at] for at in ((i - 1, j - 1), (i - 1, j), (i, j - 1)) if at in best]
            best[i, j] = costs[:, i, j] + (torch.stack(before).amin(0) if before else 0)
    return best[i, j]


def embedding_bag(table, ids):
    return F.embedding_bag(ids, table, mode="mean")


def gated_delta_rule(q, k, v, decay, beta):
    state, steps = q.new_zeros(len(q), *q.shape[2:], v.shape[-1]), []
    for t in range(q.shape[1]):
        state, key = state * decay[:, t, :, None, None], k[:, t, :, None]
        state = state + key.mT @ (v[:, t, :, None] - key @ state) * beta[:, t, :, None, None]
        steps.append((q[:, t, :, None] @ state)[:, :, 0])
    return torch.stack(steps, 1), state


gelu = F.gelu


def grid_sample(x, grid):
    return F.grid_sample(x, grid, align_corners=False)


def layer_norm(x, gamma, beta, epsilon):
    return F.layer_norm(x, gamma.shape, gamma, beta, epsilon)


def lfilter(b, a, x):
    y = []
    for t in range(x.shape[-1]):
        fed = sum(b[k] * x[..., t - k] for k in range(min(t + 1, len(b))))
        y.append((fed - sum(a[k] * y[t - k] for k in range(1, min(t + 1, len(a))))) / a[0])
    return torch.stack(y, -1)


linear = F.linear


def log_softmax(x):
    return x.log_softmax(-1)


def masked_softmax(scores, mask):
    return scores.masked_fill(~mask, -torch.inf).softmax(-1)


def mean_var(x):
    return x.mean(-1), x.var(-1, correction=0)


def median_filter(x):
    padded = F.pad(x.reshape(-1, *x.shape[-2:]), (1, 1, 1, 1), "replicate")
    return padded.unfold(1, 3, 1).unfold(2, 3, 1).flatten(3).median(-1).values.view(x.shape)


def nearest_centroid(points, centroids):
    return ((points[:, None] - centroids) ** 2).sum(-1).min(-1).values


def pair(a0, a1):
    return a0 + 2, a1 * 3


def rms_norm(x, gamma, epsilon):
    return F.rms_norm(x, gamma.shape, gamma, epsilon)


def roi_align(x, boxes, image, size, samples, scale):
    shares = (torch.arange(size * samples, dtype=x.dtype) + 0.5) / (size * samples)
    places = torch.lerp(boxes[:, None, :2], boxes[:, None, 2:], shares[:, None]) * scale - 0.5
    places = torch.stack(torch.broadcast_tensors(places[:, None, :, 0], places[:, :, None, 1]), -1)
    sides = x.new_tensor([x.shape[3], x.shape[2]])
    read = F.grid_sample(x[image], (2 * places + 1) / sides - 1, "bilinear", "border", False)
    return F.avg_pool2d(read * ((places >= -1) & (places <= sides)).all(-1)[:, None], samples)


def rope(x, cos, sin):
    turned = torch.complex(*x.chunk(2, -1)) * torch.complex(cos, sin)
    return torch.cat([turned.real, turned.imag], -1)


def scatter_reduce(source, index, rows, reduce):
    start = source.new_zeros(rows, source.shape[1])
    return start.scatter_reduce(
        0, index[:, None].expand_as(source), source, reduce, include_self=False
    )


def selective_scan(x, dt, a, write, read):
    state, steps = 0, []
    for t in range(x.shape[1]):
        state = (dt[:, t, :, None] * a).exp() * state + (dt * x)[:, t, :, None] * write[:, t, None]
        steps.append((state @ read[:, t, :, None])[..., 0])
    return torch.stack(steps, 1), state


def softmax(x):
    return x.softmax(-1)


def staged(a0, a1):
    return a0 + a1 + 2


def swiglu(gate, up):
    return F.silu(gate) * up


def top_k(x, count):
    return x.topk(count).values


def viterbi(emissions, transitions):
    best = emissions[:, 0]
    for step in emissions.unbind(1)[1:]:
        best = (best[:, :, None] + transitions).amax(1) + step
    return best.amax(1)
