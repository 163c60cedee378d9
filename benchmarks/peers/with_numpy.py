"""NumPy, in place where it can be. The other peers are checked against these results."""

import functools

import numpy as np

from benchmarks.peers import Prepared
from benchmarks.workloads import Array, Workload

Pair = tuple[Array, Array]


def prepare(workload: Workload, inputs: list[Array], threads: int) -> Prepared:
    return Prepared(functools.partial(globals()[workload.operator], *inputs, **workload.attrs))


def pair(a: Array, b: Array) -> Pair:
    return a + 2, b * 3


def argmax(x: Array) -> Pair:
    index = x.argmax(-1, keepdims=True)
    return index[..., 0], np.take_along_axis(x, index, -1)[..., 0]


def argmax_columns(x: Array) -> Pair:
    # Much quicker than `x.argmax(0)`, which transposes all of x first.
    value = x.max(0)
    return (x == value).argmax(0), value


def mean_var(x: Array) -> Pair:
    mean = x.mean(-1)
    centred = x - mean[:, None]
    return mean, np.vecdot(centred, centred) / x.shape[-1]


def softmax(x: Array) -> Array:
    y = x - x.max(-1, keepdims=True)
    np.exp(y, out=y)
    y /= y.sum(-1, keepdims=True)
    return y


def add_layer_norm(x: Array, residual: Array, gamma: Array, beta: Array) -> Array:
    y = x + residual
    y -= y.mean(-1, keepdims=True)
    y *= 1 / np.sqrt(np.vecdot(y, y) / x.shape[-1] + 1e-5)[..., None]
    y *= gamma
    y += beta
    return y


def rms_norm(x: Array, gamma: Array) -> Array:
    y = x.astype(np.float32)
    y *= 1 / np.sqrt(np.vecdot(y, y) / x.shape[-1] + 1e-6)[:, None]
    y *= gamma.astype(np.float32)
    return y.astype(x.dtype)


def swiglu(gate: Array, up: Array) -> Array:
    y = np.negative(gate)
    np.exp(y, out=y)
    y += 1
    np.divide(gate, y, out=y)
    y *= up
    return y


def rope(x: Array, cos: Array, sin: Array) -> Array:
    y = np.empty_like(x)
    (a, b), (first, second) = np.split(x, 2, -1), np.split(y, 2, -1)
    np.subtract(a * cos, b * sin, out=first)
    np.add(b * cos, a * sin, out=second)
    return y


def decode_bbox_v2(boxes: Array, anchors: Array, scales: tuple[float, ...]) -> Array:
    y = np.empty_like(boxes)
    for axis in (0, 1):
        size = anchors[:, axis + 2] - anchors[:, axis]
        centre = (boxes[:, axis] / scales[axis] + 0.5) * size + anchors[:, axis]
        half = np.exp(boxes[:, axis + 2] / scales[axis + 2]) * size * 0.5
        np.subtract(centre, half, out=y[:, axis])
        np.add(centre, half, out=y[:, axis + 2])
    return y


def normalize_image(image: Array, mean: Array, std: Array) -> Array:
    y = image.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    y -= mean[:, None, None]
    y *= 1 / std[:, None, None]
    return y


def to_blocked(x: Array) -> Array:
    n, c, h, w = x.shape
    return x.reshape(n, c // 16, 16, h, w).transpose(0, 1, 3, 4, 2).copy()


def embedding_bag(table: Array, ids: Array) -> Array:
    return np.asarray(table.take(ids.T, axis=0).mean(0))


def depthwise_conv(x: Array, weight: Array, bias: Array) -> Array:
    h, w = x.shape[2:]
    y = np.empty_like(x)
    for image, result in zip(x, y, strict=True):
        padded = np.pad(image, [(0, 0), (1, 1), (1, 1)])
        result[...] = bias[:, None, None]
        for r, s in np.ndindex(3, 3):
            result += padded[:, r : r + h, s : s + w] * weight[:, r, s, None, None]
    return y


def nearest_centroid(points: Array, centroids: Array) -> Pair:
    label, best = np.empty(len(points), np.int64), np.vecdot(points, points)
    scaled, norms = -2 * centroids.T, np.vecdot(centroids, centroids)
    for start in range(0, len(points), 4096):
        block = slice(start, start + 4096)
        scores = points[block] @ scaled
        scores += norms
        label[block] = scores.argmin(1)
        best[block] += np.take_along_axis(scores, label[block, None], 1)[:, 0]
    return label, best


def matmul_gelu(x: Array, weight: Array, bias: Array) -> Array:
    from scipy.special import ndtr

    z = x @ weight
    z += bias
    z *= ndtr(z)
    return z


def cross_entropy(logits: Array, labels: Array) -> Array:
    z = logits - logits.max(1, keepdims=True)
    picked = z[np.arange(len(z)), labels]
    return np.asarray(np.log(np.exp(z, out=z).sum(1)) - picked)


def max_pool(x: Array) -> Array:
    rows = np.maximum(x[:, :, ::2], x[:, :, 1::2])
    return np.asarray(np.maximum(rows[..., ::2], rows[..., 1::2]))


def instance_norm(x: Array, gamma: Array, beta: Array) -> Array:
    y = (x - x.mean((2, 3), keepdims=True)).reshape(*x.shape[:2], -1)
    y *= (gamma / np.sqrt(np.vecdot(y, y) / y.shape[2] + 1e-5))[..., None]
    y += beta[:, None]
    return np.asarray(np.maximum(y, 0, out=y).reshape(x.shape))


def quantize_rows(x: Array) -> Pair:
    y = np.abs(x)
    step = y.max(1) / 127
    np.multiply(x, 1 / step[:, None], out=y)
    return np.rint(y, out=y).astype(np.int8), step


def _sigmoid(x: Array) -> Array:
    y = np.negative(x)
    np.exp(y, out=y)
    y += 1
    return np.asarray(np.reciprocal(y, out=y))


def lstm_cell(gates: Array, cell: Array) -> Pair:
    entry, forget, new, out = np.split(gates, 4, 1)
    next_cell = _sigmoid(forget) * cell + _sigmoid(entry) * np.tanh(new)
    return _sigmoid(out) * np.tanh(next_cell), next_cell


def adam_step(weight: Array, gradient: Array, m: Array, v: Array) -> tuple[Array, ...]:
    m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient * gradient
    return weight - 0.01 * m / (np.sqrt(v) + 1e-8), m, v


def response_norm(x: Array) -> Array:
    squares = x * x
    y = squares.copy()
    for shift in (1, 2):
        y[:, shift:] += squares[:, :-shift]
        y[:, :-shift] += squares[:, shift:]
    y *= 0.1
    y += 2
    np.power(y, 0.75, out=y)
    return np.asarray(np.divide(x, y, out=y))


def nv12_to_rgb(luma: Array, chroma: Array) -> Array:
    h, w, _ = chroma.shape
    y = luma.reshape(h, 2, 2 * w) * np.int32(298) + (128 - 298 * 16)
    u, v = (chroma[:, None, :, k].repeat(2, 2) - np.int32(128) for k in (0, 1))
    rgb = np.empty((h, 2, 2 * w, 3), np.uint8)
    for k, colour in enumerate((409 * v, -100 * u - 208 * v, 516 * u)):
        rgb[..., k] = ((y + colour) >> 8).clip(0, 255)
    return rgb.reshape(2 * h, 2 * w, 3)


def batch_norm(x: Array, gamma: Array, beta: Array) -> Array:
    y = x - np.ones(len(x), x.dtype) @ x / len(x)
    y *= gamma / np.sqrt(np.einsum("bc,bc->c", y, y) / len(x) + 1e-5)
    y += beta
    return np.asarray(y)


def top_two(x: Array) -> Pair:
    at, first = argmax(x)
    rest = x.copy()
    rest[np.arange(len(x)), at] = -np.inf
    return first, rest.max(1)


def box_iou(a: Array, b: Array) -> Array:
    (x1, y1, x2, y2), (u1, v1, u2, v2) = a.T[:, :, None], b.T.copy()
    shared, height = np.minimum(x2, u2), np.minimum(y2, v2)
    shared -= np.maximum(x1, u1)
    height -= np.maximum(y1, v1)
    np.maximum(shared, 0, out=shared)
    shared *= np.maximum(height, 0, out=height)
    union = np.subtract((x2 - x1) * (y2 - y1), shared, out=height)
    union += (u2 - u1) * (v2 - v1)
    return np.asarray(np.divide(shared, union, out=shared))


def cosine_similarity(a: Array, b: Array) -> Array:
    return np.asarray(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)))


def dequantize_groups(q: Array, step: Array, zero: Array) -> Array:
    y = np.subtract(q, zero[:, None], dtype=np.float32)
    y *= step[:, None]
    return np.asarray(y)


def huber_loss(guess: Array, truth: Array) -> Array:
    miss = guess - truth
    near = np.minimum(np.abs(miss, out=miss), 1)
    return np.asarray((np.vecdot(near, miss) - np.vecdot(near, near) / 2) / guess.shape[1])


def gated_residual(x: Array, gate: Array, skip: Array) -> Array:
    y = x * (1 / (1 + np.exp(-gate)))[..., None, None]
    y += skip
    return np.asarray(np.maximum(y, 0, out=y))


def sobel(x: Array) -> Array:
    down, along = x[:-1] + x[1:], x[:, :-1] + x[:, 1:]
    down, along = down[:-1] + down[1:], along[:, :-1] + along[:, 1:]
    y, rise = down[:, 2:] - down[:, :-2], along[2:] - along[:-2]
    y *= y
    y += np.square(rise, out=rise)
    return np.asarray(np.sqrt(y, out=y))


def kl_divergence(p: Array, q: Array) -> Array:
    ratio = p / q
    return np.asarray(np.vecdot(p, np.log(ratio, out=ratio)))


def space_to_depth(x: Array) -> Array:
    n, c, h, w = x.shape
    blocks = x.reshape(n, c, h // 2, 2, w // 2, 2)
    return blocks.transpose(0, 1, 3, 5, 2, 4).reshape(n, 4 * c, h // 2, w // 2)


def global_response_norm(x: Array, gamma: Array, beta: Array) -> Array:
    size = np.sqrt(np.einsum("npc,npc->nc", x, x))[:, None]
    y = x * (1 + gamma * size / (size.mean(-1, keepdims=True) + 1e-6))
    y += beta
    return np.asarray(y)


def geglu(x: Array) -> Array:
    value, gate = np.split(x, 2, axis=1)
    y = gate * gate
    y *= 0.7978846 * 0.044715
    y += 0.7978846
    y *= gate
    np.tanh(y, out=y)
    y += 1
    y *= gate
    y *= value
    return np.asarray(np.multiply(y, 0.5, out=y))


def decibels(z: Array) -> Array:
    squares = z * z
    y = squares[..., 0] + squares[..., 1]
    y += 1e-10
    return np.asarray(np.multiply(np.log(y, out=y), 4.3429448, out=y))


def alpha_blend(top: Array, under: Array) -> Array:
    alpha = top[..., 3:].astype(np.uint16).repeat(3, 2)
    y = top[..., :3] * alpha
    y += under * np.subtract(255, alpha, out=alpha)
    y += 127
    return np.asarray(np.floor_divide(y, 255, out=y).astype(np.uint8))


def embedding_norm(ids: Array, words: Array, positions: Array, gamma: Array, beta: Array) -> Array:
    return add_layer_norm(words.take(ids, 0), positions, gamma, beta)


def upsample_add(fine: Array, coarse: Array) -> Array:
    n, c, h, w = coarse.shape
    y = fine.reshape(n, c, h, 2, 2 * w) + coarse.repeat(2, 3)[:, :, :, None]
    return np.asarray(y.reshape(fine.shape))


def requantize(sums: Array, bias: Array, scale: Array) -> Array:
    y = np.multiply(sums + bias, scale, dtype=np.float32)
    return np.asarray(np.rint(y, out=y).clip(-128, 127, out=y).astype(np.int8))


def causal_conv(x: Array, weight: Array, bias: Array) -> Array:
    z = x * weight[:, 3:] + bias[:, None]
    for lag in (1, 2, 3):
        z[..., lag:] += x[..., :-lag] * weight[:, 3 - lag, None]
    z /= 1 + np.exp(-z)
    return np.asarray(z)


def mean_pool(tokens: Array, mask: Array) -> Array:
    total = (mask[:, None] @ tokens)[:, 0]
    return np.asarray(total / np.sqrt(np.vecdot(total, total))[:, None].clip(1e-12))


def window_softmax(scores: Array, bias: Array) -> Array:
    z = scores * 0.125
    z += bias
    return softmax(z)


def pixel_labels(logits: Array) -> Pair:
    e = logits - logits.max(1, keepdims=True)
    return logits.argmax(1), 1 / np.exp(e, out=e).sum(1)


def cost_volume(left: Array, right: Array) -> Array:
    n, channels, h, w = left.shape
    y = np.empty((n, 9, h, w), np.float32)
    for d in range(9):
        np.einsum("nchw,nchw->nhw", left, right[..., d : d + w], out=y[:, d])
    y /= channels
    return y
