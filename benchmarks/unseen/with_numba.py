"""Each as loops in float32, ordered so that Numba can vectorise the innermost."""

import math

import numpy as np

from benchmarks.workloads import Array

f32 = np.float32


def ball_count(queries: Array, points: Array) -> Array:
    count, (xs, ys, zs) = np.empty(len(queries), np.int32), points.T.copy()
    for i in range(len(queries)):
        x, y, z, near = queries[i, 0], queries[i, 1], queries[i, 2], np.int32(0)
        for j in range(len(xs)):
            is_near = (xs[j] - x) ** 2 + (ys[j] - y) ** 2 + (zs[j] - z) ** 2 < f32(0.25)
            near = np.int32(near + is_near)
        count[i] = near
    return count


def three_interpolate(features: Array, index: Array, weight: Array) -> Array:
    y = np.empty((len(index), features.shape[1]), f32)
    for n in range(len(index)):
        a, b, c = features[index[n, 0]], features[index[n, 1]], features[index[n, 2]]
        u, v, w = weight[n, 0], weight[n, 1], weight[n, 2]
        for k in range(len(a)):
            y[n, k] = u * a[k] + v * b[k] + w * c[k]
    return y


def project_points(points: Array, camera: Array) -> Array:
    flat, pixels = points.ravel(), np.empty(2 * len(points), f32)
    (a, b, c, d), (e, f, g, h), (p, q, r, s) = camera
    for n in range(len(points)):
        x, y, z = flat[3 * n], flat[3 * n + 1], flat[3 * n + 2]
        depth = p * x + q * y + r * z + s
        pixels[2 * n] = (a * x + b * y + c * z + d) / depth
        pixels[2 * n + 1] = (e * x + f * y + g * z + h) / depth
    return pixels.reshape(-1, 2)


def mu_law(x: Array) -> Array:
    return np.copysign(np.log1p(f32(255) * np.abs(x)) / f32(math.log1p(255)), x)


def frame_energy(x: Array) -> Array:
    y = np.empty((len(x), (x.shape[1] - 400) // 160 + 1), f32)
    for b in range(len(x)):
        for f in range(y.shape[1]):
            frame, total = x[b, f * 160 : f * 160 + 400], f32(0)
            for k in range(len(frame)):
                total += frame[k] * frame[k]
            y[b, f] = np.sqrt(total / f32(400))
    return y


def fir(x: Array, taps: Array) -> Array:
    y = np.zeros_like(x)
    for b in range(len(x)):
        for first in range(0, x.shape[1], 2048):
            for k in range(len(taps)):
                start = max(first, k)
                into, source, tap = y[b, start : first + 2048], x[b, start - k :], taps[k]
                for t in range(len(into)):
                    into[t] += tap * source[t]
    return y


def neighbour_mean(x: Array, starts: Array, neighbours: Array) -> Array:
    y = np.zeros_like(x)
    for v in range(len(x)):
        into, share = y[v], f32(1 / max(starts[v + 1] - starts[v], 1))
        for e in range(starts[v], starts[v + 1]):
            row = x[neighbours[e]]
            for c in range(len(row)):
                into[c] += share * row[c]
    return y


def edge_scores(q: Array, k: Array, edges: Array) -> Array:
    y = np.empty(edges.shape[1], f32)
    for e in range(len(y)):
        a, b, dot = q[edges[0, e]], k[edges[1, e]], f32(0)
        for d in range(len(a)):
            dot += a[d] * b[d]
        y[e] = max(dot, f32(0.2) * dot)
    return y


def focal_loss(logits: Array, label: Array) -> Array:
    loss = np.zeros(len(label), f32)
    for n in range(len(label)):
        for c in range(logits.shape[1]):
            z, weight = (logits[n, c], f32(0.25)) if c == label[n] else (-logits[n, c], f32(0.75))
            p = f32(1) / (f32(1) + np.exp(-z))
            loss[n] -= weight * (f32(1) - p) ** 2 * np.log(p)
    return loss


def giou_loss(first: Array, second: Array) -> Array:
    a, b, loss = first.ravel(), second.ravel(), np.empty(len(first), f32)
    for n in range(len(loss)):
        ax, ay, ar, ab = a[4 * n], a[4 * n + 1], a[4 * n + 2], a[4 * n + 3]
        bx, by, br, bb = b[4 * n], b[4 * n + 1], b[4 * n + 2], b[4 * n + 3]
        both = max(min(ar, br) - max(ax, bx), f32(0)) * max(min(ab, bb) - max(ay, by), f32(0))
        union = (ar - ax) * (ab - ay) + (br - bx) * (bb - by) - both
        hull = (max(ar, br) - min(ax, bx)) * (max(ab, bb) - min(ay, by))
        loss[n] = f32(1) - both / union + (hull - union) / hull
    return loss


def moments(x: Array) -> tuple[Array, Array]:
    rows, columns = x.shape
    mean, second = np.zeros(columns, f32), np.zeros(columns, f32)
    third, fourth = np.zeros(columns, f32), np.zeros(columns, f32)
    for n in range(rows):
        for c in range(columns):
            mean[c] += x[n, c]
    mean /= f32(rows)
    for n in range(rows):
        for c in range(columns):
            d = x[n, c] - mean[c]
            second[c] += d * d
            third[c] += d * d * d
            fourth[c] += d * d * d * d
    var = second / f32(rows)
    return third / f32(rows) / var ** f32(1.5), fourth / f32(rows) / (var * var)


def density(grid: Array, samples: Array) -> Array:
    y = np.empty_like(grid)
    for g in range(len(grid)):
        total = f32(0)
        for n in range(len(samples)):
            total += np.exp((grid[g] - samples[n]) ** 2 * f32(-0.5 / 0.09))
        y[g] = total / (len(samples) * 0.3 * math.sqrt(2 * math.pi))
    return y
