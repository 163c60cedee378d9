"""Convolutions and pools: the nodes that slide a window over all axes after the first two."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from npugen.graph.errors import Misapplied, Unsupported
from npugen.graph.nodes import sizes
from npugen.graph.nodes.folds import contraction, reduction
from npugen.graph.nodes.indexing import expand_dims, listed_sizes
from npugen.graph.nodes.pointwise import elementwise, where
from npugen.graph.nodes.positions import all_of, full, gather, grid, scatter, within
from npugen.graph.nodes.sizes import Size

_SAME = ("SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Slide:
    """A window's way along one axis of `size`: `count` stops, with padding `before` and `after`."""

    size: Size
    taps: int
    stride: int
    dilation: int
    before: Size
    after: Size
    count: Size
    overhangs: bool = False

    def position(self, stop: Any, tap: Any) -> Any:
        return stop * self.stride + (tap * self.dilation if self.taps > 1 else 0) - self.before

    def holds(self, at: Any) -> Any:
        """Whether a position is no padding, or None if none is."""
        may_end = self.overhangs or self.after != 0
        return all_of([at >= 0] * (self.before != 0) + [at < self.size] * may_end)

    def stop_of(self, at: Any, tap: Any) -> tuple[Any, Any]:
        """The stop at which a tap lies at a position, and whether there is one."""
        moved = at + self.before - tap * self.dilation
        is_met = elementwise("eq", moved % self.stride, 0) if self.stride > 1 else None
        return moved // self.stride, all_of([is_met, within(moved // self.stride, self.count)])


@dataclass(frozen=True)
class Window:
    """The attributes of a node, of which any may be None. `pads` has all those before first."""

    strides: Sequence[int] | None = None
    dilations: Sequence[int] | None = None
    pads: Sequence[int] | None = None
    auto_pad: str = "NOTSET"
    ceil_mode: int = 0

    def _axes(self, kernel: Sequence[Size]) -> list[tuple[int, ...]]:
        rank = len(kernel)
        pads = self.pads if self.pads and self.auto_pad == "NOTSET" else [0] * 2 * rank
        steps = (each or [1] * rank for each in (self.strides, self.dilations))
        return list(zip(map(int, kernel), *steps, pads[:rank], pads[rank:], strict=True))

    def _halves(self, total: Size) -> tuple[Size, Size]:
        less = sizes.floor_divide(total, 2)
        return (less, total - less) if self.auto_pad == "SAME_UPPER" else (total - less, less)

    def over(self, image: Sequence[Size], kernel: Sequence[Size]) -> list[Slide]:
        slides = []
        before: Size
        after: Size
        for size, axis in zip(image, self._axes(kernel), strict=True):
            taps, stride, dilation, before, after = axis
            reach = (taps - 1) * dilation + 1
            if self.auto_pad in _SAME:
                count = sizes.ceil_divide(size, stride)
                before, after = self._halves(sizes.maximum((count - 1) * stride + reach - size, 0))
            elif self.ceil_mode and stride > 1:
                # The last window may overhang the padding, but does not start in it.
                most = sizes.ceil_divide(size + before + after - reach + stride, stride)
                count = sizes.minimum(most, sizes.ceil_divide(size + before, stride))
            else:
                count = sizes.floor_divide(size + before + after - reach + stride, stride)
            overhangs = bool(self.ceil_mode) and stride > 1
            slides.append(Slide(size, taps, stride, dilation, before, after, count, overhangs))
        return slides

    def onto(
        self, counts: Sequence[Size], kernel: Sequence[Size], extra: Any = None, image: Any = None
    ) -> list[Slide]:
        """The ways that have so many stops, over axes `extra` longer than those need."""
        slides = []
        before: Size
        after: Size
        for k, (count, axis) in enumerate(zip(counts, self._axes(kernel), strict=True)):
            taps, stride, dilation, before, after = axis
            whole = (count - 1) * stride + (taps - 1) * dilation + 1 + (extra[k] if extra else 0)
            size = whole - before - after
            if image is not None or self.auto_pad in _SAME:
                size = count * stride if image is None else listed_sizes(image)[k - len(counts)]
                before, after = self._halves(sizes.maximum(whole - size, 0))
                size = whole - before - after if image is None else size
            slides.append(Slide(size, taps, stride, dilation, before, after, count))
        return slides


def _with_bias(y: Any, bias: Any) -> Any:
    return y if bias is None else y + expand_dims(bias, range(1, y.ndim - 1))


def _channel(made: Any, made_in_group: Size, read: Any, read_in_group: Size, groups: int) -> Any:
    """The input channel that is number `read` in the group of the output channel `made`."""
    if groups == 1:
        return read
    group = made // int(made_in_group)
    return group if read_in_group == 1 else group * int(read_in_group) + read


def convolve(x: Any, weight: Any, bias: Any, window: Window, groups: int = 1) -> Any:
    filters, depth, *kernel = weight.shape
    sizes.equate(x.shape[1], depth * groups)
    slides, rank = window.over(x.shape[2:], kernel), len(kernel)
    shape = [x.shape[0], filters, *(s.count for s in slides), depth, *(s.taps for s in slides)]
    n, made, *rest = grid(x, shape)
    stops, read, taps = rest[:rank], rest[rank], rest[rank + 1 :]
    at = list(map(Slide.position, slides, stops, taps))
    inside = all_of(map(Slide.holds, slides, at))
    each = filters if groups == 1 else int(filters) // groups
    patches = gather(x, [n, _channel(made, each, read, depth, groups), *at], inside is not None)
    summed = range(2 + rank, len(shape))
    return _with_bias(
        contraction(patches, gather(weight, [made, read, *taps]), summed, inside), bias
    )


def convolve_transposed(
    x: Any, weight: Any, bias: Any, window: Window, groups: int, extra: Any, image: Any
) -> Any:
    channels, filters, *kernel = weight.shape
    sizes.equate(x.shape[1], channels)
    slides, rank = window.onto(x.shape[2:], kernel, extra, image), len(kernel)
    depth = channels if groups == 1 else int(channels) // groups
    lead = [x.shape[0], filters * groups]
    n, made, *rest = grid(x, [*lead, *(s.size for s in slides), depth, *(s.taps for s in slides)])
    places, read, taps = rest[:rank], rest[rank], rest[rank + 1 :]
    stops, tests = zip(*map(Slide.stop_of, slides, places, taps), strict=True)
    channel = _channel(made, filters, read, depth, groups)
    own = made if groups == 1 else 0 if filters == 1 else made % int(filters)
    operands = gather(x, [n, channel, *stops], True), gather(weight, [channel, own, *taps])
    return _with_bias(contraction(*operands, range(2 + rank, 3 + 2 * rank), all_of(tests)), bias)


def pool(reducer: str, x: Any, kernel: Sequence[int], window: Window) -> Any:
    """Padding takes no part."""
    slides, rank = window.over(x.shape[2:], kernel), len(kernel)
    n, c, *rest = grid(x, [*x.shape[:2], *(s.count for s in slides), *kernel])
    at = list(map(Slide.position, slides, rest[:rank], rest[rank:]))
    inside = all_of(map(Slide.holds, slides, at))
    patches = gather(x, [n, c, *at], inside is not None)
    return reduction(reducer, patches, range(-rank, 0), False, inside)


def pooled_count(x: Any, kernel: Sequence[int], window: Window, counts_padding: Any) -> Any:
    """How many elements each window has, to divide a pooled sum by."""
    slides, counts = window.over(x.shape[2:], kernel), []
    *stops, _ = grid(x, [*(slide.count for slide in slides), 1])
    for slide, stop in zip(slides, stops, strict=True):
        at = slide.position(stop, grid(x, [*[1] * len(slides), slide.taps])[-1])
        counted = slide.holds(at)
        if counts_padding:
            counted = at < slide.size + slide.after if slide.overhangs else None
        is_whole = counted is None
        counts.append(slide.taps if is_whole else reduction("sum", where(counted, 1, 0), -1, False))
    count = reduce(operator.mul, counts)
    return count.astype(x.dtype) if isinstance(count, np.ndarray) else count


def _digits(number: Any, bases: Sequence[int]) -> list[Any]:
    digits = [number // math.prod(bases[k + 1 :]) for k in range(len(bases))]
    return [
        digit % base if k else digit
        for k, (digit, base) in enumerate(zip(digits, bases, strict=True))
    ]


def _flat(subscripts: Sequence[Any], shape: Sequence[Size]) -> Any:
    pairs = zip(subscripts[1:], shape[1:], strict=True)
    return reduce(lambda flat, pair: flat * pair[1] + pair[0], pairs, subscripts[0])


def pooled_positions(x: Any, kernel: Sequence[int], window: Window, is_column_major: Any) -> Any:
    """Where in all of `x` each window has its largest element."""
    slides = window.over(x.shape[2:], kernel)
    shape = [*x.shape[:2], *(slide.count for slide in slides)]
    n, c, *stops, tap = grid(x, [*shape, math.prod(kernel)])
    at = list(map(Slide.position, slides, stops, _digits(tap, kernel)))
    inside = all_of(map(Slide.holds, slides, at))
    best = reduction("argmax", gather(x, [n, c, *at], inside is not None), -1, False, inside)
    n, c, *stops = grid(x, shape)
    at, step = (
        list(map(Slide.position, slides, stops, _digits(best, kernel))),
        1 - 2 * is_column_major,
    )
    return _flat([n, c, *at[::step]], [*x.shape[:2], *x.shape[2:][::step]])


def unpool(x: Any, positions: Any, kernel: Sequence[int], window: Window, shape: Any) -> Any:
    """Zeros, with each element at its position in the whole result."""
    image = [slide.size for slide in window.onto(x.shape[2:], kernel)]
    whole = [*map(int, [*x.shape[:2], *image] if shape is None else listed_sizes(shape))]
    return scatter(full(x, whole, 0), _digits(positions, whole), x)


def columns_to_image(x: Any, image: Any, kernel: Any, window: Window) -> Any:
    """Sums blocks, which lie along the last axis, back into the image that they were cut from."""
    kernel = [*map(int, listed_sizes(kernel))]
    slides, rank, taps_in_all = (
        window.over(listed_sizes(image), kernel),
        len(kernel),
        math.prod(kernel),
    )
    counts = [int(slide.count) for slide in slides]
    sizes.equate(x.shape[2], math.prod(counts))
    if int(x.shape[1]) % taps_in_all:
        raise Misapplied("its columns are no whole blocks")
    lead = [x.shape[0], int(x.shape[1]) // taps_in_all]
    n, c, *rest = grid(x, [*lead, *(slide.size for slide in slides), *kernel])
    stops, tests = zip(*map(Slide.stop_of, slides, rest[:rank], rest[rank:]), strict=True)
    at = [n, _flat([c, *rest[rank:]], [0, *kernel]), _flat(stops, counts)]
    return reduction("sum", gather(x, at, True), range(-rank, 0), False, all_of(tests))


def channels_last_window(layout: str, strides: Any, dilations: Any, padding: str) -> Window:
    """From TensorFlow's attributes, which have entries for the batch and the channels too."""
    if not layout.endswith("C") or padding not in ("SAME", "VALID") or strides[-1] != 1:
        raise Unsupported("its channels come first or are pooled, or its padding is explicit")
    auto_pad = "SAME_UPPER" if padding == "SAME" else padding
    return Window(strides[1:-1], dilations and dilations[1:-1], None, auto_pad)
