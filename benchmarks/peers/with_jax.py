"""JAX under `jit`, on arrays already on its device. It takes its threads from the affinity."""

import functools

import jax
import jax.numpy as jnp

from benchmarks.peers import Prepared
from benchmarks.workloads import Array, Workload

Pair = tuple[jax.Array, jax.Array]

jax.config.update("jax_cpu_enable_async_dispatch", False)


def prepare(workload: Workload, inputs: list[Array], threads: int) -> Prepared:
    function = jax.jit(functools.partial(globals()[workload.operator], **workload.attrs))
    arguments = [jnp.array(x) for x in inputs]
    return Prepared(lambda: jax.block_until_ready(function(*arguments)))


def _first_peak(x: jax.Array, axis: int) -> Pair:
    # XLA vectorises these two reductions, and not the one of `argmax`.
    value = x.max(axis, keepdims=True)
    positions = jax.lax.broadcasted_iota(jnp.int32, x.shape, axis % x.ndim)
    return jnp.where(x == value, positions, x.shape[axis]).min(axis), value.squeeze(axis)


def pair(a: jax.Array, b: jax.Array) -> Pair:
    return a + 2, b * 3


def argmax(x: jax.Array) -> Pair:
    return _first_peak(x, -1)


def argmax_columns(x: jax.Array) -> Pair:
    return _first_peak(x, 0)


def mean_var(x: jax.Array) -> Pair:
    return x.mean(-1), x.var(-1)


def softmax(x: jax.Array) -> jax.Array:
    return jax.nn.softmax(x)


def add_layer_norm(
    x: jax.Array, residual: jax.Array, gamma: jax.Array, beta: jax.Array
) -> jax.Array:
    return jax.nn.standardize(x + residual, epsilon=1e-5) * gamma + beta


def rms_norm(x: jax.Array, gamma: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + 1e-6) * gamma).astype(x.dtype)


def swiglu(gate: jax.Array, up: jax.Array) -> jax.Array:
    return jnp.asarray(jax.nn.silu(gate) * up)


def rope(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    a, b = jnp.split(x, 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def decode_bbox_v2(boxes: jax.Array, anchors: jax.Array, scales: tuple[float, ...]) -> jax.Array:
    ty, tx, th, tw = (boxes[:, k] / scales[k] for k in range(4))
    y0, x0, y1, x1 = anchors.T
    ha, wa = y1 - y0, x1 - x0
    cy, cx = (ty + 0.5) * ha + y0, (tx + 0.5) * wa + x0
    h, w = jnp.exp(th) * ha * 0.5, jnp.exp(tw) * wa * 0.5
    return jnp.stack([cy - h, cx - w, cy + h, cx + w], 1)


def normalize_image(image: jax.Array, mean: jax.Array, std: jax.Array) -> jax.Array:
    return (image.transpose(0, 3, 1, 2) - mean[:, None, None]) / std[:, None, None]


def to_blocked(x: jax.Array) -> jax.Array:
    n, c, h, w = x.shape
    return x.reshape(n, c // 16, 16, h, w).transpose(0, 1, 3, 4, 2)


def embedding_bag(table: jax.Array, ids: jax.Array) -> jax.Array:
    return table[ids].mean(1)


def depthwise_conv(x: jax.Array, weight: jax.Array, bias: jax.Array) -> jax.Array:
    # Nine shifted products fuse into one loop, which beats XLA's grouped convolution.
    h, w = x.shape[2:]
    padded = jnp.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    shifts = [(r, s) for r in range(3) for s in range(3)]
    taps = (padded[..., r : r + h, s : s + w] * weight[:, r, s, None, None] for r, s in shifts)
    return sum(taps, bias[:, None, None])


def nearest_centroid(points: jax.Array, centroids: jax.Array) -> Pair:
    label, score = _first_peak(2 * points @ centroids.T - (centroids**2).sum(1), 1)
    return label, (points**2).sum(1) - score


def matmul_gelu(x: jax.Array, weight: jax.Array, bias: jax.Array) -> jax.Array:
    return jax.nn.gelu(x @ weight + bias, approximate=False)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jax.nn.logsumexp(logits, 1) - logits[jnp.arange(len(labels)), labels]


def max_pool(x: jax.Array) -> jax.Array:
    window = (1, 1, 2, 2)
    return jnp.asarray(jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID"))


def instance_norm(x: jax.Array, gamma: jax.Array, beta: jax.Array) -> jax.Array:
    planes = jax.nn.standardize(x.reshape(*x.shape[:2], -1), epsilon=1e-5)
    return jnp.maximum(planes * gamma[:, None] + beta[:, None], 0).reshape(x.shape)


def quantize_rows(x: jax.Array) -> Pair:
    step = jnp.abs(x).max(1) / 127
    return jnp.round(x * (1 / step[:, None])).astype(jnp.int8), step


def lstm_cell(gates: jax.Array, cell: jax.Array) -> Pair:
    entry, forget, new, out = jnp.split(gates, 4, 1)
    next_cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(entry) * jnp.tanh(new)
    return jax.nn.sigmoid(out) * jnp.tanh(next_cell), next_cell


def adam_step(
    weight: jax.Array, gradient: jax.Array, m: jax.Array, v: jax.Array
) -> tuple[jax.Array, ...]:
    m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
    return weight - 0.01 * m / (jnp.sqrt(v) + 1e-8), m, v


def response_norm(x: jax.Array) -> jax.Array:
    squares = jnp.pad(x * x, [(0, 0), (2, 2), (0, 0), (0, 0)])
    return x / (2 + 0.1 * sum(squares[:, k : k + x.shape[1]] for k in range(5))) ** 0.75


def nv12_to_rgb(luma: jax.Array, chroma: jax.Array) -> jax.Array:
    y = luma.astype(jnp.int32) * 298 + (128 - 298 * 16)
    u, v = (chroma[..., k].astype(jnp.int32).repeat(2, 0).repeat(2, 1) - 128 for k in (0, 1))
    planes = [((y + x) >> 8).clip(0, 255) for x in (409 * v, -100 * u - 208 * v, 516 * u)]
    return jnp.stack(planes, 2).astype(jnp.uint8)


def batch_norm(x: jax.Array, gamma: jax.Array, beta: jax.Array) -> jax.Array:
    return jax.nn.standardize(x, 0, epsilon=1e-5) * gamma + beta


def top_two(x: jax.Array) -> Pair:
    at, first = _first_peak(x, 1)
    return first, jnp.where(jnp.arange(x.shape[1]) == at[:, None], -jnp.inf, x).max(1)


def box_iou(a: jax.Array, b: jax.Array) -> jax.Array:
    (x1, y1, x2, y2), (u1, v1, u2, v2) = a.T[:, :, None], b.T
    width = jnp.maximum(jnp.minimum(x2, u2) - jnp.maximum(x1, u1), 0)
    shared = width * jnp.maximum(jnp.minimum(y2, v2) - jnp.maximum(y1, v1), 0)
    return shared / ((x2 - x1) * (y2 - y1) + (u2 - u1) * (v2 - v1) - shared)


def cosine_similarity(a: jax.Array, b: jax.Array) -> jax.Array:
    return (a * b).sum(1) / jnp.sqrt((a * a).sum(1) * (b * b).sum(1))


def dequantize_groups(q: jax.Array, step: jax.Array, zero: jax.Array) -> jax.Array:
    return (q.astype(jnp.float32) - zero[:, None]) * step[:, None]


def huber_loss(guess: jax.Array, truth: jax.Array) -> jax.Array:
    miss = jnp.abs(guess - truth)
    return jnp.where(miss < 1, 0.5 * miss * miss, miss - 0.5).mean(1)


def gated_residual(x: jax.Array, gate: jax.Array, skip: jax.Array) -> jax.Array:
    return jnp.maximum(x * jax.nn.sigmoid(gate)[..., None, None] + skip, 0)


def sobel(x: jax.Array) -> jax.Array:
    down, along = x[:-2] + 2 * x[1:-1] + x[2:], x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return jnp.sqrt((down[:, 2:] - down[:, :-2]) ** 2 + (along[2:] - along[:-2]) ** 2)


def kl_divergence(p: jax.Array, q: jax.Array) -> jax.Array:
    return (p * jnp.log(p / q)).sum(1)


def space_to_depth(x: jax.Array) -> jax.Array:
    n, c, h, w = x.shape
    blocks = x.reshape(n, c, h // 2, 2, w // 2, 2)
    return blocks.transpose(0, 1, 3, 5, 2, 4).reshape(n, 4 * c, h // 2, w // 2)


def global_response_norm(x: jax.Array, gamma: jax.Array, beta: jax.Array) -> jax.Array:
    size = jnp.sqrt((x * x).sum(1, keepdims=True))
    return x * (1 + gamma * size / (size.mean(-1, keepdims=True) + 1e-6)) + beta


def geglu(x: jax.Array) -> jax.Array:
    value, gate = jnp.split(x, 2, axis=1)
    return value * jax.nn.gelu(gate)


def decibels(z: jax.Array) -> jax.Array:
    return 4.3429448 * jnp.log(z[..., 0] ** 2 + z[..., 1] ** 2 + 1e-10)


def alpha_blend(top: jax.Array, under: jax.Array) -> jax.Array:
    alpha = top[..., 3:].astype(jnp.uint16)
    return ((top[..., :3] * alpha + under * (255 - alpha) + 127) // 255).astype(jnp.uint8)


def embedding_norm(
    ids: jax.Array, words: jax.Array, positions: jax.Array, gamma: jax.Array, beta: jax.Array
) -> jax.Array:
    return add_layer_norm(words[ids], positions, gamma, beta)


def upsample_add(fine: jax.Array, coarse: jax.Array) -> jax.Array:
    return fine + coarse.repeat(2, 2).repeat(2, 3)


def requantize(sums: jax.Array, bias: jax.Array, scale: jax.Array) -> jax.Array:
    return jnp.round((sums + bias) * scale).clip(-128, 127).astype(jnp.int8)


def causal_conv(x: jax.Array, weight: jax.Array, bias: jax.Array) -> jax.Array:
    padded, steps = jnp.pad(x, [(0, 0), (0, 0), (3, 0)]), x.shape[2]
    taps = (padded[..., k : k + steps] * weight[:, k, None] for k in range(4))
    return jnp.asarray(jax.nn.silu(sum(taps, bias[:, None])))


def mean_pool(tokens: jax.Array, mask: jax.Array) -> jax.Array:
    total = jnp.einsum("btd,bt->bd", tokens, mask)
    return total / jnp.maximum(jnp.linalg.norm(total, axis=1, keepdims=True), 1e-12)


def window_softmax(scores: jax.Array, bias: jax.Array) -> jax.Array:
    return softmax(scores * 0.125 + bias)


def pixel_labels(logits: jax.Array) -> Pair:
    return logits.argmax(1), 1 / jnp.exp(logits - logits.max(1, keepdims=True)).sum(1)


def cost_volume(left: jax.Array, right: jax.Array) -> jax.Array:
    w = left.shape[3]
    return jnp.stack([(left * right[..., d : d + w]).mean(1) for d in range(9)], 1)
