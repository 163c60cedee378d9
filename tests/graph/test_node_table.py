"""The node tables, held against the frameworks' own idea of each node."""

import json
import warnings
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml

from npugen.graph.errors import Unsupported
from npugen.graph.inference import Inference
from npugen.graph.nodes import table
from npugen.resources import SCHEMAS
from npugen.runtime.dtypes import DType


@pytest.mark.parametrize("framework", ["onnx", "tensorflow"])
def test_table_fits_its_schema(framework):
    data = yaml.safe_load(Path(table.__file__).with_name(f"{framework}.yaml").read_text())
    jsonschema.validate(data, json.loads((SCHEMAS / "nodes.schema.json").read_text()))
    for versions in table.read_table(framework).values():
        for entry in (table.NodeType(**each) for each in versions):
            assert entry.calls <= table.FUNCTIONS.keys()
            assert set(entry.static) <= set(entry.inputs)


def evaluate(graph, feed):
    inference, values = Inference(graph), dict(feed)
    for node in graph.sorted_nodes():
        if graph.is_literal(node.outputs[0]):
            values[node.outputs[0]] = inference.constant(node.outputs[0])
        elif node.outputs[0] not in values:
            results = inference.table.apply(node, [values[t] if t else None for t in node.inputs])
            values.update(zip(node.outputs, results, strict=False))
    return values


def assert_agrees(ours, theirs, rtol, atol):
    assert ours.shape == theirs.shape
    assert ours.dtype.kind == theirs.dtype.kind or theirs.dtype.itemsize == 2
    if theirs.dtype.kind in "biu":
        np.testing.assert_array_equal(ours, theirs)
    else:
        ours = ours.astype(theirs.dtype).astype(float)
        np.testing.assert_allclose(ours, theirs.astype(float), rtol, atol)


@pytest.mark.frameworks
def test_onnx_table_passes_onnx_node_cases():
    onnx = pytest.importorskip("onnx")
    from graph.node_cases import DISPUTED
    from onnx.backend.test.loader import load_model_tests

    from npugen.graph.files.onnx import OnnxGraph

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    known, names = table.read_table("onnx"), {dtype.value for dtype in DType}
    covered, failures, refusals = set(), [], set()
    for case in cases:
        types = {node.op_type for node in case.model.graph.node}
        if not types <= {*known, "Constant"} or case.name in DISPUTED:
            continue
        inputs, outputs = (
            [onnx.numpy_helper.to_array(x) if hasattr(x, "dims") else np.asarray(x) for x in side]
            for side in case.data_sets[0]
        )
        is_tensors = all(each.type.HasField("tensor_type") for each in case.model.graph.input)
        if not is_tensors or not {x.dtype.name for x in inputs + outputs} <= names:
            continue
        graph = OnnxGraph(Path(case.name), case.model)
        try:
            # As in the numeric check: in float64, with errors relative to the output's scale.
            # Which way a tie is quantised depends on the rounding of float32.
            widens = "dynamicquantize" not in case.name
            wide = (x.astype(float) if widens and x.dtype.kind not in "biu" else x for x in inputs)
            values = evaluate(graph, zip(graph.inputs, wide, strict=True))
            for info, theirs in zip(case.model.graph.output, outputs, strict=True):
                rtol = max(case.rtol, 2**-6 * (theirs.dtype.itemsize == 2))
                # A transform's expected zeros hold the rounding of its largest element.
                noise = 2**-23 * abs(theirs).max() if "DFT" in types else 1e-15
                assert_agrees(values[info.name], theirs, rtol, max(case.atol, noise))
            covered |= types
        except Unsupported as error:
            refusals.add(str(error))
        except AssertionError as error:
            failures.append(f"{case.name}: {str(error)[:300]}")
    assert not failures, "\n".join(failures)
    assert covered >= known.keys()
    assert refusals <= {
        "it is in training mode",
        "it takes a maximum, or as many samples as each box calls for",
    }


@pytest.mark.frameworks
def test_tensorflow_table_agrees_with_tensorflow(tmp_path):
    tf = pytest.importorskip("tensorflow")
    from npugen.graph.files import load_model

    random, raw = np.random.default_rng(0), tf.raw_ops
    unary = """Neg Abs Sign Square Reciprocal Inv Floor Ceil Round Rint Sqrt Rsqrt Exp Expm1
        Log Log1p Sin Cos Tanh Erf Erfc IsNan Sigmoid ZerosLike OnesLike
        Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh IsInf"""
    binary = """Add AddV2 Sub Mul RealDiv Div DivNoNan FloorDiv FloorMod Pow SquaredDifference
        Minimum Maximum Less LessEqual Greater GreaterEqual Equal NotEqual"""
    with tf.Graph().as_default() as built:
        x, y = (tf.constant(random.normal(size=s) * 3, tf.float32) for s in ((2, 3, 4), (3, 4)))
        i = tf.constant([7, -7, 7, -7]), tf.constant([2, 2, -2, -2])
        _ = [getattr(raw, name)(x=x) for name in unary.split()]
        _ = [getattr(raw, name)(x=x, y=y) for name in binary.split()]
        _ = [getattr(raw, name)(x=i[0], y=i[1]) for name in ("Div", "FloorDiv", "FloorMod")]
        for name in ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign"):
            getattr(raw, name)(features=x)
        for name in ("Sum", "Prod", "Max", "Min", "Mean"):
            getattr(raw, name)(input=x, axis=[0, -1], keep_dims=True)
            getattr(raw, name)(input=x, axis=1)
        for name in ("Identity", "StopGradient", "Snapshot", "Shape", "Size", "Rank"):
            getattr(raw, name)(input=x)
        _ = tf.nn.softmax(x), tf.nn.log_softmax(x), tf.add_n([x, x, x]), tf.cast(x, tf.int32)
        _ = tf.nn.bias_add(x, y[0]), tf.nn.bias_add(x, y[:, 0], "NCHW"), tf.range(2, 9, 3)
        _ = (x > 0) & (y > 0), (x > 0) | ~(y > 0), tf.where(x > 0, x, y), tf.fill([2, 3], 1.5)
        _ = raw.Select(condition=[True, False], x=x, y=-x), tf.argmax(x, 1), tf.argmin(x, -1)
        _ = (
            raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=2.0),
            tf.gather(x, [2, 0], axis=1),
        )
        _ = tf.matmul(y, y, transpose_a=True), tf.matmul(x, x, adjoint_b=True)
        _ = (
            raw.BatchMatMul(x=x, y=x, adj_x=True),
            tf.transpose(x, [2, 0, 1]),
            tf.reshape(x, [-1, 8]),
        )
        _ = tf.squeeze(tf.expand_dims(x, -2)), tf.broadcast_to(y, [2, 3, 4]), tf.stack([x, -x], -1)
        _ = tf.unstack(x, axis=1), tf.concat([x, -x], 1), tf.split(x, 2, 2), tf.split(x, [1, -1], 2)
        _ = tf.slice(x, [0, 1, 1], [-1, 2, -1]), x[..., ::-1], x[-1, None, 1:, :-1:2], x[:, 5:]
        bits = tf.bitwise
        _ = bits.bitwise_and(*i), bits.bitwise_or(*i), bits.bitwise_xor(*i), bits.invert(i[0])
        _ = tf.atan2(x, y), tf.cumsum(x, 1, True), tf.math.cumprod(x, -1, reverse=True)
        _ = tf.math.top_k(x, 2).indices + 1, tf.einsum("abc,bc->ab", x, y), tf.tile(y, [2, 1])
        at, rows = [[1, 2], [0, 0]], y[:2]
        _ = tf.gather_nd(x, at), tf.one_hot(i[0], 8, axis=0), tf.pad(y, [[1, 0], [2, 1]])
        _ = tf.tensor_scatter_nd_update(x, at, rows), tf.tensor_scatter_nd_add(x, at, rows)
        _ = tf.pad(y, [[1, 0], [2, 1]], constant_values=2.0)
        _ = [tf.pad(y, [[1, 2], [2, 1]], mode) for mode in ("REFLECT", "SYMMETRIC")]
        image, cube, taps, cubic_taps = (
            tf.constant(random.normal(size=shape), tf.float32)
            for shape in ((2, 7, 6, 4), (1, 5, 4, 6, 2), (3, 2, 4, 2), (2, 3, 2, 2, 3))
        )
        for padding in ("SAME", "VALID"):
            _ = (
                tf.nn.conv2d(image, taps, 2, padding),
                tf.nn.conv2d(image, taps, 1, padding, dilations=2),
            )
            _ = tf.nn.depthwise_conv2d(image, taps, [1, 2, 2, 1], padding)
            _ = tf.nn.conv3d(cube, cubic_taps, [1, 2, 1, 2, 1], padding)
            _ = [pool(image, 3, 2, padding) for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)]
            _ = [pool(cube, 2, 2, padding) for pool in (tf.nn.max_pool3d, tf.nn.avg_pool3d)]
        for resize in (raw.ResizeBilinear, raw.ResizeNearestNeighbor):
            for options in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
                resize(images=image, size=[11, 4], **options)
    (tmp_path / "all.pb").write_bytes(built.as_graph_def().SerializeToString())
    graph = load_model(tmp_path / "all.pb")
    assert {node.type for node in graph.nodes} == {*table.read_table("tensorflow"), "Const"}
    ours, inference = evaluate(graph, {}), Inference(graph)
    with tf.compat.v1.Session(graph=built) as session:
        theirs = session.run({name: name if ":" in name else f"{name}:0" for name in ours})
    for name, value in theirs.items():
        assert_agrees(ours[name], np.asarray(value), 1e-4, 1e-6)
        assert inference.type(name) == (np.asarray(value).dtype.name, np.shape(value)), name
