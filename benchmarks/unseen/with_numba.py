"""Each as loops in float32, ordered so that Numba can vectorise the innermost."""

import math

import numpy as np

from benchmarks.workloads import Array

f32 = np.float32


def voxel_keys(points: Array) -> Array:
    flat, keys = points.ravel(), np.empty(len(points), np.int32)
    for n in range(len(keys)):
        key = np.int32(0)
        for d in range(3):
            cell = min(max(np.floor((flat[3 * n + d] + f32(4)) / f32(0.0625)), f32(0)), f32(127))
            key = np.int32(key * 128 + np.int32(cell))
        keys[n] = key
    return keys


def group_max(features: Array, index: Array) -> Array:
    y = np.full_like(features, -1e30)
    for n in range(len(y)):
        into, own = y[n], features[n]
        for k in range(index.shape[1]):
            row = features[index[n, k]]
            for c in range(len(row)):
                into[c] = max(into[c], row[c] - own[c])
    return y


def rotate(quaternions: Array, vectors: Array) -> Array:
    q, v, out = quaternions.ravel(), vectors.ravel(), np.empty(vectors.size, f32)
    for n in range(len(vectors)):
        w, a, b, c = q[4 * n], q[4 * n + 1], q[4 * n + 2], q[4 * n + 3]
        x, y, z = v[3 * n], v[3 * n + 1], v[3 * n + 2]
        r, s, t = f32(2) * (b * z - c * y), f32(2) * (c * x - a * z), f32(2) * (a * y - b * x)
        out[3 * n] = x + w * r + b * t - c * s
        out[3 * n + 1] = y + w * s + c * r - a * t
        out[3 * n + 2] = z + w * t + a * s - b * r
    return out.reshape(-1, 3)


def log_mel(spectrum: Array, filters: Array) -> Array:
    flat, power = spectrum.ravel(), np.empty(spectrum.size // 2, f32)
    for at in range(len(power)):
        power[at] = flat[2 * at] ** 2 + flat[2 * at + 1] ** 2
    return np.log(np.maximum(power.reshape(len(spectrum), -1) @ filters, f32(1e-10)))


def resample(x: Array) -> Array:
    y = np.empty((len(x), (x.shape[1] - 1) * 2 // 3), f32)
    for b in range(len(x)):
        row, into = x[b], y[b]
        for t in range(len(into)):
            at = f32(t) * f32(1.5)
            left = np.uint32(at)
            into[t] = row[left] + (at - f32(left)) * (row[left + np.uint32(1)] - row[left])
    return y


def difference(frames: Array) -> Array:
    y = np.empty((len(frames), 256), f32)
    for b in range(len(frames)):
        first = frames[b, :-256]
        for lag in range(256):
            later, total = frames[b, lag:], f32(0)
            for t in range(len(first)):
                total += (first[t] - later[t]) ** 2
            y[b, lag] = total
    return y


def page_rank(rank: Array, degree: Array, starts: Array, sources: Array) -> Array:
    y, shares = np.empty_like(rank), rank / degree
    for v in range(len(y)):
        total = f32(0)
        for e in range(starts[v], starts[v + 1]):
            total += shares[sources[e]]
        y[v] = f32(0.15 / len(y)) + f32(0.85) * total
    return y


def radial_basis(position: Array, edges: Array, centres: Array) -> Array:
    y = np.empty((edges.shape[1], len(centres)), f32)
    for e in range(len(y)):
        a, b = position[edges[0, e]], position[edges[1, e]]
        length = np.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)
        for k in range(len(centres)):
            y[e, k] = np.exp(f32(-0.5) * (length - centres[k]) ** 2)
    return y


def heatmap(centres: Array, sigma: Array) -> Array:
    y = np.zeros((128, 128), f32)
    for k in range(len(sigma)):
        scale = f32(-0.5) / sigma[k] ** 2
        for i in range(128):
            for j in range(128):
                square = (f32(j) - centres[k, 0]) ** 2 + (f32(i) - centres[k, 1]) ** 2
                y[i, j] = max(y[i, j], np.exp(square * scale))
    return y


def best_score(head: Array) -> Array:
    score = np.zeros(len(head), f32)
    for n in range(len(head)):
        present = f32(1) / (f32(1) + np.exp(-head[n, 4]))
        for c in range(5, head.shape[1]):
            score[n] = max(score[n], present / (f32(1) + np.exp(-head[n, c])))
    return score


def mixture(x: Array, mean: Array, var: Array, weight: Array) -> Array:
    constant = np.log(weight) - f32(0.5) * np.log(f32(2 * math.pi) * var).sum(1)
    y, each, scale = np.empty(len(x), f32), np.empty_like(weight), f32(-0.5) / var
    for n in range(len(x)):
        for k in range(len(each)):
            total = constant[k]
            for d in range(x.shape[1]):
                total += (x[n, d] - mean[k, d]) ** 2 * scale[k, d]
            each[k] = total
        top, total = each.max(), f32(0)
        for k in range(len(each)):
            total += np.exp(each[k] - top)
        y[n] = top + np.log(total)
    return y


def rolling_score(x: Array) -> Array:
    y = np.empty((len(x), x.shape[1] - 19), f32)
    for b in range(len(x)):
        row, into = x[b], y[b]
        for t in range(len(into)):
            mean = var = f32(0)
            for k in range(20):
                mean += row[t + k] / f32(20)
            for k in range(20):
                var += (row[t + k] - mean) ** 2
            into[t] = (row[t + 19] - mean) / np.sqrt(var / f32(20))
    return y
