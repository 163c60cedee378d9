"""Each as loops in float32, ordered so that Numba can vectorise the innermost where any can be."""

import math

import numpy as np

from benchmarks.workloads import Array

f32, u32 = np.float32, np.uint32
# Stands for minus infinity, which `fastmath` assumes away.
LOWEST = f32(-1e30)


def append_cache(cache: Array, new: Array, start: int) -> Array:
    for h in range(len(new)):
        for t in range(new.shape[1]):
            row, source = cache[h, start + t], new[h, t]
            for d in range(len(row)):
                row[d] = source[d]
    return cache


def cumsum(x: Array) -> Array:
    y = np.empty_like(x)
    for i in range(len(x)):
        total = f32(0)
        for t in range(x.shape[1]):
            total += x[i, t]
            y[i, t] = total
    return y


def grid_sample(x: Array, grid: Array) -> Array:
    (batch, channels, height, width), (_, rows, columns, _) = x.shape, grid.shape
    y = np.zeros((batch, channels, rows, columns), f32)
    places, shares = np.empty((columns, 4), u32), np.empty((columns, 4), f32)
    for b in range(batch):
        for p in range(rows):
            for q in range(columns):
                v = ((grid[b, p, q, 1] + f32(1)) * f32(height) - f32(1)) / f32(2)
                u = ((grid[b, p, q, 0] + f32(1)) * f32(width) - f32(1)) / f32(2)
                for k in range(4):
                    i, j = math.floor(v) + k // 2, math.floor(u) + k % 2
                    is_inside = 0 <= i < height and 0 <= j < width
                    places[q, k] = (i * width + j) * is_inside
                    shares[q, k] = (1 - abs(v - i)) * (1 - abs(u - j)) * is_inside
            for c in range(channels):
                plane = x[b, c].ravel()
                for q in range(columns):
                    total = f32(0)
                    for k in range(4):
                        total += shares[q, k] * plane[places[q, k]]
                    y[b, c, p, q] = total
    return y


def nms(boxes: Array, scores: Array, limit: float) -> Array:
    keep, kept, count = np.zeros(len(boxes), np.bool_), np.empty((5, len(boxes)), f32), 0
    for i in np.argsort(-scores, kind="mergesort"):
        left, top, right, bottom = boxes[i]
        area, hits = (right - left) * (bottom - top), 0
        for j in range(count):
            w = max(min(right, kept[2, j]) - max(left, kept[0, j]), f32(0))
            h = max(min(bottom, kept[3, j]) - max(top, kept[1, j]), f32(0))
            hits |= w * h / (area + kept[4, j] - w * h) > f32(limit)
        if not hits:
            kept[:4, count], kept[4, count] = boxes[i], area
            keep[i], count = True, count + 1
    return keep


def scatter_reduce(source: Array, index: Array, rows: int) -> Array:
    y = np.zeros((rows, source.shape[1]), f32)
    for e in range(len(index)):
        row, added = y[index[e]], source[e]
        for d in range(len(row)):
            row[d] += added[d]
    return y


def selective_scan(x: Array, dt: Array, a: Array, write: Array, read: Array) -> Array:
    y = np.empty_like(x)
    for b in range(len(x)):
        h = np.zeros_like(a)
        for t in range(x.shape[1]):
            for d in range(len(a)):
                step, total = dt[b, t, d], f32(0)
                for n in range(a.shape[1]):
                    h[d, n] = (
                        math.exp(step * a[d, n]) * h[d, n] + step * x[b, t, d] * write[b, t, n]
                    )
                    total += h[d, n] * read[b, t, n]
                y[b, t, d] = total
    return y


def top_k(x: Array, count: int) -> Array:
    at, best = np.zeros((len(x), count), np.int64), np.full((len(x), count), LOWEST)
    for i in range(len(x)):
        least = LOWEST
        for k in range(x.shape[1]):
            if x[i, k] > least:
                r = count - 1
                while r and best[i, r - 1] < x[i, k]:
                    at[i, r], best[i, r] = at[i, r - 1], best[i, r - 1]
                    r -= 1
                at[i, r], best[i, r] = k, x[i, k]
                least = best[i, count - 1]
    return at


def gated_delta_rule(q: Array, k: Array, v: Array, decay: Array, beta: Array) -> Array:
    y, width = np.zeros_like(v), v.shape[3]
    change = np.empty(width, f32)
    for b in range(len(q)):
        for h in range(q.shape[2]):
            s = np.zeros((q.shape[3], width), f32)
            for t in range(q.shape[1]):
                fade, result = decay[b, t, h], y[b, t, h]
                change[:] = 0
                for i in range(len(s)):
                    key = k[b, t, h, i]
                    for j in range(width):
                        change[j] += s[i, j] * key
                for j in range(width):
                    change[j] = beta[b, t, h] * (v[b, t, h, j] - fade * change[j])
                for i in range(len(s)):
                    key, query = k[b, t, h, i], q[b, t, h, i]
                    for j in range(width):
                        s[i, j] = fade * s[i, j] + key * change[j]
                        result[j] += s[i, j] * query
    return y


def lfilter(b: Array, a: Array, x: Array) -> Array:
    y, b, a = np.empty_like(x), b / a[0], a / a[0]
    for i in range(len(x)):
        z = np.zeros(len(b), f32)
        for t in range(x.shape[1]):
            given = x[i, t]
            y[i, t] = made = b[0] * given + z[0]
            for k in range(1, len(b)):
                z[k - 1] = z[k] + b[k] * given - a[k] * made
    return y


def discounted_returns(reward: Array, done: Array, gamma: float) -> Array:
    gain = np.empty_like(reward)
    gain[-1] = reward[-1]
    for t in range(len(gain) - 2, -1, -1):
        now, later, own, ends = gain[t], gain[t + 1], reward[t], done[t]
        for e in range(len(now)):
            now[e] = own[e] + f32(gamma) * later[e] * f32(not ends[e])
    return gain


def dtw(x: Array, y: Array) -> Array:
    distance, row = np.empty(len(x), f32), np.empty(y.shape[1], f32)
    for b in range(len(x)):
        row[:] = -LOWEST
        for i in range(x.shape[1]):
            corner, left = -LOWEST if i else f32(0), -LOWEST
            for j in range(len(row)):
                gap, above = x[b, i] - y[b, j], row[j]
                row[j] = left = gap * gap + min(min(corner, above), left)
                corner = above
        distance[b] = row[-1]
    return distance


def ctc_loss(log_probs: Array, targets: Array, frames: Array, length: Array) -> Array:
    loss = np.empty(len(frames), f32)
    for b in range(len(loss)):
        alpha = np.full(2 * length[b] + 3, LOWEST)
        alpha[2] = 0
        for t in range(frames[b]):
            for s in range(2 * length[b], -1, -1):
                label = targets[b, s // 2] if s % 2 else 0
                skips = s % 2 and s > 1 and label != targets[b, s // 2 - 1]
                u, v, w = alpha[s + 2], alpha[s + 1], alpha[s] if skips else LOWEST
                peak = max(u, v, w)
                total = math.exp(u - peak) + math.exp(v - peak)
                total += math.exp(w - peak) if skips else f32(0)
                alpha[s + 2] = log_probs[b, t, label] + peak + math.log(total)
        loss[b] = -np.logaddexp(alpha[-1], alpha[-2])
    return loss


def viterbi(emissions: Array, transitions: Array) -> Array:
    batch, length, states = emissions.shape
    path, source = np.empty((batch, length), np.int64), np.zeros((length, states), np.int32)
    reached = np.empty(states, f32)
    for b in range(batch):
        best = emissions[b, 0].copy()
        for t in range(1, length):
            reached[:], origin = LOWEST, source[t]
            for i in range(states):
                start, steps = best[i], transitions[i]
                for j in range(states):
                    origin[j] = np.int32(i) if start + steps[j] > reached[j] else origin[j]
                    reached[j] = max(reached[j], start + steps[j])
            for j in range(states):
                best[j] = reached[j] + emissions[b, t, j]
        path[b, -1] = best.argmax()
        for t in range(length - 1, 0, -1):
            path[b, t - 1] = source[t, path[b, t]]
    return path


def histogram(x: Array, bins: int, low: float, high: float) -> Array:
    counts, scale = np.zeros(bins, np.int64), f32(bins / (high - low))
    for value in x:
        if f32(low) <= value <= f32(high):
            counts[u32(min(int((value - f32(low)) * scale), bins - 1))] += 1
    return counts


def nonzero(x: Array) -> Array:
    found, count = np.empty(len(x) + 1, np.int64), np.uint64(0)
    for i in range(len(x)):
        found[count] = i
        count += np.uint64(x[i])
    found[count:] = -1
    return found[:-1]


def median_filter(x: Array) -> Array:
    """Each column of three is sorted once, for the three windows that hold it."""
    y, (height, width) = np.empty_like(x), x.shape
    low, middle, high = np.empty(width + 2, f32), np.empty(width + 2, f32), np.empty(width + 2, f32)
    for i in range(height):
        above, here, below, row = x[max(i - 1, 0)], x[i], x[min(i + 1, height - 1)], y[i]
        for j in range(width):
            a, b, c = min(above[j], here[j]), max(above[j], here[j]), below[j]
            low[j + 1], middle[j + 1], high[j + 1] = min(a, c), max(a, min(b, c)), max(b, c)
        for part in (low, middle, high):
            part[0], part[-1] = part[1], part[-2]
        for j in range(width):
            a, c = max(low[j], low[j + 1], low[j + 2]), min(high[j], high[j + 1], high[j + 2])
            b = max(
                min(middle[j], middle[j + 1]), min(max(middle[j], middle[j + 1]), middle[j + 2])
            )
            row[j] = max(min(a, b), min(max(a, b), c))
    return y


def farthest_points(points: Array, count: int) -> Array:
    chosen = np.zeros((len(points), count), np.int64)
    for b in range(len(points)):
        x, y, z = points[b, :, 0].copy(), points[b, :, 1].copy(), points[b, :, 2].copy()
        gap = np.full(len(x), -LOWEST)
        for t in range(1, count):
            u, v, w = points[b, chosen[b, t - 1]]
            for n in range(len(gap)):
                dx, dy, dz = x[n] - u, y[n] - v, z[n] - w
                gap[n] = min(gap[n], dx * dx + dy * dy + dz * dz)
            # The bits of gaps are in their order too, and vectors can compare those.
            bits, most = gap.view(np.int32), np.int32(0)
            for n in range(len(gap)):
                most = max(most, bits[n])
            while bits[chosen[b, t]] != most:
                chosen[b, t] += 1
    return chosen


def roi_align(x: Array, boxes: Array, image: Array, size: int, samples: int) -> Array:
    """The places and shares of a box's samples are found once for all channels."""
    _, channels, height, width = x.shape
    y = np.empty((len(boxes), channels, size * size), f32)
    places = np.empty((size * size, samples * samples * 4), u32)
    shares = np.empty(places.shape, f32)
    for r in range(len(boxes)):
        left, top, right, bottom = boxes[r]
        for p, q, m, n in np.ndindex(size, size, samples, samples):
            down = top + (bottom - top) * (p + (m + 0.5) / samples) / size - 0.5
            across = left + (right - left) * (q + (n + 0.5) / samples) / size - 0.5
            weight = (-1 <= down <= height and -1 <= across <= width) / samples**2
            v, u = min(max(down, 0), height - 1), min(max(across, 0), width - 1)
            for k in range(4):
                i, j, at = int(v) + k // 2, int(u) + k % 2, (m * samples + n) * 4 + k
                places[p * size + q, at] = min(i, height - 1) * width + min(j, width - 1)
                shares[p * size + q, at] = weight * (1 - abs(v - i)) * (1 - abs(u - j))
        for c in range(channels):
            plane = x[image[r], c].ravel()
            for cell in range(size * size):
                total = f32(0)
                for at in range(places.shape[1]):
                    total += shares[cell, at] * plane[places[cell, at]]
                y[r, c, cell] = total
    return y.reshape(len(boxes), channels, size, size)


def deformable_attention(value: Array, sizes: Array, points: Array, weights: Array) -> Array:
    y = np.zeros((*weights.shape[:3], value.shape[3]), f32)
    for b, q, m in np.ndindex(y.shape[:3]):
        start, row = 0, y[b, q, m]
        for level in range(len(sizes)):
            height, width = sizes[level]
            for p in range(weights.shape[4]):
                v = points[b, q, m, level, p, 1] * f32(height) - f32(0.5)
                u = points[b, q, m, level, p, 0] * f32(width) - f32(0.5)
                for k in range(4):
                    i, j = math.floor(v) + k // 2, math.floor(u) + k % 2
                    if 0 <= i < height and 0 <= j < width:
                        share = (f32(1) - abs(v - f32(i))) * (f32(1) - abs(u - f32(j)))
                        share *= weights[b, q, m, level, p]
                        pixel = value[b, start + i * width + j, m]
                        for d in range(len(row)):
                            row[d] += share * pixel[d]
            start += height * width
    return y


def dropout(x: Array, p: float, seed: int) -> Array:
    """With the same generator, Threefry-2x32 of 20 rounds."""
    given, y, keys = x.ravel(), np.empty(x.size, f32), (u32(seed), u32(0), u32(seed ^ 0x1BD11BDA))
    for at in range(len(y)):
        a, b = u32(u32(at) + keys[0]), keys[1]
        for block in range(5):
            for turn in (17, 29, 16, 24) if block % 2 else (13, 15, 26, 6):
                a = u32(a + b)
                b = u32(u32(u32(b << turn) | u32(b >> (32 - turn))) ^ a)
            a, b = u32(a + keys[(block + 1) % 3]), u32(b + keys[(block + 2) % 3] + block + 1)
        y[at] = given[at] * f32(1 / (1 - p)) if f32(np.int32(a >> 8)) >= f32(p * 2**24) else f32(0)
    return y.reshape(x.shape)


def wkv(k: Array, v: Array, decay: Array, bonus: Array) -> Array:
    y = np.empty_like(v)
    for b in range(len(k)):
        top, bottom, peak = np.zeros_like(decay), np.zeros_like(decay), np.full_like(decay, LOWEST)
        for t in range(k.shape[1]):
            for c in range(len(decay)):
                key, value = k[b, t, c], v[b, t, c]
                now = max(peak[c], bonus[c] + key)
                old, new = math.exp(peak[c] - now), math.exp(bonus[c] + key - now)
                y[b, t, c] = (old * top[c] + new * value) / (old * bottom[c] + new)
                later = max(peak[c] + decay[c], key)
                old, new = math.exp(peak[c] + decay[c] - later), math.exp(key - later)
                top[c], bottom[c], peak[c] = (
                    old * top[c] + new * value,
                    old * bottom[c] + new,
                    later,
                )
    return y


def edit_distance(x: Array, y: Array) -> Array:
    distance = np.empty(len(x), np.int32)
    for b in range(len(x)):
        row = np.arange(1, y.shape[1] + 1)
        for i in range(x.shape[1]):
            corner, left, own = i, i + 1, x[b, i]
            for j in range(len(row)):
                above = row[j]
                row[j] = left = min(min(above + 1, corner + (own != y[b, j])), left + 1)
                corner = above
        distance[b] = row[-1]
    return distance


def edge_softmax(score: Array, node: Array, nodes: int) -> Array:
    y, heads = np.empty_like(score), score.shape[1]
    peak, total = np.full((nodes, heads), LOWEST), np.zeros((nodes, heads), f32)
    for e, n in enumerate(node):
        for h in range(heads):
            peak[n, h] = max(peak[n, h], score[e, h])
    for e, n in enumerate(node):
        for h in range(heads):
            y[e, h] = math.exp(score[e, h] - peak[n, h])
            total[n, h] += y[e, h]
    for e, n in enumerate(node):
        for h in range(heads):
            y[e, h] /= total[n, h]
    return y


def log_partition(emissions: Array, transitions: Array) -> Array:
    y, into, states = np.empty(len(emissions), f32), transitions.T.copy(), len(transitions)
    for b in range(len(y)):
        alpha, later = emissions[b, 0].copy(), np.empty(states, f32)
        for t in range(1, emissions.shape[1]):
            for j in range(states):
                peak, total = LOWEST, f32(0)
                for i in range(states):
                    peak = max(peak, alpha[i] + into[j, i])
                for i in range(states):
                    total += math.exp(alpha[i] + into[j, i] - peak)
                later[j] = emissions[b, t, j] + peak + math.log(total)
            alpha, later = later, alpha
        y[b] = alpha.max() + math.log(np.exp(alpha - alpha.max()).sum())
    return y
