"""Each as loops in float32, ordered so that Numba can vectorise the innermost."""

import math

import numpy as np

from benchmarks.workloads import Array

f32 = np.float32


def plane_residual(points: Array, target: Array, normals: Array, match: Array) -> Array:
    y = np.empty(len(points), f32)
    for n in range(len(y)):
        m, total = match[n], f32(0)
        for d in range(3):
            total += (points[n, d] - target[m, d]) * normals[m, d]
        y[n] = total
    return y


def local_covariance(groups: Array) -> Array:
    y, count = np.empty((len(groups), 3, 3), f32), groups.shape[1]
    for n in range(len(y)):
        flat, cx, cy, cz = groups[n].ravel(), f32(0), f32(0), f32(0)
        for k in range(count):
            cx, cy, cz = cx + flat[3 * k], cy + flat[3 * k + 1], cz + flat[3 * k + 2]
        share = f32(1 / count)
        aa = ab = ac = bb = bc = cc = f32(0)
        for k in range(count):
            a, b = flat[3 * k] - cx * share, flat[3 * k + 1] - cy * share
            c = flat[3 * k + 2] - cz * share
            aa, ab, ac = aa + a * a, ab + a * b, ac + a * c
            bb, bc, cc = bb + b * b, bc + b * c, cc + c * c
        for at, total in enumerate((aa, ab, ac, ab, bb, bc, ac, bc, cc)):
            y[n, at // 3, at % 3] = total * share
    return y


def fourier_features(points: Array, frequency: Array) -> Array:
    return np.sin(points.reshape(-1, 3, 1) * frequency)


def overlap_add(frames: Array, window: Array) -> Array:
    half = len(window) // 2
    y, falling = np.empty((len(frames) - 1, half), f32), window[half:]
    for f in range(len(y)):
        old, new, into = frames[f, half:], frames[f + 1], y[f]
        for t in range(half):
            into[t] = old[t] * falling[t] + new[t] * window[t]
    return y


def flatness(power: Array) -> Array:
    y, count = np.empty(len(power), f32), power.shape[1]
    for t in range(len(y)):
        logs = total = f32(0)
        for f in range(count):
            logs, total = logs + np.log(power[t, f]), total + power[t, f]
        y[t] = np.exp(logs / f32(count)) * f32(count) / total
    return y


def compress(x: Array) -> Array:
    level = f32(20) * np.log10(np.abs(x) + f32(1e-6))
    return x * np.exp(np.maximum(level + f32(20), f32(0)) * f32(-0.75 / 20 * math.log(10)))


def graph_attention(source: Array, target: Array, edge: Array) -> Array:
    y = np.empty(edge.shape, f32)
    for i in range(len(y)):
        row, total = y[i], f32(0)
        for j in range(len(row)):
            raw = source[i] + target[j]
            row[j] = max(raw, f32(0.2) * raw) if edge[i, j] else f32(-1e30)
        top = row.max()
        for j in range(len(row)):
            row[j] = np.exp(row[j] - top) if edge[i, j] else f32(0)
            total += row[j]
        row *= f32(1) / total
    return y


def translation_score(head: Array, relation: Array, entity: Array) -> Array:
    y, queries = np.empty((len(head), len(entity)), f32), head + relation
    for v in range(len(entity)):
        for q in range(len(queries)):
            total = f32(0)
            for d in range(entity.shape[1]):
                total += abs(queries[q, d] - entity[v, d])
            y[q, v] = total
    return y


def expected_sides(logits: Array) -> Array:
    rows = logits.reshape(-1, logits.shape[2])
    y = np.empty(len(rows), f32)
    for n in range(len(rows)):
        top, weighted, total = rows[n].max(), f32(0), f32(0)
        for b in range(rows.shape[1]):
            weight = np.exp(rows[n, b] - top)
            weighted, total = weighted + f32(b) * weight, total + weight
        y[n] = weighted / total
    return y.reshape(-1, 4)


def mask_iou(a: Array, b: Array) -> Array:
    y = np.empty((len(a), len(b)), f32)
    for i in range(len(a)):
        for j in range(len(b)):
            both = either = np.int32(0)
            for p in range(a.shape[1]):
                both = np.int32(both + (a[i, p] & b[j, p]))
                either = np.int32(either + (a[i, p] | b[j, p]))
            y[i, j] = both / either
    return y


def bootstrap(x: Array, draws: Array) -> Array:
    y = np.empty(len(draws), f32)
    for r in range(len(y)):
        total = f32(0)
        for n in range(len(x)):
            total += x[np.uint32(draws[r, n])]
        y[r] = total / f32(len(x))
    return y


def kendall(x: Array, z: Array) -> Array:
    y, count = np.empty(len(x), f32), x.shape[1]
    for b in range(len(y)):
        u, v, total = x[b], z[b], np.int32(0)
        for i in range(count):
            for j in range(i):
                total = np.int32(total + (1 if (u[i] - u[j]) * (v[i] - v[j]) > 0 else -1))
        y[b] = total / (count * (count - 1) / 2)
    return y
