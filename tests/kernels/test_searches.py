"""argmax and argmin along rows that are many vectors long."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = [pytest.mark.slow, pytest.mark.each_toolchain]

LENGTHS = (127, 128, 255, 256, 257, 511, 512, 543, 1024, 1100, 2047, 4099)


def search(kernel, name, dtype, item="x[i, k]"):
    outputs = {"index": "int64[M]", "value": f"{dtype}[M]"}
    line = f"index[i], value[i] = {name}((k, {item}) for k in N)"
    return kernel({"x": f"{dtype}[M, N]"}, outputs, line)


def assert_finds(searched, name, x, items):
    index, value = searched(x)
    wanted = getattr(np, name)(items, axis=1)
    assert_array_equal(index, wanted)
    assert value.tobytes() == items[np.arange(len(x)), wanted].tobytes()


@pytest.mark.parametrize(
    ("name", "dtype"), [("argmax", "float32"), ("argmin", "float64"), ("argmin", "int16")]
)
def test_the_first_extreme_is_found_at_every_place(kernel, name, dtype):
    searched, sign = search(kernel, name, dtype), 1 if name == "argmax" else -1
    for n in LENGTHS[:-2]:
        for ones in (np.eye(n), np.tri(n).T, np.eye(n) + np.eye(n, k=29)):
            x = (sign * ones - 7).astype(dtype, order="C")
            assert_finds(searched, name, x, x)


@pytest.mark.parametrize("rows", [1, 7])
def test_the_first_nan_wins_and_a_row_of_the_lowest_has_an_index(kernel, rows, rng):
    searched = search(kernel, "argmax", "float32")
    nans = np.array([0x7FC00000, 0xFFFFFFFF, 0x7FC00123], np.uint32).view(np.float32)
    for n in (*LENGTHS, 100_003):
        x = np.full((rows, n), -np.inf, np.float32)
        assert_array_equal(searched(x)[0], 0)
        for value in (np.inf, *nans, *nans):
            x[np.arange(rows), rng.integers(n, size=rows)] = value
            assert_array_equal(searched(x)[0], x.argmax(axis=1))


def test_the_value_is_the_item_at_the_index_even_among_zeros(kernel, rng):
    searched = search(kernel, "argmax", "float32")
    for n in LENGTHS:
        x = rng.choice(np.float32([-1, -0.0, 0]), (9, n), p=[0.98, 0.01, 0.01])
        assert_finds(searched, "argmax", x, x)


def test_a_computed_item_that_reads_backwards(kernel, rng):
    searched = search(kernel, "argmin", "float32", "abs(x[i, k] - x[i, N - 1 - k] - 1)")
    for n in LENGTHS:
        x = rng.integers(0, 900, (6, n)).astype(np.float32)
        assert_finds(searched, "argmin", x, np.abs(x - x[:, ::-1] - 1))


def test_segments_of_any_start_and_length(kernel, rng):
    searched = kernel(
        {"x": "float32[N]", "ends": "int64[S + 1]"},
        {"index": "int64[S]"},
        "index[s], _ = argmax((k, x[k]) for k in range(ends[s], ends[s + 1]))",
    )
    ends = np.cumsum([3, *LENGTHS, 1])
    x = rng.integers(0, 200, ends[-1]).astype(np.float32)
    wanted = [a + x[a:b].argmax() for a, b in itertools.pairwise(ends)]
    assert_array_equal(searched(x, ends), wanted)
