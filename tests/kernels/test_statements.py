"""Prefixes, updates, sorts and the signatures that go with them, in compiled kernels."""

import resource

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


def test_random_gives_the_published_values_of_threefry(kernel):
    run = kernel(
        {"key": "uint64[N]", "at": "uint64[N]"}, {"y": "float32[N]"}, "y[i] = random(key[i], at[i])"
    )
    known = {(0, 0): 0x6B200159, (2**64 - 1, 2**64 - 1): 0x1CB996FC}
    known[0x03707344_13198A2E, 0x85A308D3_243F6A88] = 0xC4923A9C
    assert [threefry(*pair) for pair in known] == [*known.values()]
    key, at = np.tile(np.array([*known], np.uint64).T, 7)
    assert run(key, at).tolist() == [(word >> 8) / 2**24 for word in known.values()] * 7


SIGNATURES = """
op: step
inputs:
  table: {shape: [V, D], dtype: float32}
  ids: {shape: [E], dtype: int64}
  rows: {shape: [E, D], dtype: table}
  gain: {shape: [], dtype: table, optional: true}
outputs:
  y: {updates: table}
  total: {shape: [E], dtype: table, optional: true}
attrs:
  mode: {type: string, choices: [add, "größer"], default: add}
  note: {type: string, default: ""}
compute: |
  new[e, d] = rows[e, d] + (100 if note == "large" else 0) if gain is None else gain * rows[e, d]
  y[ids[e], d] = y[ids[e], d] + new[e, d] if mode == "add" else max(y[ids[e], d], new[e, d])
  total[e] = sum(rows[e, d] for d in D)
---
op: ends
inputs:
  x: {shape: [..., N], dtype: int32}
  w: {shape: [..., N], dtype: x}
outputs:
  y: {shape: [..., K], dtype: x}
  total: {shape: [...], dtype: x}
attrs:
  axis: {type: axis, of: [N, K], default: -1}
  K: {type: int, default: 2}
compute: |
  y[..., j] = x[..., j * (N - 1)]
  total[...] = sum(x[..., k] * w[..., k] for k in N)
"""


@pytest.fixture(scope="module")
def lib(build_text):
    return build_text(SIGNATURES)


def step_arguments():
    return np.float32([[5], [0], [1]]), np.array([0, 2, 0]), np.float32([[1], [2], [3]])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [9, 0, 3]),
        ({"mode": "größer"}, [5, 0, 2]),
        ({"note": "large"}, [209, 0, 103]),
        ({"note": "any other"}, [9, 0, 3]),
        ({"gain": np.float32(0)}, [5, 0, 1]),
    ],
)
def test_strings_and_inputs_that_are_left_out(lib, keys, expected):
    table, *others = step_arguments()
    assert lib.step(table, *others, **keys)[0].ravel().tolist() == expected
    assert table.ravel().tolist() == [5, 0, 1]


def test_a_bad_string_is_refused(lib):
    with pytest.raises(ValueError, match="'mode' must be 'add' or 'größer'"):
        lib.step(*step_arguments(), mode="Add")
    with pytest.raises(TypeError, match="'mode' must be a string"):
        lib.step(*step_arguments(), mode=0)


def test_only_an_optional_output_may_be_left_out(lib):
    y, total = lib.step(*step_arguments(), out=(None, False))
    assert (y.ravel().tolist(), total) == ([9, 0, 3], None)
    with pytest.raises(TypeError, match="'y' is not optional"):
        lib.step(*step_arguments(), out=(False, None))


def test_an_update_in_place_touches_only_its_own_pages(lib):
    table, rows = np.zeros((1 << 16, 1024), "f4"), np.ones((2, 1024), "f4")
    lib.step(table[:4], np.array([1, 1]), rows)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    y, _ = lib.step(table, np.array([7, 7]), rows, out=(table, False))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 64
    assert y is table
    assert table[6:9, 0].tolist() == [0, 2, 0]


def test_an_update_in_place_reads_other_views_of_its_tensor_as_they_were(lib):
    table, ids, _ = step_arguments()
    lib.step(table, ids, table[::-1], out=(table, None))
    assert table.ravel().tolist() == [11, 0, 1]
    table, ids, rows = step_arguments()
    lib.step(table, ids, rows, out=(table[::-1], None))
    assert table.ravel().tolist() == [3, 0, 9]


def test_a_bad_subscript_leaves_a_tensor_that_is_updated_in_place_as_it_was(lib):
    table, _, rows = step_arguments()
    with pytest.raises(IndexError, match="it is 3, from `ids`"):
        lib.step(table, np.array([0, 1, 3]), rows, out=(table, None))
    assert table.ravel().tolist() == [5, 0, 1]


@pytest.mark.parametrize("axis", range(-3, 3))
def test_an_axis_attribute_places_the_axis_in_inputs_and_outputs(lib, axis):
    x = np.random.default_rng(0).integers(-9, 9, (3, 17, 5), "i4")
    weights = np.arange(x.shape[axis], dtype="i4")
    y, total = lib.ends(x, weights, axis=axis)
    assert_array_equal(y, x.take([0, -1], axis))
    assert_array_equal(total, np.tensordot(x, weights, (axis, 0)))


def test_errors_count_axes_as_the_caller_does(lib):
    x = np.zeros((3, 4, 5), "i4")
    with pytest.raises(ValueError, match="'axis' is 3, for a tensor of 3 axes"):
        lib.ends(x, x, axis=3)
    with pytest.raises(ValueError, match=r"\(3, 2, 5\), but its axis 1 .* \(from axis 1 of 'x'\)"):
        lib.ends(x, x[:, :2], axis=1)


def test_a_build_that_older_runtimes_would_misread_says_so(lib):
    assert lib.build_folder.manifest["version"] == 3
