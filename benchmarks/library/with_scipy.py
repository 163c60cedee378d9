"""Those that SciPy or NumPy has a kernel for."""

import numpy as np
from scipy import ndimage, signal

from benchmarks.workloads import Array


def cumsum(x: Array) -> Array:
    return x.cumsum(-1)


def lfilter(b: Array, a: Array, x: Array) -> Array:
    return np.asarray(signal.lfilter(b, a, x))


def histogram(x: Array, bins: int, low: float, high: float) -> Array:
    return np.histogram(x, bins, (low, high))[0]


def nonzero(x: Array) -> Array:
    found, places = np.full(len(x), -1), np.flatnonzero(x)
    found[: len(places)] = places
    return found


def median_filter(x: Array) -> Array:
    return np.asarray(ndimage.median_filter(x, 3, mode="nearest"))


def quartile_range(x: Array) -> Array:
    ordered = np.sort(x)
    return np.asarray(ordered[:, 3 * x.shape[1] // 4] - ordered[:, x.shape[1] // 4])
