"""Masks, and moves between lanes."""

import numpy as np
import pytest
from simd.probe import DTYPES, NUMBERS, assert_same, random_values


@pytest.mark.parametrize("t", [*NUMBERS, "bool"])
def test_blocks_of_two_vectors_come_in_turn(probe, t):
    for seed in range(4):
        a, b = random_values(t, 2 * probe.lanes, np.random.default_rng(seed)).reshape(2, -1)
        for n in (n for n in (1, 2, 4, 8) if n < probe.lanes):
            for odd, stem in enumerate(("evens", "odds")):
                wanted = np.hstack([x.reshape(-1, n)[odd::2] for x in (a, b)]).ravel()
                assert_same(probe.call(f"{stem}_{t}", [np.empty_like(a), a, b], n), wanted)


@pytest.mark.parametrize("t", [*NUMBERS, "bool"])
def test_any_lane_can_be_taken(probe, t):
    values = random_values(t, probe.lanes, np.random.default_rng(0))
    for lane in range(probe.lanes):
        got = probe.call(f"lane_{t}", [np.empty_like(values), values], lane)
        assert_same(got, values[[lane] * probe.lanes])


@pytest.mark.parametrize("t", ["i32", "i64"])
def test_iota(probe, t):
    lanes = np.arange(probe.lanes, dtype=DTYPES[t])
    assert_same(probe.call(f"iota_{t}", [np.empty_like(lanes)]), lanes)


def test_masks_from_a_count_of_any_size(probe):
    lanes = np.arange(probe.lanes)
    for n in (*range(-1, 18), 32, 2**32, 2**32 + 1, -(2**32) + 1, 2**63 - 1, -(2**63)):
        assert_same(probe.call("lanes_below", [np.empty(probe.lanes, bool)], n), lanes < n)
        assert_same(probe.call("lanes_from", [np.empty(probe.lanes, bool)], n), lanes >= n)


def test_any_and_all_see_every_lane(probe):
    single = np.eye(probe.lanes + 1, probe.lanes, dtype=bool)
    for mask in (*single, *~single):
        assert probe.call("any", [np.empty(1, bool), mask])[0] == mask.any()
        assert probe.call("all", [np.empty(1, bool), mask])[0] == mask.all()
