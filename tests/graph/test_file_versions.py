"""What a model file means by its version, and by the types of its nodes."""

import numpy as np
import pytest
from graphs import TensorFlowBuilder, fuse_proto, onnx_model, op_types, run_onnx

from npugen.graph.files import load_model
from npugen.graph.inference import Inference
from npugen.graph.nodes.table import read_table

onnx = pytest.importorskip("onnx")
pytest.importorskip("tensorboard")

FLOAT, INT32, INT64 = 1, 3, 9
CLAMP = """
op: clamp
inputs: {x: {shape: [...], dtype: [float32, int32]}}
outputs: {y: {shape: [...], dtype: x}}
compute: y[...] = max(min(x[...], 9), 0)
---
fusion: clamp
framework: tensorflow
graph: y = Maximum(Minimum(x, 9), 0)
result: {type: NpugenClamp}
"""


def listing_its_initializers(ir_version, width):
    text = f"""g (float[B, {width}] x) => (float[B, {width}] z) {{
      a = Div(x, r) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half) z = Add(y, w) }}"""
    model = onnx_model(text, 9, r=2**0.5, one=1.0, half=0.5, w=np.ones(width, np.float32))
    model.ir_version = ir_version
    for each in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(each.name, FLOAT, each.dims))
    return model


@pytest.mark.parametrize("width", [4, 5000])
def test_initializers_are_constants_before_ir_version_4(tmp_path, width):
    _, fused = fuse_proto(listing_its_initializers(3, width), tmp_path)
    assert op_types(fused) == ["Gelu", "Add"]
    # Functions need a later version, in which a listed weight could be fed.
    assert [each.name for each in fused.graph.input] == ["x"]
    assert [each.name for each in fused.graph.initializer] == ["w"]
    onnx.checker.check_model(fused)


def test_initializers_that_may_be_fed_are_not_constants(tmp_path):
    model = listing_its_initializers(4, 4)
    report, fused = fuse_proto(model, tmp_path)
    assert not report.fused
    feed = {"x": np.ones((1, 4), np.float32), "half": np.array(0, np.float32)}
    pytest.importorskip("onnxruntime")
    assert run_onnx(fused, feed)[0].tolist() == [[1, 1, 1, 1]]


@pytest.mark.parametrize(
    ("node", "channels"), [("Conv<group=2>(r, w)", 6), ("ConvTranspose<group=2>(r, w)", 8)]
)
def test_weights_tell_the_channels_where_the_inputs_rank_is_unknown(tmp_path, node, channels):
    text = f"""g (float[N] x, int64[R] to) => (float[A, B, C] y) {{
      r = Reshape(x, to)  c = {node}  y = Neg(c) }}"""
    onnx.save(onnx_model(text, w=np.ones((6, 4, 3), np.float32)), tmp_path / "model.onnx")
    assert load_model(tmp_path / "model.onnx").declared_type("c").shape == (None, channels, None)


def loaded(g, folder):
    (folder / "graph.pb").write_bytes(g.graph.SerializeToString())
    return load_model(folder / "graph.pb")


@pytest.mark.parametrize(
    ("op", "producer", "shape"),
    [
        ("Placeholder", 0, None),
        ("Placeholder", 21, None),
        ("Placeholder", 22, ()),
        ("Variable", 2000, None),
        ("VariableV2", 21, ()),
    ],
)
def test_empty_shape_is_unknown_where_tensorflow_takes_it_so(tmp_path, op, producer, shape):
    g = TensorFlowBuilder()
    g.graph.versions.producer = producer
    g.node("y", "Neg", g.source("x", [], op))
    assert Inference(loaded(g, tmp_path)).type("y").shape == shape


def typed(g, name, code):
    g[name].attr["T" if g[name].input else "dtype"].type = code
    return name


@pytest.mark.parametrize("user", ["OneHot", "DynamicStitch", "ScatterNd", "Bincount", "Fill"])
def test_dtype_is_not_taken_from_a_consumer_of_indices(tmp_path, user):
    g = TensorFlowBuilder()
    x = typed(g, g.with_constant("x", "AddV2", typed(g, g.source("ids", [-1]), INT32), 1), INT32)
    low = typed(g, g.with_constant("low", "Minimum", x, 9), INT32)
    g.node("out", user, typed(g, g.with_constant("y", "Maximum", low, 0), INT32))
    g.node("beside", user, x)
    graph = loaded(g, tmp_path)
    assert [graph.declared_type(tensor).dtype for tensor in ("x", "y")] == ["int32", "int32"]
    _, fused = fuse_proto(g.graph, tmp_path, CLAMP)
    (node,) = (node for node in fused.node if node.op == "NpugenClamp")
    assert {attr.type for attr in node.attr.values()} == {INT32}


@pytest.mark.parametrize("port", [0, 1])
def test_dtype_of_an_unknown_node_is_what_its_known_consumer_takes(tmp_path, port):
    g = TensorFlowBuilder()
    picked = g.node("picked", "NonMaxSuppressionV3", g.source("boxes", [-1, 4]))
    g.node("hot", "OneHot", picked)
    operands = [g.constant("one", 1)]
    operands.insert(port, picked)
    typed(g, g.node("next", "AddV2", *operands), INT32)
    assert loaded(g, tmp_path).declared_type("picked").dtype == "int32"


@pytest.mark.frameworks
def test_dtypes_around_each_known_node_are_those_of_tensorflows_registry(tmp_path):
    pytest.importorskip("tensorflow")
    from tensorflow.python.framework import op_def_registry

    g, expected = TensorFlowBuilder(), {}
    for op in read_table("tensorflow"):
        definition = op_def_registry.get(op)
        codes = {a.name: FLOAT if a.name == "T" else INT64 for a in definition.attr}
        codes = {a.name: codes[a.name] for a in definition.attr if a.type == "type"}
        node = g.graph.node.add(name=op, op=op)
        for name, code in codes.items():
            node.attr[name].type = code
        for port in definition.input_arg:
            node.input.append(g.graph.node.add(name=f"{op}/{port.name}", op="Unknown").name)
            expected[node.input[-1]] = {port.type or codes[port.type_attr], None}
        expected[op] = {definition.output_arg[0].type or codes[definition.output_arg[0].type_attr]}
    graph = loaded(g, tmp_path)
    for tensor, codes in expected.items():
        assert graph.declared_type(tensor).dtype in map(graph.dtype_codes.get, codes), tensor
