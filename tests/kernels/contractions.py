"""Contractions in NumPy and float64, and sizes below, at and past each block of the kernels."""

import itertools

import numpy as np

ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 63, 64, 65, 191, 193, 511, 512, 513)
COLUMNS = (15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 80, 127, 129, 511, 512, 513, 1025)
DEPTHS = (7, 8, 9, 31, 32, 33, 60, 63, 64, 68, 255, 256, 257, 511, 512, 513, 1025, 2052)


def product_sizes(rng, rounds=2):
    """Each of the sizes above, with random partners, and sums too long for one chunk."""
    lists = (itertools.cycle(rng.permutation(x).tolist()) for x in (ROWS, COLUMNS, DEPTHS))
    yield from itertools.islice(zip(*lists, strict=True), rounds * len(ROWS))
    yield from ((9, 17, 16384), (9, 17, 16385), (20, 33, 24577))


def whole(rng, *shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(dtype)


def extreme(rng, dtype, *shape):
    """Half are at a limit of the type, where an instruction that saturates would show."""
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max + 1, shape)
    ends = rng.choice([limits.min, limits.max], (shape[0], 1))
    return np.where(rng.random((shape[0], 1)) < 0.5, ends, values).astype(dtype)


def linear(x, weight, bias=0):
    return x.astype(float) @ weight.astype(float).T + np.asarray(bias, float)


def conv(x, weight, bias, stride=(1, 1), padding=(0, 0), dilation=(1, 1)):
    """A tap in the padding is left out, even if its weight is infinite."""
    sides = zip(x.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    shape = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in sides]
    y = np.zeros((len(x), len(weight), *shape)) + bias[:, None, None]
    groups = x.shape[1] // weight.shape[1]
    for tap in np.ndindex(weight.shape[2:]):
        steps = zip(shape, tap, stride, padding, dilation, strict=True)
        places = [np.arange(n) * s + k * d - p for n, k, s, p, d in steps]
        i, j = (
            np.flatnonzero((at >= 0) & (at < n)) for at, n in zip(places, x.shape[2:], strict=True)
        )
        seen = np.split(x[:, :, places[0][i, None], places[1][j]].astype(float), groups, 1)
        kernels = np.split(weight[:, :, *tap].astype(float), groups)
        parts = [np.einsum("bcij,oc->boij", *pair) for pair in zip(seen, kernels, strict=True)]
        y[:, :, i[:, None], j] += np.concatenate(parts, 1)
    return y


def attention(q, k, v, mask=True, causal=False, cap=0):
    k, v = (np.repeat(x.astype(float), q.shape[1] // x.shape[1], 1) for x in (k, v))
    z = q.astype(float) @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    z = cap * np.tanh(z / cap) if cap else z
    queries, keys = z.shape[2:]
    z = np.where(np.tri(queries, keys, keys - queries if causal else keys, bool) & mask, z, -np.inf)
    p = np.exp(z - z.max(3, keepdims=True, initial=-np.inf))
    return p / p.sum(3, keepdims=True) @ v
