"""Prefixes, updates and sorts in compiled kernels."""

import numpy as np
import pytest
from hosts.plain_loops import threefry
from kernels.trials import threads
from numpy.testing import assert_allclose, assert_array_equal

SIZES = (0, 1, 2, 7, 8, 9, 33, 129, 1000, 5003)


def test_prefixes_at_infinities_nan_and_narrow_integers(kernel):
    run = kernel(
        {"x": "float32[N]", "small": "int8[N]"},
        {"smooth": "float32[N]", "total": "float32[N]", "wide": "int64[N]", "later": "float32[N]"},
        "smooth[t] = logsumexp(x[k] for k in range(t + 1))",
        "total[t] = sum(x[k] for k in range(t + 1))",
        "wide[t] = sum(small[k] for k in range(t + 1))",
        "later[t] = sum(x[k] for k in range(t + 1, N))",
    )
    smooth, _, wide, _ = run(np.float32([1, np.nan, 2]), np.int8([100, 28, 1]))
    assert_array_equal(smooth, [1, np.nan, np.nan])
    assert wide.tolist() == [100, 128, 129]
    assert run(np.full(100, np.inf, "f4"), np.zeros(100, "i1"))[1].tolist() == [np.inf] * 100
    assert run(np.float32([7]), np.int8([0]))[3].tolist() == [0]

    # This would take hours if it were quadratic, and lose digits if it were added up in float32.
    x = np.random.default_rng(0).random(3_000_000, "f4")
    assert_allclose(run(x, np.zeros(len(x), "i1"))[1], x.cumsum(dtype=float), 1e-7)


@pytest.mark.parametrize("shape", [(1, 20_800), (1, 20_801), (2, 300_007)])
def test_prefixes_of_long_rows_on_any_number_of_threads(kernel, shape):
    run = kernel(
        {"x": "float32[M, N]"},
        {"total": "float32[M, N]", "peak": "float32[M, N]"},
        "total[i, t] = sum(x[i, k] for k in range(t) if x[i, k] > 0.5)",
        "peak[i, t] = max(x[i, k] + k % 7 for k in range(t + 1))",
    )
    x, bits = np.random.default_rng(0).random(shape, "f4"), set()
    x[-1, -1500] = np.nan
    for count in (1, 2, 5):
        with threads(count):
            total, peak = run(x)
        bits.add(total.tobytes())
    assert len(bits) == 1
    assert_allclose(total[:, 1:], np.where(x > 0.5, x, 0).cumsum(1, float)[:, :-1], 1e-7)
    assert_array_equal(peak, np.maximum.accumulate(x + np.arange(shape[1], dtype="f4") % 7, 1))


@pytest.fixture(scope="module")
def scatter(kernel):
    return kernel(
        {"x": "float32[N]", "at": "int32[N]"},
        {"y": "float32[2]", "last": "int64[2]"},
        "y[b], last[b] = 0, -1",
        "y[at[i]] += x[i]",
        "if x[i] > 0:",
        "    last[at[i]] = i",
    )


def test_a_million_ones_fall_into_two_bins_on_any_number_of_threads(scatter):
    ones, at = np.ones(10**6, "f4"), np.arange(10**6, dtype="i4") % 2
    noise, sums = np.random.default_rng(0).random(10**6, "f4"), set()
    for count in (1, 2, 5):
        with threads(count):
            y, last = scatter(ones, at)
            sums.add(scatter(noise, at)[0].tobytes())
        assert (y.tolist(), last.tolist()) == ([500_000] * 2, [999_998, 999_999])
    assert len(sums) == 1


@pytest.mark.parametrize("bad", [-1, 2, 2**31 - 1])
@pytest.mark.parametrize("length", [3, 100_000])
def test_an_update_out_of_range_names_its_value_and_writes_nothing_outside(scatter, bad, length):
    at, around = np.zeros(length, "i4"), np.full(6, 7, "f4")
    at[-2] = bad
    with pytest.raises(IndexError, match=f"axis 0 of `y`: it is {bad}, from `at`"):
        scatter(np.ones(length, "f4"), at, out=(around[2:4], None))
    assert around[[0, 1, 4, 5]].tolist() == [7] * 4


@pytest.mark.parametrize(
    "dtype",
    ["float32", *(pytest.param(x, marks=pytest.mark.slow) for x in ("float64", "int32", "uint64"))],
)
def test_sorts_are_stable_in_both_directions_with_nan_as_the_largest(kernel, dtype):
    run = kernel(
        {"x": f"{dtype}[N]", "few": "bool[K]"},
        {"up": "int64[N]", "down": "int64[K]", "middle": f"{dtype}[]", "of_five": f"{dtype}[N]"},
        "up[r], _ = argsort((k, x[k]) for k in N)[r]",
        "down[r], _ = argsort(((k, x[k]) for k in N), reverse=True)[r]",
        "middle = sorted(x[k] for k in N)[N // 2] if N > 0 else 0",
        "of_five[i] = sorted(x[(i + k) % N] for k in 5)[3]",
    )
    rng = np.random.default_rng(0)
    for size, spread in ((size, spread) for size in SIZES for spread in (3, 2**30)):
        x = rng.integers(-spread, spread, size).astype(dtype)
        if x.dtype.kind == "f":
            x[rng.random(size) < 0.1] = -np.nan
            x[rng.integers(size or 1, size=min(size, 4))] = [np.nan, np.inf, -0.0, -np.inf][:size]
        falling = size - 1 - np.argsort(x[::-1], kind="stable")[::-1]
        for count in {min(size, 1), size // 20, size}:
            up, down, middle, of_five = run(x, np.zeros(count, bool))
            assert_array_equal(up, np.argsort(x, kind="stable"))
            assert_array_equal(down, falling[:count])
        assert_array_equal(middle, np.sort(x)[size // 2] if size else 0)
        assert_array_equal(of_five, np.sort([np.roll(x, -k) for k in range(5)], axis=0)[3])
    with pytest.raises(IndexError, match="the ranks of a sort"):
        run(np.zeros(2, dtype), np.zeros(3, bool))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_zeros_of_either_sign_keep_their_order_in_a_short_sort(kernel, dtype):
    run = kernel(
        {"x": f"{dtype}[M, 5]"},
        {"up": f"{dtype}[M, 5]", "down": f"{dtype}[M, 5]"},
        "up[i, r] = sorted(x[i, k] for k in 5)[r]",
        "down[i, r] = sorted((x[i, k] for k in 5), reverse=True)[r]",
    )
    x = np.random.default_rng(0).choice([-1, -0.0, 0.0, 1], (301, 5)).astype(dtype)
    for got, reverse in zip(run(x), (False, True), strict=True):
        wanted = np.array([sorted(row, reverse=reverse) for row in x])
        assert got.tobytes() == wanted.tobytes()


def test_random_gives_the_published_values_of_threefry(kernel):
    run = kernel(
        {"key": "uint64[N]", "at": "uint64[N]"}, {"y": "float32[N]"}, "y[i] = random(key[i], at[i])"
    )
    known = {(0, 0): 0x6B200159, (2**64 - 1, 2**64 - 1): 0x1CB996FC}
    known[0x03707344_13198A2E, 0x85A308D3_243F6A88] = 0xC4923A9C
    assert [threefry(*pair) for pair in known] == [*known.values()]
    key, at = np.tile(np.array([*known], np.uint64).T, 7)
    assert run(key, at).tolist() == [(word >> 8) / 2**24 for word in known.values()] * 7
