"""The reference evaluator, against plain NumPy."""

import math

import numpy as np
import pytest
from formulas import program
from numpy.testing import assert_allclose, assert_array_equal

from npugen.ir import compile_program, evaluate
from npugen.resources import OPS
from npugen.spec import load_specs

RANDOM = np.random.default_rng(0)
X, Y = {"x": "float32 N"}, {"y": "float32 N"}
SCALAR = {"y": "float32"}
erf = np.vectorize(math.erf)


def normal(*shape):
    return RANDOM.standard_normal(shape)


def run(compute, inputs, outputs, values, attr_values=None, **keys):
    results = list(
        evaluate(program(compute, inputs, outputs, **keys), values, attr_values).values()
    )
    return results[0] if len(results) == 1 else results


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def layer_norm(x, gamma, beta):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gamma + beta


def rope(x, cos, sin):
    turned = (x[..., :3] + 1j * x[..., 3:]) * (cos + 1j * sin)
    return np.concatenate([turned.real, turned.imag], -1)


def depthwise_conv(x, weight, bias):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwrs,crs->nchw", windows, weight) + bias[:, None, None]


def decode_bbox(boxes, anchors):
    size = anchors[:, 2:] - anchors[:, :2]
    centre, extent = boxes[:, :2] * size + anchors[:, :2] + size / 2, np.exp(boxes[:, 2:]) * size
    return np.hstack([centre - extent / 2, centre + extent / 2])


def nearest_centroid(points, centroids):
    distances = ((points[:, None] - centroids) ** 2).sum(-1)
    return distances.argmin(1), distances.min(1)


BUNDLED = {
    "argmax": ([normal(2, 3, 9)], lambda x: (x.argmax(-1), x.max(-1))),
    "softmax": ([normal(2, 3, 9)], softmax),
    "log_softmax": ([normal(9)], lambda x: np.log(softmax(x))),
    "mean_var": ([normal(2, 5000)], lambda x: (x.mean(-1), x.var(-1))),
    "layer_norm": ([normal(3, 9), normal(9), normal(9)], layer_norm),
    "add_layer_norm": (
        [normal(2, 1, 9), normal(3, 9), normal(9), normal(9)],
        lambda x, residual, *affine: layer_norm(x + residual, *affine),
    ),
    "rms_norm": (
        [normal(3, 9), normal(9)],
        lambda x, gamma: x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * gamma,
    ),
    "gelu": ([normal(3, 9)], lambda x: x * (1 + erf(x / math.sqrt(2))) / 2),
    "swiglu": ([normal(3, 9), normal(9)], lambda gate, up: gate / (1 + np.exp(-gate)) * up),
    "rope": ([normal(2, 4, 6), normal(4, 3), normal(4, 3)], rope),
    "embedding_bag": ([normal(5, 3), RANDOM.integers(0, 5, (4, 2))], lambda t, i: t[i].mean(1)),
    "channel_mean": ([normal(2, 3, 4, 5)], lambda x: x.mean((2, 3))),
    "depthwise_conv": ([normal(2, 3, 4, 5), normal(3, 3, 3), normal(3)], depthwise_conv),
    "decode_bbox_v2": ([normal(5, 4), normal(5, 4)], decode_bbox),
    "nearest_centroid": ([normal(3000, 40), normal(50, 40)], nearest_centroid),
}


@pytest.fixture(scope="module")
def specs():
    return load_specs([OPS])


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_operator_means_what_its_name_says(specs, name):
    arrays, formula = BUNDLED[name]
    operator = specs.operators[name]
    compiled = compile_program(operator, operator.columns[0].in_float64(), specs.reducers)
    outputs = evaluate(
        compiled, dict(zip(operator.inputs, arrays, strict=True)), operator.attr_defaults
    )
    expected = formula(*arrays) if len(outputs) > 1 else [formula(*arrays)]
    for actual, wanted in zip(outputs.values(), expected, strict=True):
        assert actual.shape == wanted.shape
        assert_allclose(actual, wanted, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize(
    ("values", "index", "value"),
    [
        ([2, np.nan, 7, np.nan], 1, np.nan),
        ([1, 7, 7], 1, 7),
        ([-np.inf, -np.inf], 0, -np.inf),
    ],
)
def test_argmax_takes_the_first_of_equals_and_of_nans(values, index, value):
    formula = "at, y = argmax((k, x[k]) for k in N)"
    assert_array_equal(run(formula, X, {"at": "int64"} | SCALAR, {"x": values}), [index, value])


def test_several_axes_are_folded_in_the_order_written():
    formula = "y, _ = argmax((10 * h + w, x[h, w]) for h in H for w in W)"
    assert run(formula, {"x": "int32 H, W"}, {"y": "int64"}, {"x": [[0, 0, 5], [5, 0, 0]]}) == 2


def test_a_filter_that_leaves_nothing_gives_the_identity():
    formula = "at, y = argmax((k, x[k]) for k in N if x[k] > 9)"
    assert run(formula, {"x": "int8 N"}, {"at": "int64", "y": "int32"}, {"x": [1]}) == [-1, -128]


@pytest.mark.parametrize("axis", ["N", "range(N)", "2 * N", "count"])
def test_an_extremum_over_an_axis_of_size_0_raises(axis):
    with pytest.raises(ValueError, match="max over an axis of size 0"):
        run(f"count = N\ny = max(x[k % N] for k in {axis})", X, SCALAR, {"x": []})


def test_an_empty_range_or_a_guarded_axis_does_not_raise():
    assert run("y = max(x[k] for k in range(0, N))", X, SCALAR, {"x": []}) == -np.inf
    assert run("y = max(x[k] for k in N) if N > 0 else 3", X, SCALAR, {"x": []}) == 3
    assert run("y = sum(x[k] for k in N)", X, SCALAR, {"x": []}) == 0


def test_limits_may_hold_indices_and_tensor_values():
    running = run("y[i] = sum(x[k] for k in range(i + 1))", X, Y, {"x": [1, 2, 3]})
    assert running.tolist() == [1, 3, 6]
    formula = "y[s] = sum(x[k] for k in range(ends[s], ends[s + 1]))"
    values = {"x": [1, 2, 3, 4], "ends": [0, 3, 3, 4, 2]}
    segments = run(formula, X | {"ends": "int32 S + 1"}, {"y": "float32 S"}, values)
    assert segments.tolist() == [6, 0, 4, 0]


def test_a_reduction_may_reuse_the_name_of_an_outer_index():
    shares = run("y[i] = x[i] / sum(x[i] for i in range(i + 1))", X, Y, {"x": [1, 3]})
    assert shares.tolist() == [1, 0.75]


def test_a_reduction_may_reuse_the_name_of_a_scalar():
    assert run("k = 10\ny = sum(x[k] for k in N) + k", X, SCALAR, {"x": [1, 3]}) == 14


@pytest.mark.parametrize(("identity", "empty"), [("1e9", 10**9), ("inf", 2**31 - 1)])
def test_a_whole_float_as_identity_leaves_the_state_an_integer(identity, empty):
    least = f"reducer: least\nstate: [s]\nidentity: s = {identity}\ncombine: s = min(a.s, b.s)"
    for x, expected in (([2**24 + 1], 2**24 + 1), ([], empty)):
        formula = "y = least(x[k] for k in N)"
        assert run(formula, {"x": "int32 N"}, {"y": "int32"}, {"x": x}, before=least) == expected


def test_reductions_nest_and_can_be_subscripted():
    formula = "y = argmin((i, max(x[i, j] for j in N)) for i in M)[0]"
    assert run(formula, {"x": "int32 M, N"}, {"y": "int64"}, {"x": [[1, 9], [4, 5], [7, 0]]}) == 1


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x[at[i]] if at[i] < N else 0", [2, 0]),
        ("at[i] < N and x[at[i]] > 0", [1, 0]),
        ("at[i] >= N or x[at[i]] < 0", [0, 1]),
        ("N > at[i] < x[at[i]]", [1, 0]),
        ("sum(x[at[k]] for k in N if at[k] < N)", [2, 2]),
        ("sum(1 for k in N if at[k] < N for j in range(int64(x[at[k]])))", [2, 2]),
        ("sum(x[k] for k in range(at[i])) if at[i] < N else 0", [1, 0]),
    ],
)
def test_a_condition_guards_its_reads(expression, expected):
    values = {"x": [1, 2], "at": [1, 10**15]}
    assert run(f"y[i] = {expression}", X | {"at": "int64 N"}, Y, values).tolist() == expected


@pytest.mark.parametrize(
    "formula",
    [
        "y[i] = x[at[i]]",
        "y[i] = x[at[i] - 2]",
        "y[i] = (at[i] < N) & (x[at[i]] > 0)",
        "t[i] = x[at[i]]\ny[i] = t[i] if at[i] < N else 0",
        "y[i] = sum(x[k] for k in range(at[i] + 1))",
        "y[i] = sum(k for k in range(int64(x[at[i]]) - 9))",
    ],
)
def test_an_unguarded_read_out_of_range_raises(formula):
    with pytest.raises(IndexError, match="of x is out of range"):
        run(formula, X | {"at": "int64 N"}, Y, {"x": [1, 2], "at": [1, 2]})


def test_pieces_fill_a_local_that_takes_the_widest_of_their_types():
    formula = """
        t[i, 0] = n[i]
        half[i] = t[i, 0] // 2
        t[i, 1] = t[i, 0] + 0.5
        y[i] = t[i, 0] + t[i, 1] + half[i]
    """
    assert run(formula, {"n": "int32 N"}, Y, {"n": [3]}) == 7.5


def test_an_index_over_axes_of_different_sizes_runs_over_the_shortest():
    formula = "t[i] = table[i] + x[i]\ny[i] = t[i]"
    values = {"x": [1, 2], "table": [10, 20, 30]}
    assert run(formula, X | {"table": "float32 M"}, Y, values).tolist() == [11, 22]


def test_shapes_may_use_attributes_and_values():
    size = {"shape": [1], "dtype": "int32", "value_depend": True}
    result = run(
        "y[i, j] = x[i % N] * weights[j]",
        X | {"size": size},
        {"y": "float32 size[0], len(weights)"},
        {"x": [1, 2], "size": [3]},
        {"weights": [1, 10]},
        attrs={"weights": {"type": "list_float"}},
    )
    assert result.tolist() == [[1, 10], [2, 20], [1, 10]]


@pytest.mark.parametrize(
    ("x", "attrs", "message"),
    [
        ([1, 2, 3], {"g": 1, "w": []}, r"does not fit \[2 \* N\]"),
        ([1, 2], {"g": 2, "w": []}, "must satisfy `N % g == 0`"),
        ([1, 2], {"g": 0, "w": []}, "`g` must be at least 1"),
        ([1, 2], {"g": 1, "w": [1, 4]}, "each element of `w` must be at most 3"),
    ],
)
def test_a_call_that_does_not_fit_raises(x, attrs, message):
    declared = {"g": {"type": "int", "minimum": 1}, "w": {"type": "list_int", "maximum": 3}}
    with pytest.raises(ValueError, match=message):
        run(
            "y[i] = x[i]",
            {"x": "float32 2 * N"},
            Y,
            {"x": x},
            attrs,
            attrs=declared,
            requires="N % g == 0",
        )


def test_a_reducer_without_laws_folds_from_the_left():
    horner = "{reducer: digits, state: [n], identity: n = 0, combine: n = 10 * a.n + b.n}"
    formula = "y = digits(x[k] for k in N if x[k] > 0)"
    assert run(formula, {"x": "int8 N"}, {"y": "int64"}, {"x": [7, 0, 8, 9]}, before=horner) == 789


def test_a_state_widens_to_hold_what_combine_gives():
    halving = "{reducer: halve, state: [s], identity: s = 0, combine: s = (a.s + b.s) / 2}"
    formula = "y = halve(x[k] for k in N)"
    assert run(formula, {"x": "int32 N"}, SCALAR, {"x": [1, 2]}, before=halving) == 1.25


def test_lowest_is_the_limit_of_its_own_component():
    both = """
        reducer: peaks
        state: [p, q]
        identity: p, q = lowest, lowest
        combine: p, q = max(a.p, b.p), max(a.q, b.q)
    """
    formula, outputs = "y, z = peaks((n[k], x[k]) for k in N)", {"y": "int32", "z": "float32"}
    result = run(formula, X | {"n": "int16 N"}, outputs, {"x": [], "n": []}, before=both)
    assert result == [-32768, -np.inf]


def test_float_sums_are_accurate():
    x = np.full(10**6, 1 / 255, np.float32)
    assert run("y = sum(x[k] for k in N)", X, SCALAR, {"x": x}) == pytest.approx(3921.57, abs=0.01)


def test_a_call_whose_outputs_are_all_empty_reads_nothing():
    compiled = program("first = x[0]\ny[i] = x[i] - first", {"x": "float32 N"}, {"y": "float32 N"})
    assert evaluate(compiled, {"x": []})["y"].shape == (0,)
