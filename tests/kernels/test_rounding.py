"""Cheaper arithmetic stands in for the written one only where no result hangs on it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ROWS = {"x": "float32[M, N]"}
SAME = {"y": "float32[M, N]"}


@pytest.fixture
def x():
    return np.random.default_rng(0).standard_normal((9, 77), np.float32)


def test_an_exponential_below_its_peak_reaches_the_subnormals_and_zero(kernel, x):
    lines = "peak[i] = max(x[i, k] for k in N)", "y[i, j] = exp(x[i, j] - peak[i])"
    x *= 25
    x[0, :40], x[1, 5], x[2, 7] = -np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        wanted = np.exp(np.float64(x - x.max(1, keepdims=True)))
    assert_allclose(kernel(ROWS, SAME, *lines)(x), wanted, rtol=3e-7, atol=2e-45)


def test_an_exponential_above_a_partial_peak_grows_and_overflows(kernel, x):
    lines = "peak[i] = max(x[i, k] for k in N if k < 1)", "y[i, j] = exp(x[i, j] - peak[i])"
    x *= 40
    with np.errstate(over="ignore"):
        wanted = np.float32(np.exp(np.float64(x - x[:, :1])))
    assert np.isinf(wanted).any()
    assert_allclose(kernel(ROWS, SAME, *lines)(x), wanted, rtol=3e-7, atol=2e-45)


def test_a_sum_that_two_stages_spell_out_cancels_exactly(kernel, x):
    shifted = kernel(
        ROWS,
        SAME,
        "peak[i] = max(x[i, k] * 1.1 + 0.3 for k in N)",
        "y[i, j] = x[i, j] * 1.1 + 0.3 - peak[i]",
    )
    assert_array_equal(shifted(x * 1e9).max(1), 0)


def test_equal_products_cancel_exactly(kernel, x):
    difference = kernel(
        ROWS | {"z": "float32[M, N]"},
        SAME,
        "y[i, j] = abs(x[i, j] * x[i, j] - z[i, j] * z[i, j]) + abs(-x[i, j] * 3 + z[i, j] * 3)",
    )
    assert_array_equal(difference(x, x), 0)


def test_a_sum_that_is_floored_rounds_as_written(kernel):
    floored = kernel(ROWS, SAME, "z[i, j] = x[i, j] * 0.7 + -7", "y[i, j] = floor(z[i, j])")
    x = np.arange(0, 1000, 10, dtype=np.float32)[None]
    assert_array_equal(floored(x), np.floor(x * np.float32(0.7) + np.float32(-7)))
