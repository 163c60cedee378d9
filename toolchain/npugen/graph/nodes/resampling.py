"""The nodes that read a tensor between its elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from npugen.graph.errors import Unsupported
from npugen.graph.nodes import sizes
from npugen.graph.nodes.folds import contraction, reduction
from npugen.graph.nodes.indexing import checked_axes, expand_dims, listed_sizes
from npugen.graph.nodes.pointwise import cast, clip, dtype, elementwise, is_float, where
from npugen.graph.nodes.positions import all_of, folded, gather, grid, guarded, within
from npugen.graph.nodes.sizes import Size
from npugen.graph.nodes.symbolic import Tensor
from npugen.graph.nodes.windows import Slide, Window
from npugen.graph.values import short_decimal
from npugen.runtime.dtypes import DType

# How far from a point each filter reaches.
_SUPPORT = {"linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}
# A float32 product with a multiple of this is exact for any likely size.
_EXACT_SCALE = 64


def _weight(mode: str, distance: Any, a: Any) -> Any:
    """The filters of Resize and GridSample. `a` shapes the cubic one (Keys, 1981)."""
    d = elementwise("abs", distance)
    if _SUPPORT[mode] == 1:
        return elementwise("max", 1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return where(d <= 1, near, where(d < 2, far, 0))


def _floor(x: Any) -> Any:
    return cast(elementwise("floor", x), DType.INT64)


def interpolate(x: Any, lead: Sequence[Any], point: Sequence[Any], mode: str, edges: str) -> Any:
    """`x` at whole subscripts `lead` and then at fractional ones, which all have one rank.

    `edges` is `zeros`, or a mode of `folded`.
    """
    rank, image, weights = point[0].ndim, x.shape[len(lead) :], []
    added = [] if mode == "nearest" else list(range(rank, rank + len(point)))
    if added:
        taps = grid(x, [1] * rank + [2 * _SUPPORT[mode]] * len(point))[rank:]
        steps = [tap - (_SUPPORT[mode] - 1) for tap in taps]
        at = [expand_dims(_floor(p), added) + step for p, step in zip(point, steps, strict=True)]
        rests = (expand_dims(p - elementwise("floor", p), added) for p in point)
        weights = [
            _weight(mode, rest - step, -0.75) for rest, step in zip(rests, steps, strict=True)
        ]
    else:
        at = [cast(elementwise("round", p), DType.INT64) for p in point]
    inside = all_of(map(within, at, image)) if edges == "zeros" else None
    at = at if edges == "zeros" else [folded(i, n, edges) for i, n in zip(at, image, strict=True)]
    found = gather(x, [*(expand_dims(i, added) for i in lead), *at], inside is not None)
    if not added:
        return guarded(inside, found, 0)
    return reduction("sum", reduce(operator.mul, weights, found), added, False, inside)


def grid_sample(x: Any, points: Any, mode: str, padding: str, aligns_corners: Any) -> Any:
    """The last axis of `points` has coordinates from -1 to 1, the last axis of `x` first."""
    sizes.equate(x.shape[0], points.shape[0])
    sizes.equate(x.ndim - 2, points.shape[-1])
    n, c, *at = grid(x, [*x.shape[:2], *points.shape[1:-1]])
    point = []
    for k, size in enumerate(x.shape[2:]):
        unit = gather(points, [n, *at, x.ndim - 3 - k]) + 1
        point.append(unit / 2 * (size - 1) if aligns_corners else (unit * size - 1) / 2)
    mirror = "reflect" if aligns_corners else "symmetric"
    edges = {"zeros": "zeros", "border": "edge", "reflection": mirror}[padding]
    return interpolate(x, [n, c], point, mode, edges)


def affine_grid(theta: Any, shape: Any, aligns_corners: Any) -> Any:
    """The points for `grid_sample` that a matrix for each image gives."""
    batch, _, *image = listed_sizes(shape)
    n, *at, row = grid(theta, [sizes.equate(theta.shape[0], batch), *image, len(image)])
    total = gather(theta, [n, row, len(image)])
    for column, (i, size) in enumerate(zip(reversed(at), map(int, reversed(image)), strict=True)):
        unit = i * 2 / max(size - 1, 1) - 1 if aligns_corners else (i * 2 + 1) / size - 1
        total = total + gather(theta, [n, row, column]) * unit
    return total


def roi_align(
    x: Any,
    boxes: Any,
    images: Any,
    mode: str,
    shape: Sequence[int],
    samples: int,
    scale: Any,
    is_centred: bool,
) -> Any:
    """The mean of `samples` by `samples` points in each cell of each box."""
    if mode != "avg" or samples < 1:
        raise Unsupported("it takes a maximum, or as many samples as each box calls for")
    box, c, *at = grid(x, [boxes.shape[0], x.shape[1], *shape, samples, samples])
    point, inside = [], []
    for k, cells in enumerate(shape):
        start, end = (gather(boxes, [box, side - k]) * scale - 0.5 * is_centred for side in (1, 3))
        cell = (end - start if is_centred else elementwise("max", end - start, 1)) / cells
        p = start + at[k] * cell + (at[k + 2] + 0.5) * cell / samples
        inside.append((p >= -1) & (p <= x.shape[2 + k]))
        point.append(clip(p, 0, x.shape[2 + k] - 1))
    found = interpolate(x, [gather(images, [box]), c], point, "linear", "edge")
    return reduction("sum", where(all_of(inside), found, 0), [4, 5], False) / samples**2


def convolve_deformed(
    x: Any, weight: Any, offsets: Any, mask: Any, window: Window, groups: int, offset_groups: int
) -> Any:
    filters, depth, *kernel = weight.shape
    slides, rank, channels = window.over(x.shape[2:], kernel), len(kernel), int(x.shape[1])
    image, kernel = [slide.count for slide in slides], [slide.taps for slide in slides]
    n, c, *rest = grid(x, [x.shape[0], channels, *image, *kernel])
    stops, taps = rest[:rank], rest[rank:]
    place = c // (channels // offset_groups) if offset_groups > 1 else 0
    for tap, count in zip(taps, kernel, strict=True):
        place = tap + place * count
    moves = (gather(offsets, [n, place * rank + k, *stops]) for k in range(rank))
    point = [*map(operator.add, moves, map(Slide.position, slides, stops, taps))]
    patches = interpolate(x, [n, c], point, "linear", "zeros")
    patches = patches if mask is None else patches * gather(mask, [n, place, *stops])
    n, made, *rest = grid(x, [x.shape[0], filters, *image, depth, *kernel])
    stops, read, taps = rest[:rank], rest[rank], rest[rank + 1 :]
    channel = made // (int(filters) // groups) * int(depth) + read
    operands = gather(patches, [n, channel, *stops, *taps]), gather(weight, [made, read, *taps])
    return contraction(*operands, range(2 + rank, 3 + 2 * rank))


@dataclass(frozen=True)
class Resampler:
    """How Resize finds an element's place in its input, and its value there."""

    mode: str
    coordinates: str = "asymmetric"
    rounding: str = "floor"
    cubic: Any = -0.75
    excludes_outside: int = 0
    antialiases: int = 0
    outside: Any = 0

    def along(
        self, x: Any, axis: int, count: Size, scale: float | None, crop: Sequence[float]
    ) -> Any:
        """To `count` elements. Without a `scale`, it is the ratio of the sizes."""
        size, is_cropped = x.shape[axis], self.coordinates == "tf_crop_and_resize"
        if scale is None and sizes.is_static(size) and sizes.is_static(count):
            scale = int(count) / int(size)
        if scale == 1 and (not is_cropped or list(crop) == [0, 1]):
            return x
        at = grid(x, [count if k == axis else n for k, n in enumerate(x.shape)])
        is_repeat = (self.mode, self.coordinates, self.rounding) == (
            "nearest",
            "asymmetric",
            "floor",
        )
        if is_repeat and scale and scale == int(scale):
            return gather(x, [i // int(scale) if k == axis else i for k, i in enumerate(at)])
        point = self._source(at[axis], size, count, scale, crop)
        if self.mode == "nearest":
            at[axis] = folded(self._nearest(point, scale), size, "edge")
            y = gather(x, at)
        else:
            y = self._filtered(x, at, axis, point, scale)
        return where((point >= 0) & (point <= size - 1), y, self.outside) if is_cropped else y

    def _source(self, i: Any, size: Size, count: Size, scale: Any, crop: Sequence[float]) -> Any:
        scale, last = scale or (0 * i + count) / size, sizes.maximum(sizes.resolve(count - 1), 1)
        centred = (i + 0.5) / scale - 0.5
        match self.coordinates:
            case "asymmetric":
                return i / scale
            case "half_pixel":
                return centred
            case "pytorch_half_pixel":
                return where(0 * i + count > 1, centred, 0)
            case "half_pixel_symmetric":
                return centred + (int(size) - int(count) / scale) / 2
            case "tf_half_pixel_for_nn":
                return (i + 0.5) / scale
            case "align_corners":
                return i * (size - 1) / last
            case "tf_crop_and_resize" if int(count) > 1:
                return crop[0] * (int(size) - 1) + i * (crop[1] - crop[0]) * (size - 1) / last
        raise Unsupported(f"npugen does not know the coordinates '{self.coordinates}' here")

    def _nearest(self, point: Any, scale: float | None) -> Any:
        rounding = self.rounding
        if rounding == "simple":
            rounding = "ceil" if scale and scale < 1 else "floor"
        function, shift = {
            "floor": ("floor", 0),
            "ceil": ("ceil", 0),
            "round_prefer_floor": ("ceil", -0.5),
            "round_prefer_ceil": ("floor", 0.5),
        }[rounding]
        return cast(elementwise(function, point + shift), DType.INT64)

    def _filtered(self, x: Any, at: list[Any], axis: int, point: Any, scale: float | None) -> Any:
        if self.antialiases and scale is None:
            raise Unsupported("the width of its filter is only known at run time")
        narrowing = min(scale, 1) if self.antialiases and scale else 1
        reach, size = math.ceil(_SUPPORT[self.mode] / narrowing), x.shape[axis]
        step = grid(x, [1] * x.ndim + [2 * reach])[-1] - (reach - 1)
        *at, point = (expand_dims(i, -1) for i in (*at, point))
        tap = _floor(point) + step
        weights = _weight(self.mode, (point - tap) * narrowing, self.cubic)
        weights = where(within(tap, size), weights, 0) if self.excludes_outside else weights
        if self.excludes_outside or self.antialiases:
            # `point - tap` is recorded with the integer type of `tap`; the division needs floats.
            weights = cast(weights, (dtype(x) or DType.FLOAT32).wide)
            weights = weights / reduction("sum", weights, -1)
        at[axis] = folded(tap, size, "edge")
        return reduction("sum", gather(x, at) * weights, -1, False)


def _scaled(size: Size, scale: float) -> Size:
    """ONNX Runtime multiplies in float32."""
    fraction = Fraction(scale)
    if fraction.denominator <= _EXACT_SCALE:
        return sizes.floor_divide(size * fraction.numerator, fraction.denominator)
    return int(np.float32(scale) * np.float32(int(size)))


def resize(
    x: Any,
    resampler: Resampler,
    scales: Any,
    shape: Any = None,
    axes: Any = None,
    policy: str = "stretch",
    crops: Any = None,
) -> Any:
    """To a `shape` if it is given, and otherwise by `scales`."""
    axes = checked_axes(axes, x.ndim)
    if any(isinstance(each, Tensor) for each in (scales, crops)):
        raise Unsupported("its scales or bounds are computed at run time")
    if resampler.mode != "nearest" and not is_float(x):
        raise Unsupported("it blends integers")
    factors: Sequence[float | None] = [None] * len(axes)
    if shape is None or np.size(shape) == 0:
        given = [short_decimal(scale) for scale in np.ravel(scales)]
        factors, counts = given, [_scaled(x.shape[k], s) for k, s in zip(axes, given, strict=True)]
    else:
        counts = listed_sizes(shape)
    if policy != "stretch" and factors[0] is None:
        ratios = [int(n) / int(x.shape[k]) for k, n in zip(axes, counts, strict=True)]
        common = min(ratios) if policy == "not_larger" else max(ratios)
        factors, counts = [common] * len(axes), [int(common * int(x.shape[k]) + 0.5) for k in axes]
    bounds = [] if crops is None else [short_decimal(bound) for bound in np.ravel(crops)]
    for k in reversed(range(len(axes))):
        x = resampler.along(x, axes[k], counts[k], factors[k], bounds[k :: len(axes)] or [0, 1])
    return x
