"""Inputs that other tools got wrong. Each is a kind of fault, tried across widths and tails."""

import multiprocessing

import numpy as np
import pytest
from kernels.arrays import blank, untouched_around
from kernels.trials import threads
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import npugen
from npugen.build import build
from npugen.spec import SpecError, load_specs, specs_from_text
from npugen.workflows.validate import validate

LENGTHS = (1, 3, 4, 5, 8, 15, 16, 17, 63, 64, 65, 66, 1000, 200_003)
FOLD = """
reducer: fold
state: [v]
identity: v = 1
combine: v = a.v {} b.v
"""
FOLDED = """
op: folded
inputs: {x: {shape: [N], dtype: int32}}
outputs: {y: {shape: [], dtype: x}}
compute: y = fold(x[k] for k in N)
"""


@pytest.fixture(params=[1, 3], ids="{}-threads".format, autouse=True)
def thread_count(request):
    with threads(request.param):
        yield


@pytest.fixture
def down_columns(kernel):
    return kernel(
        {"x": "uint32[M, N]"},
        {"index": "int64[N]", "peak": "uint32[N]"},
        "index[j], _ = argmax((k, x[k, j]) for k in M)",
        "peak[j] = max(x[k, j] for k in M)",
    )


@pytest.fixture
def totals(kernel):
    return kernel(
        {"x": "float32[M, N]"},
        {"columns": "float32[N]", "rows": "float32[M]"},
        "columns[j] = sum(x[k, j] for k in M)",
        "rows[i] = sum(x[i, k] for k in N)",
    )


def test_the_first_nan_wins_an_argmax(first_column, rng):
    argmax = first_column("argmax")
    assert argmax(np.float32([2, np.nan, 7, 4, 1]))[0] == 1
    for n in LENGTHS:
        x = rng.random((5, n), np.float32)
        x[np.arange(5), rng.integers(n, size=(2, 5))] = np.nan
        index, value = argmax(x)
        assert_array_equal(index, x.argmax(1))
        assert np.isnan(value).all()


def test_a_nan_anywhere_reaches_max_and_min(kernel):
    extremes = kernel(
        {"x": "float32[N]"},
        {"low": "float32[]", "high": "float32[]"},
        "low, high = min(x[k] for k in N), max(x[k] for k in N)",
    )
    assert np.isnan(extremes(np.float32([np.nan, np.nan, np.nan, 42]))).all()
    for n in LENGTHS:
        for at in {*range(min(n, 66)), n // 2, n - 1}:
            x = np.ones(n, np.float32)
            x[at] = np.nan
            assert np.isnan(extremes(x)).all()


def test_values_equal_to_the_identity_still_have_an_index(down_columns, first_column):
    for n in LENGTHS:
        assert down_columns(np.zeros((n, 1), np.uint32))[0].tolist() == [0]
        assert first_column("argmax")(np.full(n, -np.inf, np.float32))[0] == 0


def test_an_empty_axis_has_a_sum_but_no_max(down_columns, totals):
    with pytest.raises(ValueError):
        down_columns(np.zeros((0, 3), np.uint32))
    assert totals(np.zeros((0, 3), np.float32))[0].tolist() == [0, 0, 0]


def test_the_first_of_equals_wins(down_columns, first_column, rng):
    for shape in ((20, 20), *((n, 3) for n in LENGTHS), *((3, n) for n in LENGTHS)):
        x = rng.integers(0, 4, shape, np.uint32)
        assert_array_equal(down_columns(x), (x.argmax(0), x.max(0)))
        assert_array_equal(first_column("argmax")(x.astype(np.float32))[0], x.argmax(1))


def test_an_inlined_stage_of_mixed_strides_feeds_an_argmax(kernel, rng):
    best = kernel(
        {"a": "float32[M, N]", "b": "float32[M, N]"},
        {"index": "int64[M]", "value": "float32[M]"},
        "e[i, j] = exp(a[i, j] + b[i, j])",
        "index[i], value[i] = argmax((k, e[i, k]) for k in N)",
    )
    for n in (8, 15, 16, 17, 66):
        a, b = rng.integers(-9, 9, (2, n, n)).astype(np.float32)
        index, value = best(a.T, b)
        assert_array_equal(index, (a.T + b).argmax(1))
        assert_allclose(value, np.exp(a.T + b, dtype=float).max(1), rtol=4 * 2**-23)


def test_a_tiled_reduction_stores_nothing_past_a_row(kernel, rng):
    product = kernel(
        {"a": "float32[M, K]", "b": "float32[K, N]"},
        {"y": "float32[M, N]"},
        "y[i, j] = sum(a[i, k] * b[k, j] for k in K)",
    )
    for m, k, n in ((7, 9, 66), (1, 1, 1), (13, 300, 15), (130, 70, 130), (5, 0, 66)):
        a, b = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((m, k), (k, n)))
        for layout in ("dense", "padded", "padded", "transposed"):
            out, memory = blank((m, n), np.float32, layout, rng)
            assert_array_equal(product(a, b, out=out), a @ b)
            assert untouched_around(out, memory)


def test_nested_splits_that_do_not_divide_the_size(kernel, rng):
    box_sum = kernel(
        {"x": "int32[H + 4, W + 4]"},
        {"y": "int32[H, W]"},
        "across[i, j] = sum(x[i, j + k] for k in range(5))",
        "y[i, j] = sum(across[i + k, j] for k in range(5))",
        more="locals: {across: {shape: [H + 4, W]}}\n"
        "schedule: |\n"
        "  y.split(i, io, ii, 7)\n"
        "  y.split(ii, im, il, 3)\n"
        "  y.split(j, jo, ji, 20)\n"
        "  y.split(ji, jm, jl, 6)\n"
        "  y.reorder(io, jo, im, il, jm, jl)\n"
        "  across.compute_at(y, jo)\n",
    )
    for shape in ((5, 5), (11, 24), (12, 25), (30, 70), (300, 411)):
        x = rng.integers(-99, 99, shape, np.int32)
        assert_array_equal(box_sum(x), sliding_window_view(x, (5, 5)).sum((2, 3)))


def test_a_false_law_is_refused_with_a_counterexample(tmp_path):
    text = f"{FOLD.format('-')}laws: [associative]\n---{FOLDED}"
    (tmp_path / "less.yaml").write_text(text)
    with pytest.raises(SpecError, match="associative"):
        validate([tmp_path / "less.yaml"]).checked()
    with pytest.raises(SpecError, match="associative"):
        build(specs_from_text(text), tmp_path / "generated")


def test_long_sums_stay_accurate_along_any_axis(totals):
    x = np.full((1_000_000, 2), 1 / 255, np.float32)
    for sums in (totals(x)[0], totals(x.T)[1], totals(x.T.copy())[1], totals(x[:, :1].copy())[0]):
        assert_allclose(sums, 1e6 * float(x[0, 0]), rtol=2e-6)
    wide = np.broadcast_to(np.full(40, x[0, 0]), (1_000_000, 40))
    assert_allclose(totals(wide)[0], 1e6 * float(x[0, 0]), rtol=2e-6)


def test_narrow_types_accumulate_wide(kernel):
    reduce = kernel(
        {"x": "float16[N]", "n": "int32[N]"},
        {"mean": "float16[]", "total": "int64[]"},
        "mean, total = sum(x[k] for k in N) / N, sum(n[k] for k in N)",
    )
    mean, total = reduce(np.ones(100_000, np.float16), np.full(100_000, 2**31 - 1, np.int32))
    assert (mean, total) == (1, 100_000 * (2**31 - 1))


def test_integer_division_never_traps(kernel):
    divide = kernel(
        {"a": "int32[N]", "b": "int32[N]"},
        {"quotient": "int32[N]", "rest": "int32[N]", "first": "int32[]"},
        "quotient[i], rest[i] = a[i] // b[i], a[i] % b[i]",
        "first = a[0] // b[0]",
    )
    for n in LENGTHS:
        for divisor, wanted in ((-1, -(2**31)), (0, 0)):
            quotient, rest, first = divide(
                np.full(n, -(2**31), np.int32), np.full(n, divisor, np.int32)
            )
            assert {*quotient.tolist(), first.item()} == {wanted}
            assert not rest.any()


def test_an_output_may_overlap_the_inputs(first_column):
    for n in (2, 17, 400):
        x = np.arange(n * n, dtype=np.float32).reshape(n, n)
        wanted = x + 2 + x[0]
        first_column("staged")(x, np.broadcast_to(x[0], x.shape), out=x)
        assert_array_equal(x, wanted)


def test_a_forked_child_gets_the_same_answer(first_column, rng):
    softmax, x = first_column("softmax"), rng.random((2000, 500), np.float32)
    wanted = softmax(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(softmax(x), wanted), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.slow
def test_editing_a_reducer_in_another_file_rebuilds_its_users(tmp_path):
    (tmp_path / "op.yaml").write_text(FOLDED)
    for symbol, wanted in (("+", 10), ("*", 24)):
        (tmp_path / "fold.yaml").write_text(FOLD.format(symbol))
        build(load_specs([tmp_path / "op.yaml", tmp_path / "fold.yaml"]), tmp_path / "generated")
        assert npugen.load(tmp_path / "generated").folded(np.int32([2, 3, 4])) == wanted


def test_no_product_is_fused_across_a_named_stage(kernel):
    scaled_softmax = kernel(
        {"x": "float32[N]"},
        {"y": "float32[N]"},
        "z[j] = x[j] * s",
        "peak = max(z[k] for k in N)",
        "total = sum(exp(z[k] - peak) for k in N)",
        "y[j] = exp(z[j] - peak) / total",
        more="attrs: {s: {type: float}}",
    )
    for n in (2, *LENGTHS[:-1]):
        one_hot = np.eye(1, n, dtype=np.float32)[0]
        assert_array_equal(scaled_softmax(3e10 * one_hot, s=0.3), one_hot)


def test_a_quotient_that_is_rounded_or_compared_is_exact(kernel):
    divide = kernel(
        {"x": "float32[N]"},
        {"down": "float32[N]", "whole": "int32[N]", "reaches": "bool[N]"},
        "ratio[i] = x[i] / d",
        "down[i], whole[i], reaches[i] = floor(x[i] / d), ratio[i], ratio[i] >= 1",
        more="attrs: {d: {type: float}}",
    )
    for d in range(1, 130):
        assert_array_equal(divide(np.full(d, d, np.float32), d=d), np.ones((3, d)))


def test_a_subscript_from_a_tensor_is_checked_in_every_lane(kernel):
    take = kernel({"x": "float32[V]", "ids": "int64[N]"}, {"y": "float32[N]"}, "y[i] = x[ids[i]]")
    x = np.arange(7, dtype=np.float32)
    for n in LENGTHS:
        ids = np.arange(n) % 7
        assert_array_equal(take(x, ids), ids)
        for at in {*range(min(n, 18)), n - 1}:
            for bad in (-1, 7, 2**32, 2**62, -(2**63)):
                with pytest.raises(IndexError):
                    take(x, np.where(np.arange(n) == at, bad, ids))


def test_a_size_may_be_a_reduction_of_an_input(build_text):
    owner = build_text(
        """
op: owner
inputs:
  counts: {shape: [N], dtype: int32, value_depend: true}
outputs:
  y: {shape: ["sum(counts[k] for k in N)"], dtype: int64}
compute: |
  end[j] = sum(counts[k] for k in range(j + 1))
  y[i] = sum(end[j] <= i for j in N)
locals: {end: {shape: [N]}}
"""
    ).owner
    for counts in ([2, 0, 40, 1], [0, 0]):
        assert_array_equal(owner(np.int32(counts)), np.repeat(range(len(counts)), counts))


def test_a_kernel_keeps_to_the_size_that_its_caller_rounded(kernel):
    count = kernel(
        {"x": "float32[N]"},
        {"y": "int64['int64(float32(N) ** float32(p)) % 1000']"},
        "y[i] = i",
        more="attrs: {p: {type: float}}",
    )
    for n in range(4097, 4140):
        x, memory = np.zeros(n, np.float32), np.full(1010, -1)
        size = len(count(x, p=2.0))
        count(x, p=2.0, out=memory[:size])
        assert_array_equal(memory, np.r_[:size, [-1] * (1010 - size)])


@pytest.mark.parametrize(
    ("output", "more"),
    [
        ("float32[1, 'sum(k for k in N)', 1, 1] NC1HWC0", ""),
        ("float32[1, N, 1, 1]", "locals: {t: {shape: [1, 'sum(k for k in N)', 1, 1]}}"),
    ],
)
def test_a_size_that_cannot_reach_the_kernel_is_refused(kernel, output, more):
    lines = ["t[n, c, h, w] = x[0]"] * bool(more) + ["y[n, c, h, w] = x[0]"]
    with pytest.raises(SpecError, match="cannot reach the kernel"):
        kernel({"x": "float32[N]"}, {"y": output}, *lines, more=more)
