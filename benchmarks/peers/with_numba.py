"""Numba: explicit loops with `fastmath`, and `prange` for threads. Its argmax ignores NaN."""

import functools
import math
import types
from typing import Any

import ml_dtypes
import numba
import numpy as np
from numba import prange

from benchmarks.peers import Prepared
from benchmarks.workloads import Array, Workload

Pair = tuple[Array, Array]
f32, i32 = np.float32, np.int32


def prepare(workload: Workload, inputs: list[Array], threads: int) -> Prepared:
    numba.set_num_threads(threads)
    name = workload.operator
    if name == "argmax" and inputs[0].ndim == 1:
        name = "argmax_all"
    if name == "nearest_centroid" and inputs[0].shape[1] > 8:
        name = "nearest_by_product"
    # Numba has no bfloat16, so that kernel works on the bits.
    arguments = [x.view(np.uint16) if x.dtype == ml_dtypes.bfloat16 else x for x in inputs]
    call = functools.partial(_compiled(name, threads > 1), *arguments, **workload.attrs)
    return Prepared(call, _to_numpy)


def _to_numpy(result: Any) -> Array:
    y = np.asarray(result)
    return y.view(ml_dtypes.bfloat16) if y.dtype == np.uint16 else y


def _compiled(name: str, parallel: bool) -> Any:
    # The cache tells functions apart by name, and not by their options.
    function = types.FunctionType(globals()[name].__code__, globals())
    function.__qualname__ = f"{name}_{'parallel' if parallel else 'serial'}"
    return numba.njit(function, fastmath=True, parallel=parallel, cache=True, error_model="numpy")


@numba.njit(fastmath=True, inline="always")
def _first_peak(x: Array) -> tuple[int, float]:
    index, value = 0, x[0]
    for k in range(len(x)):
        if x[k] > value:
            index, value = k, x[k]
    return index, value


def pair(a: Array, b: Array) -> Pair:
    first, second = np.empty_like(a), np.empty_like(b)
    for i in prange(a.shape[0]):
        for j in range(a.shape[1]):
            first[i, j], second[i, j] = a[i, j] + f32(2), b[i, j] * f32(3)
    return first, second


def argmax(x: Array) -> Pair:
    index, value = np.empty(len(x), np.int64), np.empty(len(x), f32)
    for i in prange(len(x)):
        index[i], value[i] = _first_peak(x[i])
    return index, value


def argmax_all(x: Array) -> tuple[int, float]:
    step = len(x) // 8
    index, value = np.empty(8, np.int64), np.empty(8, f32)
    for part in prange(8):
        index[part], value[part] = _first_peak(x[part * step : (part + 1) * step])
    best, peak = _first_peak(value)
    return best * step + index[best], peak


def argmax_columns(x: Array) -> Pair:
    index, value = np.zeros(x.shape[1], np.int32), x[0].copy()
    for part in prange(x.shape[1] // 512):
        block = slice(part * 512, (part + 1) * 512)
        at, best = index[block], value[block]
        for k in range(len(x)):
            row = x[k, block]
            for j in range(512):
                at[j] = k if row[j] > best[j] else at[j]
                best[j] = max(best[j], row[j])
    return index, value


def mean_var(x: Array) -> Pair:
    rows, n = x.shape
    mean, var = np.empty(rows, f32), np.empty(rows, f32)
    for i in prange(rows):
        total, squares = f32(0), f32(0)
        for k in range(n):
            total += x[i, k]
        centre = total / f32(n)
        for k in range(n):
            squares += (x[i, k] - centre) * (x[i, k] - centre)
        mean[i], var[i] = centre, squares / f32(n)
    return mean, var


def softmax(x: Array) -> Array:
    y = np.empty_like(x)
    for i in prange(x.shape[0]):
        peak, total = _first_peak(x[i])[1], f32(0)
        for k in range(x.shape[1]):
            y[i, k] = math.exp(x[i, k] - peak)
            total += y[i, k]
        for k in range(x.shape[1]):
            y[i, k] /= total
    return y


def add_layer_norm(x: Array, residual: Array, gamma: Array, beta: Array) -> Array:
    y, n = np.empty_like(x), x.shape[1]
    for i in prange(len(x)):
        total, squares = f32(0), f32(0)
        for k in range(n):
            y[i, k] = x[i, k] + residual[i, k]
            total += y[i, k]
        mean = total / f32(n)
        for k in range(n):
            squares += (y[i, k] - mean) * (y[i, k] - mean)
        scale = f32(1 / math.sqrt(squares / n + 1e-5))
        for k in range(n):
            y[i, k] = (y[i, k] - mean) * scale * gamma[k] + beta[k]
    return y


@numba.njit(inline="always")
def _widen(bits: Any) -> Any:
    return np.uint32(np.uint32(bits) << 16).view(f32)


def rms_norm(x: Array, gamma: Array) -> Array:
    y, n = np.empty_like(x), x.shape[1]
    for i in prange(len(x)):
        squares = f32(0)
        for k in range(n):
            squares += _widen(x[i, k]) * _widen(x[i, k])
        scale = f32(1 / math.sqrt(squares / n + 1e-6))
        for k in range(n):
            bits = f32(_widen(x[i, k]) * scale * _widen(gamma[k])).view(np.uint32)
            y[i, k] = np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return y


def swiglu(gate: Array, up: Array) -> Array:
    y = np.empty_like(gate)
    for i in prange(gate.shape[0]):
        for j in range(gate.shape[1]):
            y[i, j] = gate[i, j] * up[i, j] / (f32(1) + math.exp(-gate[i, j]))
    return y


def rope(x: Array, cos: Array, sin: Array) -> Array:
    y, half = np.empty_like(x), cos.shape[1]
    for head in prange(len(x)):
        for s in range(len(cos)):
            a, b = x[head, s, :half], x[head, s, half:]
            first, second = y[head, s, :half], y[head, s, half:]
            for j in range(half):
                first[j] = a[j] * cos[s, j] - b[j] * sin[s, j]
            for j in range(half):
                second[j] = b[j] * cos[s, j] + a[j] * sin[s, j]
    return y


def decode_bbox_v2(boxes: Array, anchors: Array, scales: tuple[float, ...]) -> Array:
    y = np.empty_like(boxes)
    for i in prange(len(boxes)):
        for axis in range(2):
            size = anchors[i, axis + 2] - anchors[i, axis]
            centre = (boxes[i, axis] / f32(scales[axis]) + f32(0.5)) * size + anchors[i, axis]
            half = math.exp(boxes[i, axis + 2] / f32(scales[axis + 2])) * size * f32(0.5)
            y[i, axis], y[i, axis + 2] = centre - half, centre + half
    return y


def normalize_image(image: Array, mean: Array, std: Array) -> Array:
    n, h, w, _ = image.shape
    y, pixels = np.empty((n, 3, h * w), f32), image.reshape(n, h * w * 3)
    for i in prange(n):
        for c in range(3):
            centre, scale = mean[c], f32(1) / std[c]
            for p in range(h * w):
                y[i, c, p] = (f32(pixels[i, np.uint64(3 * p + c)]) - centre) * scale
    return y.reshape(n, 3, h, w)


def to_blocked(x: Array) -> Array:
    n, c, h, w = x.shape
    y, planes = np.empty((n * c // 16, h * w, 16), f32), x.reshape(n * c // 16, 16, h * w)
    for block in prange(len(y)):
        for p in range(h * w):
            for lane in range(16):
                y[block, p, lane] = planes[block, lane, p]
    return y.reshape(n, c // 16, h, w, 16)


def embedding_bag(table: Array, ids: Array) -> Array:
    y = np.zeros((len(ids), table.shape[1]), f32)
    share = f32(1 / ids.shape[1])
    for bag in prange(len(ids)):
        for k in range(ids.shape[1]):
            row = table[ids[bag, k]]
            for d in range(len(row)):
                y[bag, d] += row[d] * share
    return y


def depthwise_conv(x: Array, weight: Array, bias: Array) -> Array:
    n, channels, h, w = x.shape
    y = np.empty_like(x)
    for i in prange(n):
        padded = np.zeros((h + 2, w + 2), f32)
        for c in range(channels):
            for p in range(h):
                for q in range(w):
                    padded[p + 1, q + 1] = x[i, c, p, q]
            for p in range(h):
                for q in range(w):
                    total = bias[c]
                    for r in range(3):
                        for s in range(3):
                            total += padded[p + r, q + s] * weight[c, r, s]
                    y[i, c, p, q] = total
    return y


def nearest_centroid(points: Array, centroids: Array) -> Pair:
    label, best = np.empty(len(points), np.int64), np.empty(len(points), f32)
    for i in prange(len(points)):
        at, least = 0, f32(1e30)
        for c in range(len(centroids)):
            distance = f32(0)
            for d in range(3):
                distance += (points[i, d] - centroids[c, d]) * (points[i, d] - centroids[c, d])
            if distance < least:
                at, least = c, distance
        label[i], best[i] = at, least
    return label, best


def nearest_by_product(points: Array, centroids: Array) -> Pair:
    label, best = np.empty(len(points), np.int64), np.empty(len(points), f32)
    norms = (centroids * centroids).sum(1)
    for block in prange(len(points) // 256):
        rows = points[block * 256 : (block + 1) * 256]
        products = np.dot(rows, centroids.T)
        for i in range(256):
            square = f32(0)
            for d in range(rows.shape[1]):
                square += rows[i, d] * rows[i, d]
            for c in range(len(centroids)):
                products[i, c] = f32(2) * products[i, c] - norms[c]
            at, score = _first_peak(products[i])
            label[block * 256 + i], best[block * 256 + i] = at, square - score
    return label, best


def matmul_gelu(x: Array, weight: Array, bias: Array) -> Array:
    y = np.empty((len(x), len(bias)), f32)
    for block in prange(len(x) // 128):
        rows = y[block * 128 : (block + 1) * 128]
        np.dot(x[block * 128 : (block + 1) * 128], weight, rows)
        for i in range(128):
            for j in range(len(bias)):
                z = rows[i, j] + bias[j]
                rows[i, j] = f32(0.5) * z * (f32(1) + math.erf(z * f32(math.sqrt(0.5))))
    return y


def cross_entropy(logits: Array, labels: Array) -> Array:
    loss = np.empty(len(labels), f32)
    for i in prange(len(labels)):
        peak, total = _first_peak(logits[i])[1], f32(0)
        for k in range(logits.shape[1]):
            total += math.exp(logits[i, k] - peak)
        loss[i] = math.log(total) + peak - logits[i, labels[i]]
    return loss


def max_pool(x: Array) -> Array:
    n, c, h, w = x.shape
    y, pairs = np.empty((n * c * h // 2, w // 2), f32), x.reshape(n * c * h // 2, 2, w)
    for i in prange(len(y)):
        top, bottom = pairs[i, 0], pairs[i, 1]
        for q in range(w // 2):
            left, right = np.uint64(2 * q), np.uint64(2 * q + 1)
            y[i, q] = max(max(top[left], top[right]), max(bottom[left], bottom[right]))
    return y.reshape(n, c, h // 2, w // 2)


def instance_norm(x: Array, gamma: Array, beta: Array) -> Array:
    planes = x.reshape(x.shape[0] * x.shape[1], -1)
    y, n = np.empty_like(planes), planes.shape[1]
    for i in prange(len(planes)):
        total, squares = f32(0), f32(0)
        for k in range(n):
            total += planes[i, k]
        mean = total / f32(n)
        for k in range(n):
            squares += (planes[i, k] - mean) * (planes[i, k] - mean)
        c = np.int64(i) % len(gamma)
        scale, shift = f32(gamma[c] / math.sqrt(squares / n + 1e-5)), beta[c]
        for k in range(n):
            y[i, k] = max((planes[i, k] - mean) * scale + shift, f32(0))
    return y.reshape(x.shape)


def quantize_rows(x: Array) -> Pair:
    q, step = np.empty(x.shape, np.int8), np.empty(len(x), f32)
    for i in prange(len(x)):
        # A maximum of the bits vectorises, and one of floats does not.
        bits, largest = x[i].view(np.int32), np.int32(0)
        for k in range(len(bits)):
            largest = max(largest, np.int32(bits[k] & 0x7FFFFFFF))
        step[i] = np.int32(largest).view(f32) / f32(127)
        scale = f32(1) / step[i]
        for k in range(len(bits)):
            q[i, k] = np.int32(np.rint(x[i, k] * scale))
    return q, step


@numba.njit(fastmath=True, inline="always")
def _sigmoid(x: Any) -> Any:
    return f32(1) / (f32(1) + math.exp(-x))


def lstm_cell(gates: Array, cell: Array) -> Pair:
    hidden, next_cell, h = np.empty_like(cell), np.empty_like(cell), cell.shape[1]
    for b in prange(len(cell)):
        for j in range(h):
            new = _sigmoid(gates[b, j]) * math.tanh(gates[b, 2 * h + j])
            next_cell[b, j] = _sigmoid(gates[b, h + j]) * cell[b, j] + new
            hidden[b, j] = _sigmoid(gates[b, 3 * h + j]) * math.tanh(next_cell[b, j])
    return hidden, next_cell


def adam_step(weight: Array, gradient: Array, m: Array, v: Array) -> tuple[Array, ...]:
    next_weight, next_m, next_v = np.empty_like(m), np.empty_like(m), np.empty_like(m)
    for i in prange(len(weight)):
        mean = f32(0.9) * m[i] + f32(0.1) * gradient[i]
        square = f32(0.999) * v[i] + f32(0.001) * gradient[i] * gradient[i]
        next_weight[i] = weight[i] - f32(0.01) * mean / (np.sqrt(square) + f32(1e-8))
        next_m[i], next_v[i] = mean, square
    return next_weight, next_m, next_v


def response_norm(x: Array) -> Array:
    n, channels, h, w = x.shape
    planes = x.reshape(n * channels, h * w)
    y = np.empty_like(planes)
    for i in prange(len(planes)):
        c, total = np.int64(i) % channels, y[i]
        total[:] = 0
        for k in range(max(c - 2, 0), min(c + 3, channels)):
            plane = planes[i - c + k]
            for p in range(h * w):
                total[p] += plane[p] * plane[p]
        for p in range(h * w):
            # Two square roots vectorise, and a power does not.
            root = np.sqrt(f32(2) + f32(0.1) * total[p])
            total[p] = planes[i, p] / (root * np.sqrt(root))
    return y.reshape(x.shape)


@numba.njit(inline="always")
def _to_byte(scaled: Any) -> Any:
    return min(max(i32(i32(scaled) >> 8), i32(0)), i32(255))


def nv12_to_rgb(luma: Array, chroma: Array) -> Array:
    h, w = luma.shape
    rgb, pairs = np.empty((h, 3 * w), np.uint8), chroma.reshape(h // 2, w)
    for i in prange(h):
        row, grey, colour = rgb[i], luma[i], pairs[i // 2]
        for j in range(w // 2):
            u, v = i32(colour[np.uint64(2 * j)]) - 128, i32(colour[np.uint64(2 * j + 1)]) - 128
            for side in range(2):
                y, at = 298 * (i32(grey[np.uint64(2 * j + side)]) - 16) + 128, 6 * j + 3 * side
                row[np.uint64(at)] = _to_byte(y + 409 * v)
                row[np.uint64(at + 1)] = _to_byte(y - 100 * u - 208 * v)
                row[np.uint64(at + 2)] = _to_byte(y + 516 * u)
    return rgb.reshape(h, w, 3)


def batch_norm(x: Array, gamma: Array, beta: Array) -> Array:
    y, share = np.empty_like(x), f32(1 / len(x))
    for part in prange(x.shape[1] // 512):
        block = slice(part * 512, (part + 1) * 512)
        mean, scale, shift = np.zeros(512, f32), np.zeros(512, f32), beta[block]
        for b in range(len(x)):
            row = x[b, block]
            for j in range(512):
                mean[j] += row[j] * share
        for b in range(len(x)):
            row = x[b, block]
            for j in range(512):
                scale[j] += (row[j] - mean[j]) * (row[j] - mean[j])
        for j in range(512):
            scale[j] = gamma[part * 512 + j] / np.sqrt(scale[j] * share + f32(1e-5))
        for b in range(len(x)):
            row, result = x[b, block], y[b, block]
            for j in range(512):
                result[j] = (row[j] - mean[j]) * scale[j] + shift[j]
    return y


def top_two(x: Array) -> Pair:
    # Integers in the order of the floats, since only their maximum vectorises.
    keys, least = np.empty((2, len(x)), i32), i32(-(2**31))
    for i in prange(len(x)):
        bits, first, second, ties = x[i].view(i32), least, least, i32(0)
        for k in range(len(bits)):
            first = max(first, _ordered(bits[k]))
        for k in range(len(bits)):
            key = _ordered(bits[k])
            second, ties = max(second, least if key == first else key), i32(ties + (key == first))
        keys[0, i], keys[1, i] = _ordered(first), _ordered(first if ties > 1 else second)
    return keys[0].view(f32), keys[1].view(f32)


@numba.njit(inline="always")
def _ordered(bits: Any) -> Any:
    return i32(bits ^ i32(i32(bits >> 31) & 0x7FFFFFFF))


def box_iou(a: Array, b: Array) -> Array:
    # With each coordinate in a row of its own, the inner loop vectorises.
    iou, other = np.empty((len(a), len(b)), f32), b.T.copy()
    areas = (other[2] - other[0]) * (other[3] - other[1])
    for i in prange(len(a)):
        x1, y1, x2, y2 = a[i, 0], a[i, 1], a[i, 2], a[i, 3]
        for j in range(len(b)):
            width = max(min(x2, other[2, j]) - max(x1, other[0, j]), f32(0))
            shared = width * max(min(y2, other[3, j]) - max(y1, other[1, j]), f32(0))
            iou[i, j] = shared / ((x2 - x1) * (y2 - y1) + areas[j] - shared)
    return iou


def cosine_similarity(a: Array, b: Array) -> Array:
    y = np.empty(len(a), f32)
    for i in prange(len(a)):
        dot, aa, bb = f32(0), f32(0), f32(0)
        for k in range(a.shape[1]):
            dot += a[i, k] * b[i, k]
            aa += a[i, k] * a[i, k]
            bb += b[i, k] * b[i, k]
        y[i] = dot / np.sqrt(aa * bb)
    return y


def dequantize_groups(q: Array, step: Array, zero: Array) -> Array:
    y = np.empty(q.shape, f32)
    for group in prange(len(q)):
        scale, origin = step[group], f32(zero[group])
        for j in range(q.shape[1]):
            y[group, j] = (f32(q[group, j]) - origin) * scale
    return y


def huber_loss(guess: Array, truth: Array) -> Array:
    loss = np.empty(len(guess), f32)
    for i in prange(len(guess)):
        total = f32(0)
        for k in range(guess.shape[1]):
            miss = abs(guess[i, k] - truth[i, k])
            total += f32(0.5) * miss * miss if miss < 1 else miss - f32(0.5)
        loss[i] = total / guess.shape[1]
    return loss


def gated_residual(x: Array, gate: Array, skip: Array) -> Array:
    planes, added, gates = x.reshape(gate.size, -1), skip.reshape(gate.size, -1), gate.ravel()
    y = np.empty_like(planes)
    for i in prange(len(planes)):
        share = _sigmoid(gates[i])
        for k in range(planes.shape[1]):
            y[i, k] = max(planes[i, k] * share + added[i, k], f32(0))
    return y.reshape(x.shape)


def sobel(x: Array) -> Array:
    y, two = np.empty((len(x) - 2, x.shape[1] - 2), f32), f32(2)
    for i in prange(len(y)):
        top, middle, bottom = x[i], x[i + 1], x[i + 2]
        for j in range(y.shape[1]):
            left, centre, right = np.uint64(j), np.uint64(j + 1), np.uint64(j + 2)
            one, other = bottom[right] - top[left], top[right] - bottom[left]
            across = one + other + two * (middle[right] - middle[left])
            rise = one - other + two * (bottom[centre] - top[centre])
            y[i, j] = np.sqrt(across * across + rise * rise)
    return y


def kl_divergence(p: Array, q: Array) -> Array:
    y = np.empty(len(p), f32)
    for i in prange(len(p)):
        total = f32(0)
        for k in range(p.shape[1]):
            total += p[i, k] * np.log(p[i, k] / q[i, k])
        y[i] = total
    return y


def space_to_depth(x: Array) -> Array:
    n, c, h, w = x.shape
    planes, y = x.reshape(n * c, h, w), np.empty((n * c, 2, 2, h // 2, w // 2), f32)
    for i in prange(n * c):
        for r in range(h):
            row, even, odd = planes[i, r], y[i, r % 2, 0, r // 2], y[i, r % 2, 1, r // 2]
            for j in range(w // 2):
                even[j], odd[j] = row[np.uint64(2 * j)], row[np.uint64(2 * j + 1)]
    return y.reshape(n, 4 * c, h // 2, w // 2)


def global_response_norm(x: Array, gamma: Array, beta: Array) -> Array:
    y, (count, pixels, channels) = np.empty_like(x), x.shape
    for n in prange(count):
        size, total = np.zeros(channels, f32), f32(0)
        for p in range(pixels):
            for c in range(channels):
                size[c] += x[n, p, c] * x[n, p, c]
        for c in range(channels):
            size[c] = np.sqrt(size[c])
            total += size[c]
        for c in range(channels):
            size[c] = f32(1) + gamma[c] * size[c] / (total / f32(channels) + f32(1e-6))
        for p in range(pixels):
            for c in range(channels):
                y[n, p, c] = x[n, p, c] * size[c] + beta[c]
    return y


def geglu(x: Array) -> Array:
    y = np.empty((len(x), x.shape[1] // 2), f32)
    for i in prange(len(x)):
        values, gates = x[i], x[i, y.shape[1] :]
        for j in range(y.shape[1]):
            gate = gates[j]
            y[i, j] = values[j] * gate * _sigmoid(f32(1.5957692) * (gate + f32(0.044715) * gate**3))
    return y


def decibels(z: Array) -> Array:
    parts, y = z.ravel(), np.empty(z.size // 2, f32)
    for i in prange(len(y)):
        real, imaginary = parts[np.uint64(2 * i)], parts[np.uint64(2 * i + 1)]
        y[i] = f32(4.3429448) * np.log(real * real + imaginary * imaginary + f32(1e-10))
    return y.reshape(z.shape[:2])


def alpha_blend(top: Array, under: Array) -> Array:
    h, w, _ = under.shape
    tops, unders, y = top.reshape(h, 4 * w), under.reshape(h, 3 * w), np.empty((h, 3 * w), np.uint8)
    for i in prange(h):
        above, below, row = tops[i], unders[i], y[i]
        for j in range(w):
            alpha = np.uint16(above[np.uint64(4 * j + 3)])
            for c in range(3):
                at, near = np.uint64(3 * j + c), above[np.uint64(4 * j + c)] * alpha
                total = np.uint16(near + below[at] * np.uint16(255 - alpha) + 127)
                row[at] = total // np.uint16(255)
    return y.reshape(under.shape)


def embedding_norm(ids: Array, words: Array, positions: Array, gamma: Array, beta: Array) -> Array:
    tokens, n = ids.ravel(), len(gamma)
    y = np.empty((len(tokens), n), f32)
    for i in prange(len(tokens)):
        word, position, row = words[tokens[i]], positions[i % len(positions)], y[i]
        total, squares = f32(0), f32(0)
        for k in range(n):
            row[k] = word[k] + position[k]
            total += row[k]
        mean = total / f32(n)
        for k in range(n):
            squares += (row[k] - mean) * (row[k] - mean)
        scale = f32(1) / np.sqrt(squares / f32(n) + f32(1e-5))
        for k in range(n):
            row[k] = (row[k] - mean) * scale * gamma[k] + beta[k]
    return y.reshape(len(ids), -1, n)


def upsample_add(fine: Array, coarse: Array) -> Array:
    w = coarse.shape[3]
    rows, halves = fine.reshape(-1, 2 * w), coarse.reshape(-1, w)
    y = np.empty_like(rows)
    for i in prange(len(rows)):
        row, half, result = rows[i], halves[i // 2], y[i]
        for j in range(w):
            even, odd = np.uint64(2 * j), np.uint64(2 * j + 1)
            result[even], result[odd] = row[even] + half[j], row[odd] + half[j]
    return y.reshape(fine.shape)


def requantize(sums: Array, bias: Array, scale: Array) -> Array:
    y = np.empty(sums.shape, np.int8)
    for i in prange(len(sums)):
        for c in range(sums.shape[1]):
            scaled = np.rint(f32(i32(sums[i, c] + bias[c])) * scale[c])
            y[i, c] = i32(min(max(scaled, f32(-128)), f32(127)))
    return y


def causal_conv(x: Array, weight: Array, bias: Array) -> Array:
    rows = x.reshape(-1, x.shape[2])
    y = np.empty_like(rows)
    for i in prange(len(rows)):
        row, z, taps = rows[i], y[i], weight[i % len(bias)]
        z[:] = bias[i % len(bias)]
        for lag in range(4):
            later, tap = z[lag:], taps[3 - lag]
            for t in range(len(later)):
                later[t] += tap * row[t]
        for t in range(len(z)):
            z[t] /= f32(1) + math.exp(-z[t])
    return y.reshape(x.shape)


def mean_pool(tokens: Array, mask: Array) -> Array:
    y = np.zeros((len(tokens), tokens.shape[2]), f32)
    for b in prange(len(y)):
        total, squares = y[b], f32(0)
        for t in range(tokens.shape[1]):
            token, weight = tokens[b, t], mask[b, t]
            for d in range(len(total)):
                total[d] += token[d] * weight
        for d in range(len(total)):
            squares += total[d] * total[d]
        scale = f32(1) / max(np.sqrt(squares), f32(1e-12))
        for d in range(len(total)):
            total[d] *= scale
    return y


def window_softmax(scores: Array, bias: Array) -> Array:
    n = scores.shape[3]
    rows, shifts = scores.reshape(-1, n), bias.reshape(-1, n)
    y = np.empty_like(rows)
    for i in prange(len(rows)):
        row, shift, z = rows[i], shifts[i % len(shifts)], y[i]
        for k in range(n):
            z[k] = row[k] * f32(0.125) + shift[k]
        peak, total = _first_peak(z)[1], f32(0)
        for k in range(n):
            z[k] = math.exp(z[k] - peak)
            total += z[k]
        for k in range(n):
            z[k] /= total
    return y.reshape(scores.shape)


def pixel_labels(logits: Array) -> Pair:
    n, classes, h, w = logits.shape
    labels, confidence = np.zeros((n, h, w), np.int64), np.zeros((n, h, w), f32)
    for i in prange(n * h):
        image, r = logits[i // h], i % h
        label, total, peak = labels[i // h, r], confidence[i // h, r], image[0, r].copy()
        for c in range(1, classes):
            row = image[c, r]
            for j in range(w):
                label[j] = c if row[j] > peak[j] else label[j]
                peak[j] = max(peak[j], row[j])
        for c in range(classes):
            row = image[c, r]
            for j in range(w):
                total[j] += math.exp(row[j] - peak[j])
        for j in range(w):
            total[j] = f32(1) / total[j]
    return labels, confidence


def cost_volume(left: Array, right: Array) -> Array:
    n, channels, h, w = left.shape
    y = np.zeros((n, 9, h, w), f32)
    for i in prange(n * h):
        image, r, scale = i // h, i % h, f32(1 / channels)
        for c in range(channels):
            row = left[image, c, r]
            for d in range(9):
                total, shifted = y[image, d, r], right[image, c, r, d:]
                for j in range(w):
                    total[j] += row[j] * shifted[j] * scale
    return y
