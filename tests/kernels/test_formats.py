"""Kernels that read and write each format, with NaN in the padding."""

import itertools

import numpy as np
import pytest
from kernels.arrays import with_nan_padding
from numpy.testing import assert_allclose, assert_array_equal

import npugen

CHANNELS = (1, 3, 16, 17, 33)
PLANES = ((1, 1), (3, 5), (7, 19))


def images(dtype):
    rng = np.random.default_rng(0)
    for channels, plane in itertools.product(CHANNELS, PLANES):
        yield rng.integers(1, 50, (2, channels, *plane)).astype(dtype)


def matrices():
    rng = np.random.default_rng(0)
    for shape in itertools.product(CHANNELS, CHANNELS):
        yield rng.integers(-9, 9, (2, *shape)).astype(np.float32)


@pytest.mark.parametrize("format", ["NCHW", "NHWC", "NC1HWC0"])
def test_channel_mean(bundled, format):
    for x in images(np.float32):
        got = bundled("channel_mean").channel_mean(with_nan_padding(x, format))
        assert_allclose(got, x.mean((2, 3), dtype=float), rtol=3e-7)


@pytest.mark.parametrize(
    ("dtype", "source", "target"),
    [
        ("float32", "NCHW", "NC1HWC0"),
        ("float16", "NC1HWC0", "NHWC"),
        pytest.param("uint8", "NHWC", "NC1HWC0", marks=pytest.mark.slow),
        pytest.param("float64", "NC1HWC0", "NCHW", marks=pytest.mark.slow),
    ],
)
def test_a_channel_bias_between_formats(kernel, dtype, source, target):
    add_bias = kernel(
        {"x": f"{dtype}[N, C, H, W] {source}", "bias": f"{dtype}[C]"},
        {"y": f"{dtype}[N, C, H, W] {target}"},
        "y[n, c, h, w] = x[n, c, h, w] + bias[c]",
    )
    for x in images(dtype):
        bias = np.arange(x.shape[1], dtype=dtype)
        got = add_bias(with_nan_padding(x, source), bias)
        assert got.format == target
        assert_array_equal(npugen.from_format(got), x + bias[:, None, None])


def test_a_reduction_over_blocked_channels_leaves_out_the_padding(kernel):
    from_peak = kernel(
        {"x": "float32[N, C, H, W] NC1HWC0"},
        {"y": "float32[N, C, H, W] NC1HWC0"},
        "peak[n, h, w] = max(x[n, c, h, w] for c in C)",
        "y[n, c, h, w] = x[n, c, h, w] - peak[n, h, w]",
    )
    for x in images(np.float32):
        got = from_peak(with_nan_padding(x, "NC1HWC0"))
        assert_array_equal(npugen.from_format(got), x - x.max(1, keepdims=True))


@pytest.mark.slow
def test_a_product_of_fractal_matrices(kernel):
    gram = kernel(
        {"x": "float32[..., M, K] FRACTAL_NZ"},
        {"y": "float32[..., M, M] FRACTAL_NZ"},
        "y[..., i, j] = sum(x[..., i, k] * x[..., j, k] for k in K)",
    )
    for x in matrices():
        got = gram(with_nan_padding(x, "FRACTAL_NZ"))
        assert_array_equal(npugen.from_format(got), x @ x.mT)


def test_fractal_rows_are_summed_without_their_padding(kernel):
    less_total = kernel(
        {"x": "float32[..., M, K] FRACTAL_NZ"},
        {"y": "float32[..., M, K] FRACTAL_NZ"},
        "total[..., i] = sum(x[..., i, k] for k in K)",
        "y[..., i, j] = x[..., i, j] - total[..., i]",
    )
    for x in matrices():
        got = less_total(with_nan_padding(x, "FRACTAL_NZ"))
        assert_array_equal(npugen.from_format(got), x - x.sum(-1, keepdims=True))
