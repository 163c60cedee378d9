"""Fourier transforms, as products with their basis. That suits short ones only."""

from __future__ import annotations

import math
from typing import Any

from npugen.graph.nodes import sizes
from npugen.graph.nodes.folds import contraction
from npugen.graph.nodes.indexing import checked_axes, listed_sizes, move_axis
from npugen.graph.nodes.pointwise import elementwise, where
from npugen.graph.nodes.positions import gather, grid


def dft(x: Any, axis: Any, length: Any, is_inverse: Any, is_onesided: Any) -> Any:
    """The last axis holds the real part, and the imaginary one if it has the size 2."""
    (axis,) = checked_axes(axis, x.ndim)
    x = move_axis(x, axis, -2)
    given, is_to_real = int(x.shape[-2]), is_inverse and is_onesided
    usual = 2 * given - 2 if is_to_real else given
    size = usual if length is None else int(listed_sizes(length)[0])
    bins = size // 2 + 1 if is_onesided else size
    counts = [size, 1, min(given, bins)] if is_to_real else [bins, 2, min(given, size)]
    shape = [*x.shape[:-2], *counts, int(x.shape[-1])]
    *lead, frequency, made, time, read = grid(x, shape)
    # In quarters of a step, so that a zero of the basis is exactly that.
    phase = (frequency * time * (-4 if is_inverse else 4) + (made - read) * size) % (4 * size)
    wave = elementwise("cos", phase * (math.pi / 2 / size))
    basis = where(elementwise("eq", phase % (2 * size), size), 0, wave)
    if is_to_real:
        # Each bin between the ends stands for its mirror image too.
        basis = where(2 * time % size > 0, 2 * basis, basis)
    basis = basis / size if is_inverse else basis
    return move_axis(contraction(gather(x, [*lead, time, read]), basis, [-2, -1]), -2, axis)


def frames(x: Any, step: Any, length: Any, window: Any) -> Any:
    """The windowed frames of a batch of signals, along a new second axis."""
    (step,) = map(int, listed_sizes(step))
    size = int(window.shape[0] if length is None else listed_sizes(length)[0])
    count = sizes.floor_divide(x.shape[1] - size + step, step)
    n, frame, time, part = grid(x, [x.shape[0], count, size, x.shape[2] if x.ndim > 2 else 1])
    cut = gather(x, [n, frame * step + time, part][: x.ndim])
    return cut if window is None else cut * gather(window, [time])
