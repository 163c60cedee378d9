"""Bundled operators as plain NumPy loops in float64, with their inputs.

`inputs(m, n, rng)` gives arrays and attributes. Floats are multiples of 1/8, so ties are real.
"""

import itertools
import math

import numpy as np
from kernels import contractions

CASES = {}


def case(inputs):
    def register(loops):
        CASES[loops.__name__] = inputs, loops
        return loops

    return register


def eighths(rng, *shape, low=-2, high=2):
    return (rng.integers(8 * low, 8 * high + 1, shape) / 8).astype(np.float32)


def boxes(rng, count):
    corners = eighths(rng, count, 2, low=-2, high=6)
    return np.hstack([corners, corners + eighths(rng, count, 2, low=1, high=6)])


@case(lambda m, n, rng: ([eighths(rng, 2, m + 3, n), eighths(rng, 2, m, n)], {"start": 2}))
def append_cache(cache, new, start):
    return np.concatenate([cache[:, :start], new, cache[:, start + new.shape[1] :]], axis=1)


@case(lambda m, n, rng: ([eighths(rng, m, 2, n)], {"axis": (m + n) % 6 - 3}))
def cumsum(x, axis):
    return x.cumsum(axis)


def sampled(plane, v, u):
    """Of the first two axes, with zeros around them."""
    total = np.zeros(plane.shape[2:])
    for i, j in itertools.product(*((math.floor(x), math.floor(x) + 1) for x in (v, u))):
        if 0 <= i < plane.shape[0] and 0 <= j < plane.shape[1]:
            total += (1 - abs(v - i)) * (1 - abs(u - j)) * plane[i, j]
    return total


@case(lambda m, n, rng: ([eighths(rng, 2, m, 3, n % 5), eighths(rng, 2, 3, n, 2) * 0.625], {}))
def grid_sample(x, grid):
    y, (height, width) = np.zeros((*x.shape[:2], *grid.shape[1:3])), x.shape[2:]
    for b, p, q in np.ndindex(grid.shape[:3]):
        u, v = ((grid[b, p, q] + 1) * (width, height) - 1) / 2
        y[b, :, p, q] = sampled(x[b].transpose(1, 2, 0), v, u)
    return y


@case(lambda m, n, rng: ([eighths(rng, 2, 2, m, n + 1), rng.random((m % 2 or m, n + 1)) < 0.7], {}))
def masked_softmax(scores, mask):
    weights = np.exp(scores) * mask
    return weights / weights.sum(-1, keepdims=True)


@case(lambda m, n, rng: ([boxes(rng, m * n), eighths(rng, m * n)], {"limit": 0.25}))
def nms(boxes, scores, limit):
    keep, areas = np.zeros(len(boxes), bool), (boxes[:, 2:] - boxes[:, :2]).prod(1)
    for i in np.argsort(-scores, kind="stable"):
        low, high = (
            np.maximum(boxes[i], boxes[keep])[:, :2],
            np.minimum(boxes[i], boxes[keep])[:, 2:],
        )
        shared = (high - low).clip(0).prod(1)
        keep[i] = not (shared / (areas[i] + areas[keep] - shared) > limit).any()
    return keep


@case(
    lambda m, n, rng: (
        [eighths(rng, 30 * m, n), rng.integers(0, 3, 30 * m)],
        {"rows": 4, "reduce": ["sum", "mean"][n % 2]},
    )
)
def scatter_reduce(source, index, rows, reduce):
    groups = [source[index == row] for row in range(rows)]
    return np.array([x.sum(0) / (max(len(x), 1) if reduce == "mean" else 1) for x in groups])


def _scan_inputs(m, n, rng):
    x, dt = eighths(rng, 2, m, n), eighths(rng, 2, m, n, low=0, high=1)
    return [x, dt, eighths(rng, n, 3, high=0), *eighths(rng, 2, 2, m, 3)], {}


@case(_scan_inputs)
def selective_scan(x, dt, a, write, read):
    h, y = np.zeros((len(x), *a.shape)), np.zeros_like(x)
    for b, t in np.ndindex(x.shape[:2]):
        h[b] = np.exp(dt[b, t, :, None] * a) * h[b] + np.outer(dt[b, t] * x[b, t], write[b, t])
        y[b, t] = h[b] @ read[b, t]
    return y, h


@case(lambda m, n, rng: ([eighths(rng, m, n * n + 1)], {"count": n // 2 + 1}))
def top_k(x, count):
    at = np.argsort(-x, kind="stable")[:, :count]
    return at, np.take_along_axis(x, at, 1)


def _delta_inputs(m, n, rng):
    q, k = eighths(rng, 2, 1, m, 2, 5)
    return [q, k / 4, eighths(rng, 1, m, 2, n), *eighths(rng, 2, 1, m, 2, low=0, high=1)], {}


@case(_delta_inputs)
def gated_delta_rule(q, k, v, decay, beta):
    s, y = np.zeros((len(q), *q.shape[2:], v.shape[3])), np.zeros_like(v)
    for b, t, h in np.ndindex(decay.shape):
        key, rate = k[b, t, h], beta[b, t, h]
        forgetting = decay[b, t, h] * (np.eye(len(key)) - rate * np.outer(key, key))
        s[b, h] = forgetting @ s[b, h] + rate * np.outer(key, v[b, t, h])
        y[b, t, h] = q[b, t, h] @ s[b, h]
    return y, s


@case(
    lambda m, n, rng: (
        [eighths(rng, n % 5), np.float32([2, -1, 0.5][: 1 + m % 3]), eighths(rng, m, 5 * n)],
        {},
    )
)
def lfilter(b, a, x):
    y = np.zeros_like(x)
    for t in range(x.shape[1]):
        given = sum(weight * x[:, t - k] for k, weight in enumerate(b[: t + 1]))
        made = sum(weight * y[:, t - k] for k, weight in enumerate(a[: t + 1]) if k)
        y[:, t] = (given - made) / a[0]
    return y


@case(lambda m, n, rng: ([eighths(rng, m, n), rng.random((m, n)) < 0.2], {"gamma": 0.75}))
def discounted_returns(reward, done, gamma):
    gain, later = np.zeros_like(reward), 0
    for t in reversed(range(len(reward))):
        gain[t] = later = reward[t] + gamma * later * ~done[t]
    return gain


@case(lambda m, n, rng: ([eighths(rng, m, n + 1), eighths(rng, m, n % 7 + 1)], {}))
def dtw(x, y):
    d = np.full((x.shape[1] + 1, y.shape[1] + 1, len(x)), np.inf)
    d[0, 0] = 0
    for i, j in np.ndindex(x.shape[1], y.shape[1]):
        d[i + 1, j + 1] = (x[:, i] - y[:, j]) ** 2 + np.min([d[i, j], d[i + 1, j], d[i, j + 1]], 0)
    return d[-1, -1]


def _ctc_inputs(m, n, rng):
    lengths = rng.integers(0, n + 1, m), rng.integers(0, n // 2 + 1, m)
    return [eighths(rng, m, n, 4, high=0), rng.integers(1, 4, (m, n // 2)), *lengths], {}


@case(_ctc_inputs)
def ctc_loss(log_probs, targets, frames, length):
    """With probabilities, for the paths that end in a blank and those that end in a label."""
    loss = np.zeros(len(frames))
    for b, labels in enumerate(row[:count] for row, count in zip(targets, length, strict=True)):
        blank, label = np.eye(len(labels) + 1)[0], np.zeros(len(labels) + 1)
        differs = labels != np.r_[-1, labels[:-1]][: len(labels)]
        for p in np.exp(log_probs[b, : frames[b]]):
            ways = label[1:] + blank[:-1] + label[:-1] * differs
            blank, label = (blank + label) * p[0], np.r_[0, ways * p[labels]]
        loss[b] = -np.log(blank[-1] + label[-1])
    return loss


@case(lambda m, n, rng: ([eighths(rng, m, m % 5 + 1, n + 1), eighths(rng, n + 1, n + 1)], {}))
def viterbi(emissions, transitions):
    paths, scores = np.zeros(emissions.shape[:2], int), np.zeros(len(emissions))
    for b, (best, *later) in enumerate(emissions):
        routes = [[state] for state in range(len(best))]
        for emitted in later:
            ways = best[:, None] + transitions
            routes = [[*routes[i], j] for j, i in enumerate(ways.argmax(0))]
            best = ways.max(0) + emitted
        paths[b], scores[b] = routes[best.argmax()], best.max()
    return paths, scores


@case(lambda m, n, rng: ([eighths(rng, m * n * n)], {"bins": 4, "low": -1.0, "high": 1.0}))
def histogram(x, bins, low, high):
    return np.histogram(x, bins, (low, high))[0]


@case(lambda m, n, rng: ([rng.random(m * n) < 0.4], {}))
def nonzero(x):
    return np.r_[np.flatnonzero(x), np.full((~x).sum(), -1)], x.sum()


@case(lambda m, n, rng: ([eighths(rng, 2, m, n)], {}))
def median_filter(x):
    y = np.zeros_like(x)
    for i, j in np.ndindex(x.shape[1:]):
        rows, columns = (
            np.clip([k - 1, k, k + 1], 0, n - 1) for k, n in zip((i, j), x.shape[1:], strict=True)
        )
        y[:, i, j] = np.median(x[:, rows][:, :, columns], (1, 2))
    return y


@case(lambda m, n, rng: ([eighths(rng, m, n + 1, 3)], {"count": n // 2 + 1}))
def farthest_points(points, count):
    chosen = np.zeros((len(points), count), int)
    for b, t in itertools.product(range(len(points)), range(1, count)):
        gaps = ((points[b, :, None] - points[b, chosen[b, :t]]) ** 2).sum(-1)
        chosen[b, t] = gaps.min(1).argmax()
    return chosen


@case(
    lambda m, n, rng: (
        [eighths(rng, 2, n, 5, 6), boxes(rng, m), rng.integers(0, 2, m)],
        {"size": 2, "samples": 1 + n % 2, "scale": 0.5 * (1 + m % 2)},
    )
)
def roi_align(x, boxes, image, size, samples, scale):
    y, limits = np.zeros((len(boxes), x.shape[1], size, size)), np.array(x.shape[:1:-1])
    for r, i, j in np.ndindex(len(boxes), size * samples, size * samples):
        first, last = boxes[r].reshape(2, 2) * scale - 0.5
        place = first + (last - first) * (np.array([j, i]) + 0.5) / (size * samples)
        if (place >= -1).all() and (place <= limits).all():
            u, v = place.clip(0, limits - 1)
            y[r, :, i // samples, j // samples] += sampled(x[image[r]].transpose(1, 2, 0), v, u)
    return y / samples**2


def _attention_inputs(m, n, rng):
    points, weights = eighths(rng, 1, m, 2, 2, 3, 2, low=0, high=1), eighths(rng, 1, m, 2, 2, 3)
    return [eighths(rng, 1, 14, 2, n), np.array([[3, 4], [2, 1]]), points, weights], {}


@case(_attention_inputs)
def deformable_attention(value, sizes, points, weights):
    maps = np.split(value, sizes.prod(1).cumsum()[:-1], axis=1)
    y = np.zeros((*weights.shape[:3], value.shape[3]))
    for b, q, m, level, p in np.ndindex(weights.shape):
        u, v = points[b, q, m, level, p] * sizes[level, ::-1] - 0.5
        plane = maps[level][b, :, m].reshape(*sizes[level], value.shape[3])
        y[b, q, m] += weights[b, q, m, level, p] * sampled(plane, v, u)
    return y


def threefry(key, counter):
    """The first word of Threefry-2x32-20, for a key and a counter of 64 bits."""
    keys = [key % 2**32, key >> 32]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = counter + keys[0], (counter >> 32) + keys[1]
    for step, turn in zip(range(1, 21), itertools.cycle([13, 15, 26, 6, 17, 29, 16, 24])):
        a, b = (a + b) % 2**32, b % 2**32
        b = (b << turn | b >> (32 - turn)) % 2**32 ^ a
        if step % 4 == 0:
            a, b = a + keys[step // 4 % 3], b + keys[(step // 4 + 1) % 3] + step // 4
    return a % 2**32


@case(lambda m, n, rng: ([eighths(rng, m, n)], {"p": 0.25, "seed": 2**40 + n}))
def dropout(x, p, seed):
    kept = [threefry(seed, at) >= p * 2**32 for at in range(x.size)]
    return x * np.reshape(kept, x.shape) / (1 - p)


def _conv_inputs(m, n, rng):
    inputs = [eighths(rng, 2, 6, m + 2, n + 1), eighths(rng, 18, 3, 3, 2), eighths(rng, 18)]
    return inputs, {"stride": [1, 2], "padding": [1, 1]}


def _heads(m, n, rng):
    shapes = (2, 4, m, 9), (2, 2, m + n, 9), (2, 2, m + n, 5)
    return [eighths(rng, *shape) for shape in shapes], {"causal": True}


case(lambda m, n, rng: ([eighths(rng, 2, m, n), eighths(rng, 19, n)], {}))(contractions.linear)
case(_conv_inputs)(contractions.conv)
case(_heads)(contractions.attention)
