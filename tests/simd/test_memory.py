"""Loads, stores and transposes touch what they should and nothing else.

Each array is cut to the span that is rightly touched, and lies against a page that traps.
"""

import itertools

import numpy as np
import pytest
from simd.probe import DTYPES, PACKED, WIDE, assert_same, operands_of, random_values

STRIDES = (1, 0, -1, 2, -2, 3, 37)


def masks(lanes, rng):
    index = np.arange(lanes)
    yield from (index < n for n in (0, 1, lanes // 2 + 1, lanes - 1, lanes))
    yield from (index >= 1, index >= lanes - 1, rng.random(lanes) < 0.5)


def span(offsets):
    """Where offset 0 lies in the least array that holds all the offsets, and that array's size."""
    return (-offsets.min(), np.ptp(offsets) + 1) if offsets.size else (10**6, 1)


def accesses(lanes, rng, masked, strided, *scattered):
    """Each function with its stride, a lane's offsets and a mask, at either edge of a page."""
    index = np.arange(lanes)
    patterns = [(masked, 1, index), *((strided, stride, index * stride) for stride in STRIDES)]
    patterns += [(name, 0, rng.permutation(100)[:lanes] - 50) for name in scattered]
    return itertools.product(patterns, masks(lanes, rng), (False, True))


@pytest.mark.parametrize("s", DTYPES)
def test_whole_moves_widen_and_narrow(probe, s):
    (stored,), (wide,) = operands_of(s), operands_of(WIDE.get(s, s))
    assert_same(probe.apply(f"load_{s}", stored), stored.astype(wide.dtype))
    assert_same(probe.apply(f"store_{s}", wide), wide.astype(stored.dtype))


def test_any_byte_but_zero_is_true(probe):
    every = np.arange(256, dtype=np.uint8)
    assert_same(probe.apply("load_bool", every), every != 0)


@pytest.mark.parametrize("s", DTYPES)
def test_loads_under_a_mask(probe, s):
    rng = np.random.default_rng(0)
    names = ("load_masked", "load_strided", "gather", "gather32")
    for (name, stride, offsets), mask, at_end in accesses(probe.lanes, rng, *names):
        start, size = span(offsets[mask])
        stored = random_values(s, size, rng)
        wanted = np.zeros(probe.lanes, DTYPES[WIDE.get(s, s)])
        wanted[mask] = stored[start + offsets[mask]]
        offsets = np.where(mask, offsets, 2**30).astype("i4" if name == "gather32" else "i8")
        arrays = [np.ones_like(wanted), stored, mask, offsets]
        got = probe.call(f"{name}_{s}", arrays, start, stride, at_end=at_end)
        assert_same(got, wanted, f"{name} by {stride} under {mask}")


@pytest.mark.parametrize("s", DTYPES)
def test_a_load_that_is_not_wanted_touches_nothing(probe, s):
    stored = random_values(s, probe.lanes, np.random.default_rng(0))
    wide = stored.astype(DTYPES[WIDE.get(s, s)])
    assert_same(probe.call(f"load_if_{s}", [np.ones_like(wide), stored], 0, 1), wide)
    skipped = probe.call(f"load_if_{s}", [np.ones_like(wide), stored], probe.lanes, 0)
    assert_same(skipped, np.zeros_like(wide))


@pytest.mark.parametrize("reach", [0, 1, 15, 16, 17, 31, 32])
def test_a_gather_of_close_places_stays_between_them(probe, reach):
    rng = np.random.default_rng(0)
    rising = np.linspace(-5, reach - 5, probe.lanes).round().astype(np.int32)
    shuffled, below, above = (rising.copy() for _ in range(3))
    rng.shuffle(shuffled[1:-1])
    below[1], above[1] = rising[0] - 1, rising[-1] + 1
    patterns = (rising, rising[::-1], shuffled, below, above)
    for offsets, mask, at_end in itertools.product(
        patterns, masks(probe.lanes, rng), (False, True)
    ):
        start, size = span(offsets[mask])
        stored, wanted = random_values("u32", size, rng), np.zeros(probe.lanes, np.uint32)
        wanted[mask] = stored[start + offsets[mask]]
        arrays = [np.ones_like(wanted), stored, mask, offsets.copy()]
        got = probe.call("gather32_u32", arrays, start, at_end=at_end)
        assert_same(got, wanted, f"{offsets} under {mask}")


@pytest.mark.parametrize("masked", ["store_masked", "store_masked_far"])
@pytest.mark.parametrize("s", DTYPES)
def test_stores_under_a_mask(probe, s, masked):
    rng = np.random.default_rng(0)
    names = (masked, "store_strided", "scatter")
    for (name, stride, offsets), mask, at_end in accesses(probe.lanes, rng, *names):
        start, size = span(offsets[mask])
        stored, wide = random_values(s, size, rng), random_values(WIDE.get(s, s), probe.lanes, rng)
        wanted = stored.copy()
        wanted[start + offsets[mask]] = wide[mask].astype(stored.dtype)
        probe.call(f"{name}_{s}", [wide, stored, mask, offsets], start, stride, at_end=at_end)
        assert_same(stored, wanted, f"{name} by {stride} under {mask}")


@pytest.mark.parametrize("s", DTYPES)
def test_streaming_stores_take_any_alignment(probe, s):
    wide = random_values(WIDE.get(s, s), probe.lanes, np.random.default_rng(0))
    for start in range(probe.lanes + 1):
        stored = np.zeros(2 * probe.lanes, DTYPES[s])
        wanted = stored.copy()
        wanted[start : start + probe.lanes] = wide.astype(stored.dtype)
        probe.call(f"stream_{s}", [wide, stored], start, at_end=False)
        assert_same(stored, wanted)


@pytest.mark.parametrize("verb", ["store", "stream"])
@pytest.mark.parametrize("s", PACKED)
def test_packed_stores_narrow_as_single_ones_do(probe, verb, s):
    (values,), size = operands_of(WIDE.get(s, s)), PACKED[s] * probe.lanes
    if s == "bf16":
        ties = [upper << 16 | 0x8000 + n for upper in (0x3F80, 0xBF81, 0x7F7F) for n in (-1, 0, 1)]
        values = np.concatenate([np.array(ties, np.uint32).view(np.float32), values])
    for at, wide in enumerate(np.resize(values, (len(values) // size + 1, size))):
        start = at % 3
        stored = np.zeros(start + size, DTYPES[s])
        probe.call(f"{verb}_packed_{s}", [wide, stored], start, at_end=at % 2)
        assert_same(stored[start:], wide.astype(stored.dtype))
        assert not stored[:start].any()


def tile_shapes(width):
    """The function's kind, then lane stride, step, count and lanes."""
    for lanes in sorted({1, width // 2, width // 2 + 1, width - 1, width}):
        yield from ((f"records{n}", n, 1, n, lanes) for n in (2, 3, 4, 6, 8))
        for count in (*range(1, 11), 15, 16, 17, 37):
            strides = ((count, 1), (count + 3, 1), (-count, 1), (1, 19), (1, -16), (2, 33))
            yield from (("tile", *pair, count, lanes) for pair in strides)


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_tiles_and_records_transpose(probe, bits):
    rng, pitch = np.random.default_rng(0), probe.lanes + 3
    for shape, at_end in itertools.product(tile_shapes(probe.lanes), (False, True)):
        kind, lane_stride, step, count, lanes = shape
        offsets = np.arange(count)[:, None] * step + np.arange(lanes) * lane_stride
        start, size = span(offsets)
        integers = (start, pitch, lane_stride, step, count, lanes)

        tensor, tile = (random_values(f"u{bits}", n, rng) for n in (size, count * pitch))
        wanted = tile.reshape(count, pitch).copy()
        wanted[:, : probe.lanes] = 0
        wanted[:, :lanes] = tensor[start + offsets]
        probe.call(f"load_{kind}_{bits}", [tile, tensor], *integers, at_end=at_end)
        assert_same(tile, wanted.ravel(), f"load {shape}")

        tile, wanted = random_values(f"u{bits}", count * pitch, rng), tensor.copy()
        wanted[start + offsets] = tile.reshape(count, pitch)[:, :lanes]
        probe.call(f"store_{kind}_{bits}", [tile, tensor], *integers, at_end=at_end)
        assert_same(tensor, wanted, f"store {shape}")
