"""Each variant and each pass that only large or odd sizes reach, against NumPy."""

import itertools

import numpy as np
import pytest
from formulas import spec_text
from kernels.trials import threads
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.slow

ROWS = {"x": "float32 M, N"}


@pytest.fixture(scope="module")
def kernel(build_text):
    return lambda *spec, **keys: build_text(spec_text(*spec, **keys)).f


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", [(1, 70), (5, 1030), (301, 2100), (70_000, 17), (1000, 3)])
def test_columns_are_swept_chunked_or_read_as_records(kernel, shape):
    f = kernel(
        "at[j], top[j] = argmax((k, x[k, j]) for k in M)\ntotal[j] = sum(x[k, j] for k in M)",
        ROWS,
        {"at": "int64 N", "top": "float32 N", "total": "float32 N"},
    )
    x = np.round(normal(*shape) * 4)
    x[-1, -1] = x[len(x) // 2, -1] = np.nan
    at, top, total = f(x)
    assert_array_equal(at, x.argmax(axis=0))
    assert_array_equal(top, x.max(axis=0))
    assert_array_equal(total, x.sum(axis=0, dtype=np.float64))


@pytest.mark.parametrize("shape", [(1, 5), (7, 130), (101, 3), (6, 9000), (2, 300_001)])
def test_rows_of_any_length_give_the_same_bits_on_any_threads(bundled, shape):
    f, x = bundled("mean_var").mean_var, normal(*shape) + 100
    results = []
    for count in (1, 3):
        with threads(count):
            results.append(f(x))
    assert_array_equal(results[0], results[1])
    assert_allclose(results[0][0], x.mean(axis=1, dtype=np.float64), rtol=1e-6)
    assert_allclose(results[0][1], x.var(axis=1, dtype=np.float64), rtol=1e-4)


@pytest.mark.parametrize("sizes", [(1, 5, 70), (13, 600, 131), (400, 3, 2), (7, 0, 5)])
def test_a_register_tile_has_edges_and_long_sums(kernel, sizes):
    f = kernel(
        "y[i, j] = sum(a[i, k] * b[k, j] for k in K)",
        {"a": "float32 M, K", "b": "float32 K, N"},
        {"y": "float32 M, N"},
    )
    a, b = np.round(normal(*sizes[:2]) * 8), np.round(normal(*sizes[1:], seed=1) * 8)
    assert_array_equal(f(a, b), a @ b)
    assert_array_equal(f(a, np.asfortranarray(b)), a @ b)


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("shape", [(3, 3), (9, 70), (22, 131)])
def test_windows_share_rows_at_each_stride(kernel, shape, stride):
    f = kernel(
        "y[p, q] = max(x[p * s + a, q * s + b] for a in range(3) for b in range(3))",
        ROWS,
        {"y": "float32 (M - 3) // s + 1, (N - 3) // s + 1"},
        attrs={"s": {"type": "int", "minimum": 1}},
    )
    x = normal(*shape)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3))[::stride, ::stride]
    assert_array_equal(f(x, s=stride), windows.max(axis=(2, 3)))


def test_an_output_beyond_the_caches_is_whole_whatever_its_alignment(kernel):
    f = kernel(
        "y[i, 0], y[i, 1], z[i] = x[i], -x[i], x[i] * 2",
        {"x": "float32 N"},
        {"y": "float32 N, 2", "z": "float32 N"},
    )
    x = normal(4_200_003)
    shifted = np.empty(2 * len(x) + 1, np.float32)[1:].reshape(-1, 2), np.empty(len(x) + 1, "f")[1:]
    for y, z in (f(x), f(x, out=shifted)):
        assert_array_equal(y, np.stack([x, -x], axis=1))
        assert_array_equal(z, x * 2)


@pytest.mark.parametrize("size", [2, 37, 64])
@pytest.mark.parametrize("fast", [False, True])
def test_loops_are_cut_by_parity_and_by_attribute(kernel, size, fast):
    f = kernel(
        "y[i] = (sqrt(x[i // 2]) if fast else -x[i // 2]) if i % 2 == 0 else x[i]",
        {"x": "float32 N"},
        {"y": "float32 N"},
        attrs={"fast": {"type": "bool"}},
    )
    x = np.abs(normal(size))
    expected = x.copy()
    expected[::2] = (np.sqrt(x) if fast else -x)[: (size + 1) // 2]
    assert_array_equal(f(x, fast=fast), expected)


def test_folds_that_share_an_outer_loop_keep_their_own_lanes(kernel):
    f = kernel(
        "a = sum(x[i, 0] for i in M)\nb = sum(x[i, j] for i in M for j in range(1, N))",
        ROWS,
        {"a": "float32", "b": "float32"},
    )
    x = np.round(normal(300, 77) * 4)
    assert tuple(f(x)) == (x[:, 0].sum(), x[:, 1:].sum())


def test_a_sum_of_each_row_and_one_of_all_keep_their_own_lanes(kernel):
    f = kernel(
        "t[i, k] = w[i]\n"
        "rows[i] = sum(x[i, k] * t[i, k] for k in N)\n"
        "spread = sum(t[i, k] for i in M for k in N)\n"
        "total = sum(x[i, k] for i in M for k in N)",
        {"x": "int64 M, N", "w": "int64 M"},
        {"t": "int64 M, N", "rows": "int64 M", "spread": "int64", "total": "int64"},
    )
    x, w = np.arange(3 * 130).reshape(3, 130), np.array([1, 5, -2])
    _, rows, spread, total = f(x, w)
    assert_array_equal([*rows, spread, total], [*x.sum(axis=1) * w, 130 * w.sum(), x.sum()])


def test_lanes_that_share_an_outer_axis_of_a_sum_count_its_terms_together(kernel):
    f = kernel(
        "y = sum(x[i, j] for i in M for j in N)",
        ROWS,
        {"y": "float32"},
        schedule="y.vectorize(i)",
    )
    x = np.round(normal(150, 77) * 4)
    assert f(x) == x.sum()


def test_a_term_that_ignores_its_index_is_counted_for_each(kernel):
    f = kernel("y[i] = sum(x[i, 0] for k in N)", ROWS, {"y": "float32 M"})
    assert_array_equal(f(np.ones((2, 131), np.float32)), [131, 131])


@pytest.mark.parametrize("shape", [(1, 1), (50, 37)])
def test_a_reduction_may_be_ordered_outside_its_result(kernel, shape):
    f = kernel(
        "y[j] = sum(x[k, j] for k in M)",
        ROWS,
        {"y": "float32 N"},
        schedule="y.split(j, jo, ji, 20)\ny.reorder(k, ji)\ny.parallel(jo)",
    )
    x = np.round(normal(*shape) * 4)
    assert_array_equal(f(x), x.sum(axis=0))


@pytest.mark.parametrize("size", [1, 100])
def test_a_float_saturates_to_a_narrow_integer(kernel, size):
    f = kernel(
        "a[i], b[i] = x[i], x[i]\nfirst = x[0]",
        {"x": "float32 N"},
        {"a": "int8 N", "b": "uint16 N", "first": "int8"},
    )
    for value in (np.nan, np.inf, -np.inf, 3e9, -128.9, -0.9, 126.9, 127.5, 65535.5):
        x = np.full(size, value, np.float32)
        whole = np.trunc(np.nan_to_num(x))
        a, b, first = f(x)
        assert_array_equal([*a, first], np.clip([*whole, whole[0]], -128, 127))
        assert_array_equal(b, np.clip(whole, 0, 65535))


def test_a_quotient_survives_a_divisor_whose_reciprocal_does_not(kernel):
    f = kernel("y[i, j] = x[i, j] / d[i]", ROWS | {"d": "float32 M"}, {"y": "float32 M, N"})
    d = np.array([1e-44, 1e-39, 3e38, -3e38, 0, np.inf, 3], np.float32)
    x = np.tile(np.array([0, 1e-42, 1e-3, 1, 3e38, np.inf], np.float32), (len(d), 7))
    with np.errstate(all="ignore"):
        assert_allclose(f(x, d), x / d[:, None], rtol=2.4e-7, atol=3e-45)


@pytest.mark.parametrize("shape", [(1, 7), (6, 16), (9, 129), (203, 520), (67, 1100), (5, 5000)])
def test_each_row_is_written_once_whichever_pass_carries_it(bundled, shape):
    x = normal(3, *shape)
    x[0, 0, -1], x[1, -1, 0] = np.nan, -np.inf
    e = np.exp(x - x.max(axis=-1, keepdims=True), dtype=np.float64)
    assert_allclose(bundled("softmax").softmax(x), e / e.sum(axis=-1, keepdims=True), rtol=3e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [16, 33, 100, 2100])
def test_extremes_of_rows_side_by_side_find_a_nan_in_any_place(kernel, dtype, size):
    f = kernel(
        "low[i], high[i] = min(x[i, k] for k in N), max(x[i, k] for k in N)",
        {"x": f"{dtype} M, N"},
        {"low": f"{dtype} M", "high": f"{dtype} M"},
    )
    x = normal(2 * size + 1, size).astype(dtype)
    x[1::2][range(size), range(size)] = np.nan
    assert_array_equal(f(x), [x.min(axis=1), x.max(axis=1)])


@pytest.mark.parametrize("width", [*range(5, 150, 13), 64])
def test_the_last_vectors_of_a_window_run_together(kernel, width):
    f = kernel(
        "y[i] = sum(x[k, i + s - 2] for k in M for s in range(5) if 0 <= i + s - 2 < N)",
        ROWS,
        {"y": "float32 N"},
    )
    x = np.round(normal(3, width) * 4)
    assert_array_equal(f(x), np.convolve(x.sum(axis=0), np.ones(5), "same"))


@pytest.mark.parametrize("size", [1, 50, 131_071, 131_073, 9_000_001])
def test_a_sum_of_small_integers_outgrows_int32(kernel, size):
    f = kernel(
        "dot[i] = sum(x[i, k] * x[i, k] for k in N)\nfew[i] = sum(x[i, 0] * 9 for k in range(5))",
        {"x": "int8 M, N"},
        {"dot": "int64 M", "few": "int64 M"},
    )
    dot, few = f(np.full((5, size), -128, np.int8))
    assert_array_equal([dot, few], [[128 * 128 * size] * 5, [-128 * 45] * 5])


def test_a_register_tile_of_small_integers_outgrows_int32(kernel):
    f = kernel(
        "y[i, j] = sum(a[i, k] * b[k, j] for k in K)",
        {"a": "uint8 M, K", "b": "uint8 K, N"},
        {"y": "uint64 M, N"},
    )
    rng = np.random.default_rng(0)
    a, b = (rng.integers(250, 256, shape, np.uint8) for shape in [(7, 70_001), (70_001, 90)])
    assert_array_equal(f(a, b), a.astype(np.float64) @ b)


@pytest.mark.parametrize("step", [0, 0.3, 1, 2.05, 2.2, -1.5])
def test_a_gather_may_be_close_or_scattered(kernel, step):
    f = kernel("y[i] = x[at[i]]", {"x": "float32 M", "at": "int32 N"}, {"y": "float32 N"})
    at = np.int32(np.arange(200) * step)
    at -= at.min()
    at[100], at[150] = at.max(), 0
    x = normal(at.max() + 1)
    assert_array_equal(f(x, at), x[at])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_power_in_quarters_is_as_good_as_any_other(kernel, dtype):
    exponents = [0.25, 0.75, 1.5, -0.25, -0.5, -0.75]
    f = kernel(
        "\n".join(f"y[{at}, i] = x[i] ** {exponent}" for at, exponent in enumerate(exponents)),
        {"x": f"{dtype} N"},
        {"y": f"{dtype} 6, N"},
    )
    info = np.finfo(dtype)
    edges = [0, -0.0, -1, np.inf, -np.inf, np.nan, 16, info.smallest_subnormal, info.max]
    x = np.array([*edges, *np.exp(normal(100_000) * 10)], dtype)
    with np.errstate(all="ignore"):
        wanted = np.array([x.astype(np.longdouble) ** [e] for e in exponents]).astype(dtype)
    got = f(x)
    assert_array_equal(got[:, :7], wanted[:, :7])
    assert not np.signbit(got[:, 1]).any()
    np.testing.assert_array_max_ulp(got[:, 7:], wanted[:, 7:], 4)


@pytest.mark.parametrize(("dtype", "fields"), [("uint8", 3), ("float32", 4), ("float64", 2)])
def test_a_lane_may_take_two_neighbouring_records(kernel, dtype, fields):
    f = kernel(
        "half[i, c] = max(x[2 * i, c], x[2 * i + 1, c])\ntwice[i, c] = x[i // 2, c]",
        {"x": f"{dtype} 2 * N, {fields}"},
        {"half": f"{dtype} N, {fields}", "twice": f"{dtype} 4 * N, {fields}"},
    )
    wide = np.random.default_rng(0).integers(256, size=(70, fields + 1)).astype(dtype)
    for x in (wide[:, 1:], wide[:, 1:].copy()):
        half, twice = f(x)
        assert_array_equal(half, np.maximum(x[::2], x[1::2]))
        assert_array_equal(twice, x.repeat(2, axis=0))


@pytest.mark.parametrize("shape", [(2, 31, 512), (3, 130, 512), (1, 70, 2048), (2, 70, 530)])
def test_columns_that_are_passed_over_again_may_be_far_apart(kernel, shape):
    f = kernel(
        "mean[b, j] = sum(x[b, k, j] for k in M) / M\ny[b, i, j] = x[b, i, j] - mean[b, j]",
        {"x": "float32 B, M, N"},
        {"y": "float32 B, M, N"},
    )
    x = normal(*shape)
    assert_allclose(f(x), x - x.mean(axis=1, keepdims=True, dtype=np.float64), atol=1e-6)


@pytest.mark.parametrize(
    ("subscript", "mode"),
    [
        ("N - 1 - abs(N - 1 - abs(j - 3))", "reflect"),
        ("3 - j if j < 3 else (j - 3 if j < N + 3 else 2 * N + 1 - j)", "reflect"),
        ("clip(j - 3, 0, N - 1)", "edge"),
        ("(j - 3) % N", "wrap"),
    ],
)
def test_a_padded_row_is_cut_at_its_seams(kernel, subscript, mode):
    f = kernel(f"y[i, j] = x[i, {subscript}]", ROWS, {"y": "float32 M, N + 6"})
    for size in (4, 5, 16, 77):
        x = normal(3, size)
        assert_array_equal(f(x), np.pad(x, [(0, 0), (3, 3)], mode))


def test_a_row_rolls_by_any_shift(kernel):
    f = kernel(
        "y[i, j] = x[i, (j - by) % N]", ROWS, {"y": "float32 M, N"}, attrs={"by": {"type": "int"}}
    )
    for size, by in itertools.product((1, 5, 77), (-100, -1, 0, 4, 77, 2**40)):
        x = normal(3, size)
        assert_array_equal(f(x, by=by), np.roll(x, by, axis=1))


def test_a_batched_tensor_may_subscript_itself(kernel):
    f = kernel(
        "y[..., i] = x[..., x[..., x[..., i]]]", {"x": "int64 ..., N"}, {"y": "int64 ..., N"}
    )
    x = np.random.default_rng(0).integers(40, size=(3, 6, 40))[:, :5]
    assert_array_equal(f(x), np.take_along_axis(x, np.take_along_axis(x, x, -1), -1))


def test_rows_side_by_side_each_fill_their_own_records(kernel):
    f = kernel(
        "t[i, j] = sqrt(x[i, j // 2]) + j % 2\n"
        "y[i] = sum(t[i, k] * t[i, N - 1] for k in range(2 * N))",
        ROWS,
        {"y": "float32 M"},
        locals={"t": {"shape": ["M", "2 * N"]}},
    )
    roots = np.abs(np.round(normal(9, 60) * 3))
    t = roots.repeat(2, axis=1) + np.arange(120) % 2
    assert_array_equal(f(roots**2), t.sum(axis=1) * t[:, 59])


def test_a_reduction_outside_its_result_may_cover_only_a_region(kernel):
    f = kernel(
        "t[j] = max(x[k, j] for k in M)\ny[j] = t[j] - t[j + 1]",
        ROWS,
        {"y": "float32 N - 1"},
        schedule="y.split(j, jo, ji, 8)\nt.compute_at(y, jo)\nt.reorder(k, j)",
    )
    x = normal(5, 37)
    assert_array_equal(f(x), -np.diff(x.max(axis=0)))
