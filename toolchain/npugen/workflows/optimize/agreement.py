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
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not finite.all():
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return math.inf
        ours, theirs = ours[finite], theirs[finite]
    order = 2 if on_average else math.inf
    with np.errstate(all="ignore"):
        difference = np.linalg.norm((ours - theirs).ravel(), order) if ours.size else 0.0
        share = float(difference and difference / np.linalg.norm(theirs.ravel(), order))
    return math.inf if math.isnan(share) else share
