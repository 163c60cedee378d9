"""Masks, and moves between lanes."""

import numpy as np
import pytest
from simd.probe import DTYPES, NUMBERS, assert_same, random_values


@pytest.mark.parametrize("t", [*NUMBERS, "bool"])
def test_first_and_down_serve_a_tree_reduction(probe, t):
    for seed in range(4):
        values = random_values(t, probe.lanes, np.random.default_rng(seed))
        result = np.empty_like(values)
        assert_same(probe.call(f"first_{t}", [result, values]), values[[0] * probe.lanes])
        for n in (n for n in (1, 2, 4, 8) if n < probe.lanes):
            assert_same(probe.call(f"down_{t}", [result, values], n)[:n], values[n : 2 * n])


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
