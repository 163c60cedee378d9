"""The node tables against the frameworks at infinities, NaN, signed zeros, tails and extremes.

Each node is compared twice: as its entry evaluates it, and as the formula that it lifts to.
"""

import inspect
import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from graph.edges import INF, NAN, Case, combinations, differences, evaluated, lifted, rows, values
from graphs import run_onnx

from npugen.graph.files import load_model
from npugen.graph.nodes.table import NodeType, read_table

pytestmark = pytest.mark.frameworks

F = np.float32
X, PAIRS, ROWS = values(F), combinations(F, 2), rows(F)
CUBE = ROWS[:360].reshape(4, 90, 3)
WEIGHTS, MATRIX = F([1, 2, 3]), F([[1, 0], [2, 1], [-1, 3]])
MASK = np.resize([True, False], len(ROWS))
ORDERED = ROWS[~np.isnan(ROWS).any(axis=1)]
# The formats define a cast to an integer only within its range, and the hosts within int32's.
WHOLE = F([0, -0.0, 0.9, -0.9, 1.5, -1.5, 300, -300, 7e4, -2e9])
# Between 0 and -0, the frameworks' own minima and maxima pick by the element's position.
either_zero = partial(Case, is_signed=False)
# Where a framework cancels, as in exp(x) - 1, the table keeps the digits: see `test_tails`.
cancelling = partial(Case, atol=2.5e-7)


def each(kinds, *inputs, case=Case, **attrs):
    return [case(kind, inputs, attrs) for kind in kinds.split()]


def dividing(dtype):
    """Pairs of integers whose quotient exists."""
    a, b = combinations(dtype, 2)
    exists = (b != 0) & ~((b.astype(float) == -1) & (a == np.iinfo(dtype).min))
    return a[exists], b[exists]


def small(*arrays):
    fits = np.all([abs(x.astype(float)).reshape(len(x), -1).max(axis=1) < 8 for x in arrays], 0)
    return [x[fits] for x in arrays]


def onnx_cases():
    unary = """Neg Abs Sign Reciprocal Floor Ceil Round Sqrt Exp Log Sin Cos Tan Tanh Erf IsNaN
        Identity Relu LeakyRelu ThresholdedRelu HardSigmoid HardSwish Softplus Softsign Mish Clip"""
    yield from each(unary, X)
    yield from each("Elu Celu Selu Sigmoid Gelu", X, case=cancelling)
    yield from each("Elu LeakyRelu", X, alpha=-2.0, case=cancelling)
    yield from each("Celu", X, alpha=2.0, case=cancelling)
    yield from each("LeakyRelu", X, alpha=0.0)
    yield from each("Gelu", X, approximate="tanh", case=cancelling)
    yield Case("Swish", [X], opset=24, atol=2.5e-7)
    binary = "Add Sub Mul Div Pow Sum Mean PRelu Less LessOrEqual Greater GreaterOrEqual Equal"
    yield from each(binary, *PAIRS)
    yield from each("Min Max", *PAIRS, case=either_zero)
    yield from each("And Or Xor", *combinations(bool, 2))
    yield from each("Not", values(bool))
    # ONNX Runtime's Where turns -0 into 0, against the specification.
    yield either_zero("Where", [MASK, *PAIRS])
    for exponent in (*map(F, (0.5, -0.5, 0, 1, -1, 1.5, 2, 3, 4)), np.int64(3), np.float64(0.5)):
        yield Case("Pow", [X, exponent])
    for bounds in ([F(0)], [None, F(6)], [F(2), F(1)], [F(-INF), F(INF)], [F(-1), F(-0.0)]):
        yield Case("Clip", [X, *bounds])
    for bounds in ([NAN, 1], [0, NAN]):
        yield Case("Clip", [X, *(np.array(bound, F) for bound in bounds)])
    yield Case("Clip", [X], {"min": 1.0}, opset=6)
    for dtype in (np.float16, np.float64, np.int32):
        yield Case("Clip", [values(dtype), dtype(1)])

    for dtype in (np.int8, np.uint8, np.int32, np.int64, np.uint64):
        yield Case("Div", dividing(dtype), may_stay=True)
        yield from each("Add Mul Max", *combinations(dtype, 2), case=partial(Case, may_stay=True))
        yield from each("Abs Sign", values(dtype), case=partial(Case, may_stay=True))
    for dtype in (np.int32, np.int64):
        a, b = small(*combinations(dtype, 2))
        yield Case("Pow", [a[a != 0], b[a != 0]], may_stay=True)
        # Whether these wrap or saturate is unspecified, so they stay in range.
        for kind in ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare"):
            yield Case(kind, [*small(rows(dtype)), [1]], may_stay=True)
    yield Case("ReduceMean", [rows(np.int32), [1]])
    for to in (2, 3, 4, 5, 6, 7):
        yield from (Case("Cast", [x], {"to": to}) for x in (WHOLE, values(np.int64)))
    for to in (9, 10, 11):
        yield Case("Cast", [X], {"to": to})
    yield Case("Cast", [values(np.uint64)], {"to": 1})
    yield Case("CastLike", [X, np.float16(0)])

    sums = "ReduceSum ReduceProd ReduceMean ReduceL1 ReduceL2 ReduceSumSquare"
    yield from each(sums, ROWS, [1])
    yield from each(sums, np.zeros((2, 0), F), [1])
    yield from each(sums, X, [], noop_with_empty_axes=1)
    # ONNX Runtime heeds a NaN in some positions only. See `test_extrema_of_onnx_heed_nan`.
    yield from each("ReduceMax ReduceMin", ORDERED, [1], case=either_zero)
    yield from each("ArgMax ArgMin", ORDERED, axis=1)
    yield Case("GlobalMaxPool", [ORDERED[:, None]])
    yield Case("GlobalAveragePool", [ROWS[:, None]])
    yield from each("Softmax LogSoftmax", ROWS, axis=1)
    yield from each("Softmax LogSoftmax", CUBE.reshape(120, 3, 3), case=partial(Case, opset=11))
    yield cancelling("LayerNormalization", [ROWS, WEIGHTS, WEIGHTS])
    yield Case("RMSNormalization", [ROWS, WEIGHTS])
    yield cancelling("InstanceNormalization", [ROWS[:, None], WEIGHTS[:1], WEIGHTS[:1]])
    yield Case("BatchNormalization", [ROWS, WEIGHTS, WEIGHTS, WEIGHTS, WEIGHTS - 1])
    yield Case("MatMul", [ROWS, MATRIX])
    for attrs in ({}, {"beta": 0.0}, {"alpha": 0.0}):
        yield Case("Gemm", [ROWS, MATRIX, ROWS[::-1, ::2].copy()], attrs)

    for axes in ([[]], [], [[0]]):
        yield Case("Squeeze", [X[None, :, None], *axes])
    yield from each("Transpose Flatten", CUBE)
    yield from each("Shape Size", CUBE, case=partial(Case, may_stay=True))
    yield from (Case("Unsqueeze", [X, axes]) for axes in ([], [-1, 0]))
    yield Case("Reshape", [CUBE, [0, -1]])
    yield Case("Expand", [X, [2, 1]])
    yield Case("Slice", [ROWS, [-1], [-99], [1], [-1]])
    yield Case("Split", [ROWS, [3]], {"axis": -1})
    yield Case("Concat", PAIRS, {"axis": -1})
    yield Case("Gather", [X, np.array([-1, 0, 17, -19])])
    yield Case("Range", [F(1), F(-0.5), F(-0.25)], may_stay=True)
    yield Case("ConstantOfShape", [[2, 0]], may_stay=True)

    yield from each("Asin Acos Atan Sinh Cosh Asinh Acosh Atanh IsInf Shrink Dropout", X)
    yield Case("IsInf", [X], {"detect_negative": 0})
    yield Case("Mod", PAIRS, {"fmod": 1})
    for dtype in (np.int8, np.int32, np.uint8):
        yield from (Case("Mod", dividing(dtype), {"fmod": fmod}) for fmod in (0, 1))
        yield from each("BitwiseAnd BitwiseOr BitwiseXor", *combinations(dtype, 2))
        yield Case("BitwiseNot", [values(dtype)])
    for direction in ("LEFT", "RIGHT"):
        yield Case("BitShift", [values(np.uint8), np.uint8(3)], {"direction": direction})
    yield Case("QuantizeLinear", [X[~np.isnan(X)], F(0.5), np.int8(3)])
    yield Case("DequantizeLinear", [values(np.int8), F(0.5), np.int8(-128)])
    yield either_zero("CumSum", [ROWS, np.int64(1)])
    yield Case("Pad", [ROWS, [0, 1, 0, 2], F(-0.0)])
    yield Case("Tile", [ROWS, [1, 2]])
    yield Case("Trilu", [ROWS])
    yield either_zero("MaxPool", [ORDERED[:, None]], {"kernel_shape": [2], "pads": [0, 0]})
    yield either_zero("AveragePool", [ROWS[:, None]], {"kernel_shape": [2], "pads": [1, 1]})
    yield either_zero("Conv", [ROWS[:, None], MATRIX[:, None]], {"pads": [1, 1]})


def tensorflow_cases():
    unary = """Neg Abs Sign Square Reciprocal Inv Floor Ceil Round Rint Sqrt Rsqrt Exp Expm1 Log
        Log1p Sin Cos Tanh Erfc IsNan Sigmoid LeakyRelu Softplus Softsign"""
    for x in (X, values(np.float64)):
        yield from each(unary, x)
        yield from each("Relu Relu6", x, case=either_zero)
        yield from each("Elu Selu", x, case=cancelling)
    yield from each("Erf Identity StopGradient Snapshot", X)
    yield from each("ZerosLike OnesLike Shape Size Rank", X, case=partial(Case, may_stay=True))
    yield from (Case("LeakyRelu", [X], {"alpha": alpha}) for alpha in (0.0, 2.0, -1.0))
    binary = """Add AddV2 Sub Mul RealDiv Div DivNoNan FloorDiv FloorMod Pow SquaredDifference
        Less LessEqual Greater GreaterEqual Equal NotEqual"""
    yield from each(binary, *PAIRS)
    yield from each("Minimum Maximum", *PAIRS, case=either_zero)
    yield from each("LogicalAnd LogicalOr", *combinations(bool, 2))
    yield from each("LogicalNot", values(bool))
    yield from each("Select SelectV2", MASK, *PAIRS)
    yield from (Case("Pow", [X, F(exponent)]) for exponent in (0.5, -0.5, 0, 2, 3))
    for bounds in (combinations(F, 3), [X, F(2), F(1)], [X, F(0), F(1)]):
        yield Case("ClipByValue", bounds)
    yield Case("AddN", [tuple(PAIRS)])
    yield Case("BiasAdd", [ROWS, F([INF, -0.0, NAN])])

    whole = partial(Case, may_stay=True)
    for dtype in (np.int8, np.uint8, np.int32, np.int64):
        yield from each("Div FloorDiv FloorMod", *dividing(dtype), case=whole)
        yield from each("Square Relu6", values(dtype), case=whole)
        yield from each("Sum Prod Max Mean", rows(dtype), [1])
    for dtype in (np.int32, np.int64):
        a, b = combinations(dtype, 2)
        yield from each("Pow SquaredDifference", a[b >= 0], b[b >= 0], case=whole)
        yield from each("Abs Sign Round", values(dtype), case=whole)
    for to in ("uint8", "int8", "uint16", "int32", "int64"):
        yield Case("Cast", [WHOLE], {"DstT": to})
    yield from (Case("Cast", [X], {"DstT": to}) for to in ("bool", "float16", "float64"))

    yield from each("Sum Prod Mean", ROWS, [1])
    yield from each("Max Min", ROWS, [1], case=either_zero)
    yield from each("ArgMax ArgMin", ROWS, 1)
    yield Case("LogSoftmax", [ROWS])
    # Beside an infinity or a NaN, TensorFlow gives 0 with oneDNN and NaN without.
    yield Case("Softmax", [ROWS[(ROWS < INF).all(axis=1)]])
    yield Case("MatMul", [ROWS, MATRIX])
    yield from each("BatchMatMul BatchMatMulV2", CUBE, np.stack([MATRIX] * 4))

    yield Case("Transpose", [CUBE, [2, 0, 1]])
    yield Case("ExpandDims", [X, -1])
    yield Case("Squeeze", [X[None, :, None]])
    yield Case("Reshape", [CUBE, [-1, 3]])
    yield Case("BroadcastTo", [X, [2, len(X)]])
    yield Case("Pack", [tuple(PAIRS)], {"axis": -1})
    yield Case("Unpack", [ROWS], {"num": 3, "axis": -1})
    yield Case("ConcatV2", [tuple(PAIRS), -1])
    yield Case("Split", [-1, ROWS], {"num_split": 3})
    yield Case("SplitV", [ROWS, [-1, 2], 1], {"num_split": 2})
    yield Case("Slice", [ROWS, [1, 1], [-1, 2]])
    yield Case("StridedSlice", [X, [-1], [-99], [-2]])
    yield Case("GatherV2", [X, np.array([36, 0, 17, 18]), 0])
    yield whole("Range", [F(1), F(-0.5), F(-0.25)])
    yield whole("Fill", [[2], F(-0.0)])

    yield from each("Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh IsInf", X)
    yield Case("Atan2", PAIRS)
    yield from each("BitwiseAnd BitwiseOr BitwiseXor", *combinations(np.int8, 2))
    yield Case("Invert", [values(np.uint8)])
    yield either_zero("Cumsum", [ROWS, 1])
    yield Case("Pad", [ROWS, [[0, 1], [2, 0]]])
    yield Case("Tile", [ROWS, [1, 2]])
    window = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    yield either_zero("Conv2D", [ROWS[None, :, :, None], MATRIX.T[:1, :, None, None]], window)
    yield either_zero("MaxPool", [ORDERED[None, :, :, None]], {"ksize": [1, 1, 3, 1], **window})


def in_onnx(case, folder):
    """A file with the one node, whose first output is `y`, its inputs, and its outputs."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    helper, names, feed, constants = onnx.helper, [], {}, []

    def declared(name, x):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )

    for k, x in enumerate(case.inputs):
        names.append("" if x is None else f"x{k}")
        if isinstance(x, np.ndarray):
            feed[names[-1]] = x
        elif x is not None:
            array = np.array(x, np.int64 if isinstance(x, list) else None)
            constants.append(onnx.numpy_helper.from_array(array, names[-1]))
    node = helper.make_node(case.kind, names, ["y"], **case.attrs)
    inputs = [declared(*item) for item in feed.items()]
    graph = helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name="y")], constants)
    opsets = [helper.make_opsetid("", case.opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    outputs = run_onnx(model, feed)
    model.graph.output[0].CopyFrom(declared("y", outputs[0]))
    onnx.save(model, folder / "node.onnx")
    return folder / "node.onnx", feed, outputs


def in_tensorflow(case, folder):
    tf = pytest.importorskip("tensorflow")
    op, feed = getattr(tf.raw_ops, case.kind), {}

    def called(make):
        def operand(x):
            return [*map(make, x)] if isinstance(x, tuple) else make(x)

        ports = zip(inspect.signature(op).parameters, map(operand, case.inputs), strict=False)
        return tf.nest.flatten(op(**dict(ports), **case.attrs, name="y"))

    def placeholder(x):
        if not isinstance(x, np.ndarray):
            return tf.constant(x)
        feed[name := f"x{len(feed)}"] = x
        return tf.compat.v1.placeholder(x.dtype, x.shape, name)

    with tf.Graph().as_default() as graph:
        called(placeholder)
    (folder / "node.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder / "node.pb", feed, [np.asarray(y) for y in called(tf.constant)]


# ONNX Runtime cannot run these, so there is nothing to hold them against but ONNX's node cases.
WITHOUT_A_KERNEL = {"Expm1", "GeGLU", "Log1p", "SwiGLU"}
FRAMEWORKS = {"onnx": (onnx_cases, in_onnx), "tensorflow": (tensorflow_cases, in_tensorflow)}


def assert_both_agree(case, path: Path, feed, expected):
    for way in (evaluated, lifted):
        graph = load_model(path)
        found = way(graph, graph.producers["y"], feed)
        if found is None and case.may_stay:
            continue
        for ours, theirs in zip(found, expected, strict=True):
            assert not differences(case, ours, theirs, feed), way.__name__


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_pointwise_entry_has_a_case(framework):
    table = read_table(framework)
    pointwise = {kind for kind, entries in table.items() if NodeType(**entries[-1]).is_pointwise}
    assert pointwise - {case.kind for case in FRAMEWORKS[framework][0]()} <= WITHOUT_A_KERNEL


@pytest.mark.parametrize(
    ("framework", "case"),
    [(framework, case) for framework, (cases, _) in FRAMEWORKS.items() for case in cases()],
    ids=lambda value: getattr(value, "kind", value),
)
def test_node_agrees_with_its_framework(tmp_path, framework, case):
    assert_both_agree(case, *FRAMEWORKS[framework][1](case, tmp_path))


@pytest.mark.parametrize(
    ("framework", "kind", "function"),
    [
        ("onnx", "Sigmoid", lambda x: math.exp(x) / (1 + math.exp(x))),
        *((framework, "Elu", math.expm1) for framework in FRAMEWORKS),
        *((framework, "Selu", lambda x: 1.7580993 * math.expm1(x)) for framework in FRAMEWORKS),
        ("onnx", "Celu", math.expm1),
    ],
)
def test_tails(tmp_path, framework, kind, function):
    case = Case(kind, [F([-1e-30, -1e-10, -1e-4, -9, -20, -80])])
    path, feed, _ = FRAMEWORKS[framework][1](case, tmp_path)
    assert_both_agree(case, path, feed, [F([*map(function, case.inputs[0].tolist())])])


@pytest.mark.parametrize(
    ("kind", "function"),
    [("ReduceMax", np.max), ("ReduceMin", np.min), ("ArgMax", np.argmax), ("ArgMin", np.argmin)],
)
def test_extrema_of_onnx_heed_nan(tmp_path, kind, function):
    """As in ONNX's reference implementation, which is NumPy's."""
    case = either_zero(kind, [ROWS], {"axis": 1} if "Arg" in kind else {"axes": [1]}, opset=17)
    path, feed, _ = in_onnx(case, tmp_path)
    assert_both_agree(case, path, feed, [function(ROWS, axis=1, keepdims=True)])


def test_softmax_of_tensorflow_spreads_nan_as_numpy_does(tmp_path):
    case = Case("Softmax", [ROWS])
    path, feed, _ = in_tensorflow(case, tmp_path)
    with np.errstate(all="ignore"):
        powers = np.exp(ROWS - ROWS.max(axis=1, keepdims=True))
    assert_both_agree(case, path, feed, [powers / powers.sum(axis=1, keepdims=True)])


def test_the_logarithm_of_erfc_keeps_its_tail(tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as built:
        tf.math.log(tf.math.erfc(tf.compat.v1.placeholder("float32", [None], "x")), "y")
    (tmp_path / "tail.pb").write_bytes(built.as_graph_def().SerializeToString())
    graph = load_model(tmp_path / "tail.pb")
    (y,) = lifted(graph, graph.producers["y"], {"x": F([4, 9])}, [graph.producers["Erfc"]])
    np.testing.assert_allclose(y, [-17.987778, -83.77567], 1e-6)


def test_tensorflow_rounds_each_node_between_two_casts(tmp_path):
    tf = pytest.importorskip("tensorflow")

    def mixed(x):
        return tf.cast(tf.tanh(tf.cast(x, "float16", "narrow")), "float32", "y")

    with tf.Graph().as_default() as built:
        mixed(tf.compat.v1.placeholder("float32", [None], "x"))
    (tmp_path / "mixed.pb").write_bytes(built.as_graph_def().SerializeToString())
    graph = load_model(tmp_path / "mixed.pb")
    before = [graph.producers[name] for name in ("narrow", "Tanh")]
    (y,) = lifted(graph, graph.producers["y"], {"x": X}, before)
    np.testing.assert_array_equal(y, mixed(X))
