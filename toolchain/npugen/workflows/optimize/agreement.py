"""How far two results are apart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npugen.graph.values import holds_floats

# What an infinite error means.
MISMATCH = "differs in an integer, a bool, a shape, a NaN or an infinity"
# No rounding excuses a larger error.
MOST_ERROR = 0.01
# So many elements are widened at a time.
_PIECE = 1 << 18


def rounding(arrays: Sequence[NDArray[Any]]) -> float:
    """The coarsest relative step among the arrays' dtypes."""
    return max((float(np.spacing(a.dtype.type(1))) for a in arrays if holds_floats(a)), default=0)


def error(ours: Sequence[Any], theirs: Sequence[Any], *, on_average: bool = False) -> float:
    """The worst over the outputs, as a share of each output's scale.

    That is the largest difference, or `on_average` the root mean square. It is infinite where the
    shapes differ, the places of NaN and infinities, or any value that is not a float.
    """
    pairs = zip(ours, theirs, strict=True)
    return max((_error(a, b, on_average) for a, b in pairs), default=0.0)


def _error(ours: Any, theirs: Any, on_average: bool) -> float:
    if isinstance(theirs, dict):
        if ours.keys() != theirs.keys():
            return math.inf
        ours, theirs = [ours[key] for key in theirs], list(theirs.values())
    if isinstance(theirs, list):
        return error(ours, theirs, on_average=on_average) if len(ours) == len(theirs) else math.inf
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape:
        return math.inf
    if theirs.dtype.kind in "biuOSU":
        return 0.0 if np.array_equal(ours, theirs) else math.inf
    order, norms = 2 if on_average else math.inf, [[0.0, 0.0]]
    for start in range(0, ours.size, _PIECE):
        a, b = (x.ravel()[start : start + _PIECE].astype(np.float64) for x in (ours, theirs))
        finite = np.isfinite(a) & np.isfinite(b)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return math.inf
        with np.errstate(all="ignore"):
            norms.append([float(np.linalg.norm(np.where(finite, x, 0), order)) for x in (a - b, b)])
    with np.errstate(all="ignore"):
        difference, scale = np.linalg.norm(norms, order, axis=0)
        share = float(difference and difference / scale)
    return math.inf if math.isnan(share) else share
