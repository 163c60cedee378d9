"""Kernels that mostly move data: through transpositions, out of records, and past the caches."""

import numpy as np
import pytest
from kernels.arrays import blank, laid_out, untouched_around
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = [pytest.mark.slow, pytest.mark.each_toolchain]

# An output of 16 MB or more is written past the caches.
FAR_BYTES = 16 << 20


def test_a_transposition_takes_every_remainder_and_stride(kernel, rng):
    moved = kernel({"x": "float32[M, N]"}, {"y": "float32[N, M]"}, "y[j, i] = x[i, j] * 2")
    for rows in (1, 7, 8, 16, 17, 43, 70):
        for columns in (1, 3, 4, 5, 18, 67, 131):
            for layout in ("dense", "padded", "sliced", "reversed"):
                x = laid_out(rng.random((rows, columns), np.float32), layout, rng)
                y, memory = blank((columns, rows), np.float32, "padded", rng)
                assert_array_equal(moved(x, out=y), x.T * 2)
                assert untouched_around(y, memory)


@pytest.mark.parametrize("fields", [2, 3, 4, 5, 6, 8])
def test_each_field_of_a_record_of_bytes_is_found(kernel, fields, rng):
    planes = kernel(
        {"x": f"uint8[N, {fields}]"},
        {"y": f"int32[{fields}, N]"},
        *(f"y[{k}, i] = x[i, {k}] - {k}" for k in range(fields)),
    )
    for count in (*range(1, 36), 1001):
        for layout in ("dense", "dense", "padded"):
            x = laid_out(rng.integers(0, 256, (count, fields), np.uint8), layout, rng)
            assert_array_equal(planes(x), x.T - np.arange(fields)[:, None])


@pytest.mark.parametrize("columns", [1024, 1001, 80])
def test_large_outputs_of_several_widths_are_whole(kernel, columns, rng):
    outputs = {"a": "float32[M, N]", "b": "float16[M, N]", "c": "bool[M, N]", "d": "int64[M, N]"}
    several = kernel(
        {"x": "int16[M, N]"},
        outputs,
        "a[i, j], b[i, j], c[i, j], d[i, j] = x[i, j] + 1, x[i, j], x[i, j] > 0, -x[i, j]",
    )
    x = rng.integers(-999, 999, (FAR_BYTES // columns + 1, columns), np.int16)
    for got, wanted in zip(several(x), (x + 1, x, x > 0, -x), strict=True):
        assert np.array_equal(got, wanted)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_a_large_output_of_records_may_start_anywhere(kernel, dtype, rng):
    lines = (f"y[i, {k}] = x[{2 - k}, i]" for k in range(3))
    records = kernel({"x": f"{dtype}[3, N]"}, {"y": f"{dtype}[N, 3]"}, *lines)
    count = FAR_BYTES // (3 * np.dtype(dtype).itemsize) + 5
    x = rng.integers(0, 256, (3, count), np.uint8).astype(dtype)
    assert np.array_equal(records(x), x[::-1].T)
    shifted = np.zeros(3 * count + 1, dtype)[1:].reshape(count, 3)
    assert np.array_equal(records(x, out=shifted), x[::-1].T)


@pytest.mark.parametrize("columns", [24, 40, 37])
def test_large_rows_of_records_are_written_to_their_ends(kernel, columns, rng):
    doubled = kernel({"x": "float32[M, N]"}, {"y": "float32[M, 2 * N]"}, "y[i, j] = x[i, j // 2]")
    x = rng.random((FAR_BYTES // (8 * columns) + 1, columns), np.float32)
    assert np.array_equal(doubled(x), x.repeat(2, axis=1))


def test_each_pair_of_records_keeps_its_guard_and_its_nans(kernel, rng):
    pairs = kernel(
        {"a": "float32[M, 2]", "b": "float32[N, 2]"},
        {"y": "float32[M, N + 2]"},
        "y[i, j] = min(a[i, 0], b[j, 1]) - max(a[i, 1], b[j, 0]) if j < N else 7",
    )
    for count in (1, 9, 70):
        a, b = (laid_out(rng.random((n, 2), np.float32), "dense", rng) for n in (5, count))
        a[1, 0] = a[2, 1] = b[count // 2, 0] = np.nan
        wanted = np.minimum(a[:, :1], b[:, 1]) - np.maximum(a[:, 1:], b[:, 0])
        assert_array_equal(pairs(a, b), np.pad(wanted, ((0, 0), (0, 2)), constant_values=7))


@pytest.mark.parametrize("spread", [[58.4, 57.1, 57.4], [2.0, 1e-40, 3e38]])
@pytest.mark.parametrize("pixels", [5, 300, FAR_BYTES // 24 + 77])
def test_pixels_are_split_into_scaled_planes_at_any_size(kernel, pixels, spread, rng):
    inputs = {"x": "uint8[N, P, C]", "spread": "float32[C]"}
    line = "y[n, c, p] = x[n, p, c] * 1e-10 / spread[c]"
    planes = kernel(inputs, {"y": "float32[N, C, P]"}, line)
    x, spread = rng.integers(0, 256, (2, pixels, 3), np.uint8), np.float32(spread)
    wanted = (x * np.float32(1e-10) / spread).transpose(0, 2, 1)
    assert_allclose(planes(x, spread), wanted, rtol=3e-7, atol=3e-45)


@pytest.mark.parametrize("fields", [2, 3, 4])
def test_records_of_bytes_are_joined_from_wrapped_quotients(kernel, fields, rng):
    joined = kernel(
        {"x": f"int16[{fields}, N]", "d": "int8[N]"},
        {"y": f"uint8[N, {fields}]"},
        "y[i, c] = (x[c, i] * 7 - 5) // d[i] + sum(x[k, i] for k in range(2)) % 255",
    )
    for count in (*range(1, 36), 1001):
        x = rng.integers(-(2**15), 2**15, (fields, count), np.int16)
        d = rng.integers(-3, 128, count, np.int8)
        with np.errstate(divide="ignore"):
            wanted = (x.astype(int) * 7 - 5) // d + x[:2].sum(0) % 255
        y, memory = blank((count, fields), np.uint8, "dense", rng)
        assert_array_equal(joined(x, d, out=y), wanted.T.astype(np.uint8))
        assert untouched_around(y, memory)
