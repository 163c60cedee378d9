"""Scope patterns on TensorFlow graphs."""

import pytest
from graphs import TensorFlowBuilder, fuse_file, fuse_proto, public_file, reasons

pytest.importorskip("tensorboard")


def decoder(**options):
    g = TensorFlowBuilder()
    boxes, anchors = g.source("boxes", [-1, 4]), g.source("anchors", [-1, 4])
    g.node("out", "Neg", g.decoder("post/Decode", boxes, anchors, **options))
    return g


def by_name(message):
    return {node.name: node for node in getattr(message, "graph_def", message).node}


@pytest.mark.parametrize(
    ("file", "scopes"),
    [
        ("ssd_mobilenet_v1.meta", ["Postprocessor/Decode"]),
        ("faster_rcnn.pb", ["Decode", "SecondStagePostprocessor/Decode"]),
    ],
)
def test_real_detectors_have_their_decoders_fused(tmp_path, file, scopes):
    path = public_file(f"graphs/{file}")
    report, fused = fuse_file(path, tmp_path / file)
    original = type(fused).FromString(path.read_bytes())
    before, after = (
        by_name(original),
        by_name(type(fused).FromString((tmp_path / file).read_bytes())),
    )
    assert sorted(each.name for each in report.fused) == scopes
    for scope in scopes:
        node = after.pop(scope)
        assert node.op == "DecodeBboxV2FusionOp"
        assert node.input == [
            before[f"{scope}/transpose"].input[0],
            before[f"{scope}/get_center_coordinates_and_sizes/transpose"].input[0],
        ]
        assert node.attr["scales"].list.f == [10, 10, 5, 5]
    renamed = {f"{scope}/transpose_1": scope for scope in scopes}
    outside = {
        n: node for n, node in before.items() if not n.startswith(tuple(f"{s}/" for s in scopes))
    }
    for node in outside.values():
        node.input[:] = [renamed.get(name, name) for name in node.input]
    assert list(after.items()) == list(outside.items())


def test_decoder_becomes_one_node(tmp_path):
    _, fused = fuse_proto(decoder(scales=(8.0, 9.0, 4.0, 3.0)).graph, tmp_path)
    nodes = by_name(fused)
    assert list(nodes) == ["boxes", "anchors", "post/Decode", "out"]
    node = nodes["post/Decode"]
    assert (node.input, nodes["out"].input) == (["boxes", "anchors"], ["post/Decode"])
    assert node.attr["scales"].list.f == [8, 9, 4, 3]
    assert (node.attr["T"].type, node.attr["_description"].s) == (1, b"Box decoding in one pass.")


def test_look_alikes_with_the_right_counts_are_left_alone(tmp_path):
    swapped = decoder()
    swapped["post/Decode/sub_0"].input.reverse()
    for g in (swapped, decoder(half=3.0)):
        report, fused = fuse_proto(g.graph, tmp_path)
        assert fused == g.graph
        assert "does not compute decode_bbox_v2" in report.left_alone[0].reason


def test_value_that_cannot_be_found_is_a_miss(tmp_path):
    g = decoder()
    g["post/Decode/div_1"].input[1] = g.source("scale", [])
    assert "is not a constant" in reasons(fuse_proto(g.graph, tmp_path)[0])


def test_unmapped_tensor_is_a_miss(tmp_path):
    g = decoder()
    g["post/Decode/low_0"].input[1] = g.source("post/Decode/half", [], "VariableV2")
    report, _ = fuse_proto(g.graph, tmp_path, verify=False)
    assert "'post/Decode/half' enters it" in reasons(report)


def test_near_miss_names_the_feature(tmp_path):
    g = decoder()
    g["post/Decode/Exp_0"].op = "Expm1"
    (miss,) = fuse_proto(g.graph, tmp_path)[0].near_misses
    assert (miss.place, miss.reason) == ("post/Decode", "ops: it has 1 Exp, not 2")


def test_control_edges_devices_and_inner_tensors_survive(tmp_path):
    g = decoder()
    for node in g.graph.node:
        node.device = "/device:CPU:1"
    g["post/Decode/div_0/y"].input.append(f"^{g.node('first', 'NoOp')}")
    g["post/Decode/mul_0"].input.extend([f"^{g.node('second', 'NoOp')}", "^post/Decode/Exp_1"])
    g.node("later", "NoOp", "^post/Decode/transpose_1", "^post/Decode/Exp_0")
    g.node("peek", "Neg", "post/Decode/unstack:1")
    nodes = by_name(fuse_proto(g.graph, tmp_path)[1])
    assert sorted(nodes["post/Decode"].input[2:]) == ["^first", "^second"]
    assert nodes["post/Decode"].device == "/device:CPU:1"
    assert nodes["later"].input == ["^post/Decode", "^post/Decode/Exp_0"]
    for name in ("peek", "post/Decode/unstack", "post/Decode/Exp_0"):
        assert nodes[name] == g[name]
    assert "post/Decode/stack" not in nodes


def test_control_edge_behind_a_computed_constant_survives(tmp_path):
    """TensorFlow puts the edges of `control_dependencies` only on the first node of a chain."""
    g = TensorFlowBuilder()
    x, two = g.source("x", [-1, 8]), g.constant("two", 2.0)
    g[two].input.append(f"^{g.node('check', 'Assert', g.source('holds', []))}")
    error = g.node("erf", "Erf", g.node("div", "RealDiv", x, g.node("root", "Sqrt", two)))
    step = g.with_constant("step", "AddV2", error, 1.0)
    g.node("out", "Neg", g.node("y", "Mul", g.with_constant("half", "Mul", x, 0.5), step))
    nodes = by_name(fuse_proto(g.graph, tmp_path)[1])
    assert (nodes["gelu"].input, nodes["check"]) == (["x", "^check"], g["check"])


def test_scope_across_devices_is_left_alone(tmp_path):
    g = decoder()
    g["post/Decode/Exp_0"].device, g["post/Decode/stack"].device = "/cpu:0", "/gpu:0"
    assert "different devices" in reasons(fuse_proto(g.graph, tmp_path)[0])


def test_output_keeps_its_name_and_a_taken_name_is_made_unique(tmp_path):
    g = decoder()
    g["out"].name = "post/Decode"
    g.graph.node[-1].input[0] = "boxes"
    nodes = by_name(fuse_proto(g.graph, tmp_path)[1])
    stand_in = nodes["post/Decode/transpose_1"]
    assert (stand_in.op, stand_in.input) == ("Identity", ["post/Decode_1"])


def test_names_in_signatures_collections_and_colocations_survive(tmp_path):
    from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

    g = decoder()
    g["out"].attr["_class"].list.s.append(b"loc:@post/Decode/div_0")
    meta = MetaGraphDef(graph_def=g.graph)
    meta.graph_def.library.function.add().signature.name = "kept"
    meta.signature_def["serve"].outputs["boxes"].name = "post/Decode/transpose_1:0"
    meta.collection_def["watched"].node_list.value.append("post/Decode/Exp_1:0")
    _, fused = fuse_proto(meta, tmp_path)
    assert {"post/Decode/div_0", "post/Decode/Exp_1", "post/Decode/transpose_1"} < set(
        by_name(fused)
    )
    assert by_name(fused)["out"].input == ["post/Decode"]
    for message in (meta, fused):
        message.graph_def.ClearField("node")
    assert fused == meta


@pytest.mark.parametrize("stop_gradient", [True, False])
def test_layer_norms_under_one_parent_pair_up_by_dataflow(tmp_path, stop_gradient):
    g = TensorFlowBuilder()
    x = g.source("x", [-1, 5, 8])
    for ours, theirs, axis, epsilon in (
        ("", "_2", -1, 1e-3),
        ("_1", "", 2, 1e-5),
        ("_2", "_1", 2, 1e-12),
    ):
        moments = g.moments(f"net/moments{ours}", x, axis, stop_gradient)
        x = g.batchnorm(f"net/batchnorm{theirs}", x, *moments, epsilon)
    g.node("out", "Neg", x)
    report, fused = fuse_proto(g.graph, tmp_path)
    assert [each.attrs["epsilon"] for each in report.fused] == [1e-3, 1e-5, 1e-12]
    nodes = by_name(fused)
    reads = ["net/batchnorm/gamma/read", "net/batchnorm/beta/read"]
    assert nodes["net/moments_1"].input == ["net/moments", *reads]
    assert sorted(node.op for node in fused.node) == sorted(
        ["Placeholder", "Neg", *["NpugenLayerNorm"] * 3, *["VariableV2", "Identity"] * 6]
    )


def test_layer_norm_over_another_axis_is_left_alone(tmp_path):
    g = TensorFlowBuilder()
    x = g.source("x", [8, 8])
    g.batchnorm("batchnorm", x, *g.moments("moments", x, axis=0))
    assert "does not compute layer_norm" in reasons(fuse_proto(g.graph, tmp_path)[0])


def test_match_with_two_scopes_of_one_label_is_invalid(tmp_path):
    g = TensorFlowBuilder()
    x = g.source("x", [-1, 8])
    moments = g.moments("moments", x)
    g.batchnorm("batchnorm", x, *moments)
    g.batchnorm("batchnorm_1", x, *moments)
    report, fused = fuse_proto(g.graph, tmp_path)
    assert fused == g.graph
    assert "1 'moments' and 2 'batchnorm'" in report.left_alone[0].reason


GATE = """
op: gate
inputs: {a: &any {shape: [...], dtype: float32}, b: *any}
outputs: {gated: *any, slope: *any}
attrs: {alpha: {type: float}, gain: {type: float}, flag: {type: bool}, sizes: {type: list_int}}
compute: |
  slope[...] = gain * (b[...] if b[...] > 0 else alpha * b[...])
  gated[...] = (2 - a[...]) * slope[...]
---
fusion: gate
framework: tensorflow
scopes:
  activation: {ops: {LeakyRelu: 1}, name: "act*"}
  gate: {%s}
match: gate
result:
  type: NpugenGate
  name: fused/
  inputs: {sub: [skip, 0], act/leaky: [1, skip]}
  outputs: {mul: [0], act/gain: [1]}
  attrs:
    alpha: {node: act/leaky, attr: alpha}
    gain: {node: act/gain, constant_input: 1}
    flag: true
    sizes: []
"""


def gate():
    g = TensorFlowBuilder()
    leaky = g.node("Gate_3/act/leaky", "LeakyRelu", g.source("b", [-1]), alpha=0.25)
    slope = g.with_constant("Gate_3/act/gain", "Mul", leaky, 3.0)
    less = g.node("Gate_3/sub", "Sub", g.constant("two", 2.0), g.source("a", [-1]))
    g.node("out", "Sub", slope, g.node("Gate_3/mul", "Mul", less, slope))
    return g.graph


def test_two_outputs_port_maps_and_attributes(tmp_path):
    nodes = by_name(fuse_proto(gate(), tmp_path, GATE % "ops: {Sub: 1}")[1])
    assert sorted(nodes) == ["a", "b", "fused", "out"]
    assert (nodes["fused"].input, nodes["out"].input) == (["a", "b"], ["fused:1", "fused"])
    attrs = nodes["fused"].attr
    assert (attrs["alpha"].f, attrs["gain"].f, attrs["flag"].b) == (0.25, 3, True)
    assert attrs["sizes"].WhichOneof("value") == "list"


@pytest.mark.parametrize(
    ("features", "failure"),
    [
        ("ops: {Sub|Mul: 3, Exp: 0, Mul: {step: 2}}", None),
        ("ops: {Sub: 1, Mul: {step: 3}}", "ops: it has 2 Mul, not a positive multiple of 3"),
        ("ops: {Sub: 1, Exp: {step: 1}}", "ops: it has 0 Exp"),
        ("ops: {Sub: 1, LeakyRelu: 0}", "ops: it has 1 LeakyRelu, not 0"),
        ("name: Gate", None),
        ("name: G?te_3, ops: {Sub: 1}", "name: 'Gate' does not fit"),
        ("attrs: [{op: LeakyRelu, attr: alpha, value: 0.25}]", None),
        ("name: Gate, attrs: [{op: LeakyRelu, attr: alpha, value: 0.2}]", "attrs: no LeakyRelu"),
        ("contains: {activation: 1}", None),
        ("name: Gate, contains: {activation: 2}", "contains: it has 1 of 'activation', not 2"),
        ("name: act", "it has no node 'sub'"),
    ],
)
def test_scope_features(tmp_path, features, failure):
    report, _ = fuse_proto(gate(), tmp_path, GATE % features)
    assert len(report.fused) == (failure is None)
    assert (failure or "") in reasons(report)


def test_ports_of_one_input_must_carry_one_tensor(tmp_path):
    specs = (GATE % "name: Gate").replace("sub: [skip, 0]", "sub: [skip, 0], mul: [0, skip]")
    assert "input 0 is mapped to both" in reasons(fuse_proto(gate(), tmp_path, specs)[0])


@pytest.mark.slow
def test_long_chain_hits_no_recursion_limit(tmp_path):
    g = TensorFlowBuilder()
    x = g.source("x", [-1, 8])
    for k in range(100_000):
        x = g.node(f"n{k}", "Neg", x)
    g.batchnorm("batchnorm", x, *g.moments("moments", x, axis=1))
    (tmp_path / "chain.pb").write_bytes(g.graph.SerializeToString())
    assert len(fuse_file(tmp_path / "chain.pb", tmp_path / "out.pb")[0].fused) == 1
