"""Graph patterns on ONNX models, and all that a fusion must leave as it was."""

import numpy as np
import pytest
from graphs import fuse_proto, onnx_model, op_types, reasons

onnx = pytest.importorskip("onnx")

LAYER_NORM = """
g (float[B, 8] x) => (float[B, 8] y) {
  mean = ReduceMean<axes=[-1]>(x)
  centred = Sub(x, mean)
  square = Pow(centred, two)
  variance = ReduceMean<axes=[1]>(square)
  padded = Add(epsilon, variance)
  deviation = Sqrt(padded)
  normal = Div(centred, deviation)
  scaled = Mul(gamma, normal)
  y = Add(scaled, beta)
}"""
GELU = """
g (float[B, 8] x) => (float[B, 8] y) {
  a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)
}"""


def layer_norm(text=LAYER_NORM, **changes):
    constants = {"two": 2.0, "epsilon": 1e-3, "gamma": [1.5] * 8, "beta": [0.5] * 8}
    return onnx_model(text, **constants | changes)


def gelu(text=GELU, **changes):
    return onnx_model(text, **{"root": 2**0.5, "one": 1.0, "half": 0.5} | changes)


def spec(formula, pattern, inputs="x", outputs="y", shape="[...]", more="", fusion="", name="op"):
    tensors = [
        ", ".join(f"{each}: {{shape: {shape}, dtype: float32}}" for each in names.split())
        for names in (inputs, outputs)
    ]
    return f"""---
op: {name}
inputs: {{{tensors[0]}}}
outputs: {{{tensors[1]}}}
compute: "{formula}"
{more}
---
fusion: {name}
framework: onnx
graph: "{pattern}"
result: {{type: {name.capitalize()}, description: Made by a test.}}
{fusion}
"""


QUICK_GELU = spec(
    "y[...] = x[...] * sigmoid(a * x[...])",
    "y = Mul(x, Sigmoid(Mul(a, x)))",
    more="attrs: {a: {type: float}}",
)


def test_layer_norm_becomes_one_node(tmp_path):
    report, fused = fuse_proto(layer_norm(), tmp_path)
    (node,) = fused.graph.node
    assert (node.domain, node.op_type) == ("npugen", "LayerNorm")
    assert (node.input, node.output) == (["x", "gamma", "beta"], ["y"])
    assert [(a.name, a.f) for a in node.attribute if a.name[0] != "_"] == [
        ("epsilon", np.float32(1e-3))
    ]
    assert [tensor.name for tensor in fused.graph.initializer] == ["gamma", "beta"]
    assert ("npugen", 1) in [(each.domain, each.version) for each in fused.opset_import]
    assert report.fused[0].assumed == ("x is float32[?, 8]",)
    assert not report.left_alone
    onnx.checker.check_model(fused, full_check=True)


def test_axes_match_as_an_input_too(tmp_path):
    text = LAYER_NORM.replace("<axes=[-1]>(x)", "(x, last)").replace(
        "<axes=[1]>(square)", "(square, last)"
    )
    model = layer_norm(text, last=[1])
    model.opset_import[0].version = 18
    assert op_types(fuse_proto(model, tmp_path)[1]) == ["LayerNorm"]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (
            layer_norm(LAYER_NORM.replace("Div(centred, deviation)", "Div(deviation, centred)")),
            "pattern has",
        ),
        (layer_norm(LAYER_NORM.replace("[-1]", "[0]").replace("[1]", "[0]")), "axes of ReduceMean"),
        (layer_norm(LAYER_NORM.replace("]>", "], keepdims=0>").replace("B,", "8,")), "keepdims"),
        (layer_norm(two=4.0), "is 4.0, not 2"),
        (gelu(root=3.0), "does not compute gelu"),
        (gelu(half=1 / 3), "not 0.5"),
        (gelu(GELU.replace("Erf", "Tanh")), "pattern has Erf for Tanh"),
        (
            onnx_model('g (float[4] x) => (float[4] y) {y = Gelu<approximate="tanh">(x)}', 20),
            "tanh",
        ),
        (
            onnx_model("g (double[4] x) => (double[4] y) {y = Gelu(x)}", 20),
            "no column of gelu fits its dtypes (x: float64)",
        ),
    ],
)
def test_look_alike_is_left_alone_with_the_reason(tmp_path, model, reason):
    report, fused = fuse_proto(model, tmp_path)
    assert fused == model
    assert reason in reasons(report)


@pytest.mark.parametrize(
    ("formula", "nodes", "pattern", "constant"),
    [
        (
            "x[...] * rsqrt(x[...] ** 2 + 1e-5)",
            "a = Mul(x, x) b = Add(a, c) d = Sqrt(b) y = Div(x, d)",
            "Div(x, Sqrt(Add(Mul(x, x), _)))",
            1.1e-5,
        ),
        ("max(x[...], 0)", "a = Relu(x) y = Min(a, c)", "Min(Relu(x), _)", 20.0),
        ("x[...] / 2", "y = Div(x, c)", "Div(x, _)", 2.00001),
        (
            "-x[...]",
            "a = Cast<to=10>(x) b = Cast<to=1>(a) y = Neg(b)",
            "Neg(Cast(Cast(x), to=1))",
            0.0,
        ),
    ],
)
def test_check_sees_what_ordinary_inputs_hide(tmp_path, formula, nodes, pattern, constant):
    model = onnx_model(f"g (float[N] x) => (float[N] y) {{{nodes}}}", c=constant)
    report, fused = fuse_proto(model, tmp_path, spec(f"y[...] = {formula}", f"y = {pattern}"))
    assert fused == model
    assert "is off by" in reasons(report)


def test_slice_that_only_cuts_long_inputs_is_no_identity(tmp_path):
    text = "g (float[N] x) => (float[M] y) {a = Slice(x, start, end) y = Neg(a)}"
    specs = spec("y[...] = -x[...]", "y = Neg(Slice(x))")
    report, _ = fuse_proto(onnx_model(text, start=[0], end=[500]), tmp_path, specs)
    assert "has the shape [500] in the graph, not [503]" in reasons(report)
    assert fuse_proto(onnx_model(text, start=[0], end=[2**63 - 1]), tmp_path, specs)[0].fused


def test_agreeing_only_on_nan_is_a_miss(tmp_path):
    model = onnx_model(
        "g (float[N] x) => (float[N] y) {a = Exp(x) b = Sub(c, a) y = Log(b)}", c=-1.0
    )
    specs = spec("y[...] = sqrt(-1 - abs(x[...]))", "y = Log(Sub(_, Exp(x)))")
    assert "only on NaN" in reasons(fuse_proto(model, tmp_path, specs)[0])


def test_positive_axis_of_unknown_rank_is_not_taken_for_the_last(tmp_path):
    for axis, count in (("1", 0), ("-1", 1)):
        model = layer_norm(LAYER_NORM.replace("[-1]", "[1]").replace("[1]", f"[{axis}]"))
        for info in (model.graph.input[0], model.graph.output[0]):
            info.type.tensor_type.ClearField("shape")
        assert len(fuse_proto(model, tmp_path)[0].fused) == count


def test_huge_static_sizes_are_checked_at_small_ones(tmp_path):
    model = layer_norm(LAYER_NORM.replace("B,", "100000, 100000,").replace("[1]", "[2]"))
    assert op_types(fuse_proto(model, tmp_path)[1]) == ["LayerNorm"]


def test_shapes_that_do_not_fit_leave_that_part_alone(tmp_path):
    model = layer_norm(LAYER_NORM.replace("B,", "3,"), beta=np.ones((3, 8), np.float32))
    report, fused = fuse_proto(model, tmp_path)
    assert op_types(fused) == ["LayerNorm", "Add"]
    assert "beta is float32[3, 8] for [N]" in report.left_alone[0].reason


def test_broadcast_that_the_operator_lacks_is_a_miss(tmp_path):
    specs = spec("y[i, j] = a[i, j] + b[i, j]", "y = Add(a, b)", "a b", shape="[M, N]")
    for first in ("4", "K"):
        model = onnx_model(
            f"g (float[{first}, 3] a, float[1, 3] b) => (float[{first}, 3] y) {{y = Add(a, b)}}"
        )
        assert "shapes do not fit" in reasons(fuse_proto(model, tmp_path, specs)[0])


def test_commutative_operands_are_tried_until_the_shapes_fit(tmp_path):
    specs = spec("y[i, j] = a[i, j] + b[j]", "y = Add(a, b)", "a b", shape="[M, N]")
    specs = specs.replace("b: {shape: [M, N]", "b: {shape: [N]")
    model = onnx_model("g (float[3] p, float[4, 3] q) => (float[4, 3] y) {y = Add(p, q)}")
    assert fuse_proto(model, tmp_path, specs)[1].graph.node[0].input == ["q", "p"]


def test_initializer_that_is_also_an_input_is_not_constant(tmp_path):
    model = gelu(GELU.replace("x) =>", "x, float root) =>"))
    report, fused = fuse_proto(model, tmp_path)
    assert fused == model
    assert "'root' enters it, and is neither a mapped input nor constant" in reasons(report)


def test_computed_constants_are_folded_and_then_removed(tmp_path):
    model = gelu(
        GELU.replace(
            "a = Div(x, root)", "two = Constant<value_float=2.0>() r = Sqrt(two) a = Div(x, r)"
        )
    )
    assert op_types(fuse_proto(model, tmp_path)[1]) == ["Gelu"]


def test_shared_value_that_is_an_output_survives(tmp_path):
    text = "g (float[N] x) => (float[N] y, float[N] s) {m = Mul(x, k) s = Sigmoid(m) y = Mul(s, x)}"
    model = onnx_model(text, k=1.702)
    _, fused = fuse_proto(model, tmp_path, QUICK_GELU)
    assert fused.graph.node[:2] == model.graph.node[:2]
    assert fused.graph.output == model.graph.output
    node = fused.graph.node[2]
    assert (node.output, node.attribute[0].f, node.doc_string) == (
        ["y"],
        np.float32(1.702),
        "Made by a test.",
    )


def test_captures_functions_and_metadata_survive(tmp_path):
    model = onnx_model(
        """g (float[N] x, bool c) => (float[N] z) {
          m = Mul(x, k) s = Sigmoid(m) y = Mul(s, x)
          w = If(c) <then_branch = t () => (float[N] u) {u = Add(y, k)},
                     else_branch = e () => (float[N] v) {v = Neg(m)}>
          z = local.Twice(w)
        }
        <domain: "local", opset_import: ["": 17]> Twice (a) => (b) {b = Add(a, a)}""",
        k=1.702,
    )
    model.opset_import.add(domain="local", version=1)
    model.metadata_props.add(key="author", value="someone")
    model.graph.node[3].metadata_props.add(key="note", value="kept")
    _, fused = fuse_proto(model, tmp_path, QUICK_GELU)
    assert op_types(fused) == ["Mul", "Op", "If", "Twice"]
    assert fused.graph.node[2:] == model.graph.node[3:]
    assert fused.functions[1:] == model.functions[:]
    for part in ("metadata_props", "ir_version"):
        assert getattr(fused, part) == getattr(model, part)
    assert fused.graph.initializer == model.graph.initializer
    onnx.checker.check_model(fused, full_check=True)


PAIR = spec(
    "p[...], q[...] = exp(a[...]), a[...] * b[...]", "p = Exp(a); q = Mul(a, b)", "a b", "p q"
)


def test_two_outputs_are_fused_and_the_nodes_stay_in_order(tmp_path):
    text = """g (float[N] x, float[N] w) => (float[N] r, float[N] t) {
      e = Exp(x)  r = Neg(e)  v = Abs(w)  t = Mul(v, x) }"""
    _, fused = fuse_proto(onnx_model(text), tmp_path, PAIR)
    (node,) = (node for node in fused.graph.node if node.domain)
    assert (node.input, node.output) == (["x", "v"], ["e", "t"])
    onnx.checker.check_model(fused)


def test_match_that_would_make_a_cycle_is_left_alone(tmp_path):
    model = onnx_model("g (float[N] x) => (float[N] t) {e = Exp(x) v = Abs(e) t = Mul(x, v)}")
    report, fused = fuse_proto(model, tmp_path, PAIR)
    assert fused == model
    assert "cycle" in reasons(report)


def test_two_matches_that_would_make_a_cycle_together_give_one(tmp_path):
    text = """g (float[N] x, float[N] w) => (float[N] s, float[N] t) {
      e = Exp(x)  f = Exp(w)  g = Abs(f)  h = Abs(e)  s = Mul(x, g)  t = Mul(w, h) }"""
    report, fused = fuse_proto(onnx_model(text), tmp_path, PAIR)
    assert len(report.fused) == 1
    onnx.checker.check_model(fused)


def test_node_with_another_output_in_use_lives_on(tmp_path):
    model = onnx_model(
        "g (float[3, 8] x) => (float[3, 8] y, float[3, 1] m) {y, m = LayerNormalization(x, k)}",
        k=[2.0] * 8,
    )
    _, fused = fuse_proto(model, tmp_path)
    assert [node.output[-1] for node in fused.graph.node] == ["m", "y"]
    onnx.checker.check_model(fused)


def test_unknown_node_is_fused_only_without_verification(tmp_path):
    model = onnx_model("g (float[N, 1, 1] x) => (float[N] y) {y = Det(x)}")
    specs = spec("y[...] = x[...]", "y = Det(x)")
    assert "cannot evaluate" in reasons(fuse_proto(model, tmp_path, specs)[0])
    assert "Det" in fuse_proto(model, tmp_path, specs, verify=False)[0].fused[0].unverified
    assert not fuse_proto(gelu(root=3.0), tmp_path, verify=False)[0].fused


@pytest.mark.parametrize(
    ("small", "priority", "winner"), [("a", 0, "Big"), ("a", 1, "A"), ("z", 0, "Big")]
)
def test_overlaps_go_by_priority_then_size(tmp_path, small, priority, winner):
    specs = spec("y[...] = exp(-x[...])", "y = Exp(Neg(x))", name="big")
    specs += spec("y[...] = -x[...]", "y = Neg(x)", name=small, fusion=f"priority: {priority}")
    model = onnx_model("g (float[N] x) => (float[N] y) {n = Neg(x) y = Exp(n)}")
    report, _ = fuse_proto(model, tmp_path, specs)
    assert [each.type for each in report.fused] == [winner]
    assert "overlaps" in reasons(report)


def test_equal_overlaps_go_by_name(tmp_path):
    specs = "".join(spec("y[...] = -x[...]", "y = Neg(x)", name=name) for name in ("b", "a", "c"))
    model = onnx_model("g (float[N] x) => (float[N] y) {y = Neg(x)}")
    assert op_types(fuse_proto(model, tmp_path, specs)[1]) == ["A"]


def test_longest_pattern_hits_no_recursion_limit(tmp_path):
    lines = [f"t{k + 1} = Neg(t{k})" for k in range(150)]
    model = onnx_model(f"g (float[N] t0) => (float[N] t150) {{{' '.join(lines)}}}")
    pattern = "; ".join(f"{line[:-1]} | 0) | 1" for line in lines).replace("t0", "x")
    specs = spec("y[...] = x[...]", pattern, fusion="only: [t150]")
    assert op_types(fuse_proto(model, tmp_path, specs)[1]) == ["Op"]


def test_only_limits_the_places(tmp_path):
    specs = spec("y[...] = -x[...]", "y = Neg(x)", fusion="only: [y]")
    model = onnx_model("g (float[N] x) => (float[N] y) {n = Neg(x) y = Neg(n)}")
    assert op_types(fuse_proto(model, tmp_path, specs)[1]) == ["Neg", "Op"]


def test_keyword_binds_an_attribute_after_defaults(tmp_path):
    formula, more = "y[...] = max(x[...], a * x[...])", "attrs: {a: {type: float}}"
    text = """g (float[N] x) => (float[N] y) {
      a = LeakyRelu(x)  b = LeakyRelu<alpha=0.25>(a)  y = LeakyRelu<alpha=2.0>(b) }"""
    report, fused = fuse_proto(
        onnx_model(text), tmp_path, spec(formula, "y = LeakyRelu(x, alpha=a)", more=more)
    )
    assert [each.attrs for each in report.fused] == [{"a": 0.01}, {"a": 0.25}]
    assert [node.name for node in fused.graph.node] == ["op", "op_1", ""]


def test_requirements_steer_the_trial_sizes(tmp_path):
    specs = spec("y[i] = -x[i]", "y = Neg(x)", shape="[N]", more="requires: [N % 16 == 0]")
    for size, count in (("N", 1), ("32", 1), ("24", 0)):
        model = onnx_model(f"g (float[{size}] x) => (float[{size}] y) {{y = Neg(x)}}")
        assert len(fuse_proto(model, tmp_path, specs)[0].fused) == count


def test_half_precision_rms_norm_is_fused_with_its_casts(tmp_path):
    text = """g (float16[B, 8] x) => (float16[B, 8] y) {
      wide = Cast<to=1>(x)  square = Pow(wide, two)  mean = ReduceMean<axes=[-1]>(square)
      padded = Add(mean, epsilon)  root = Sqrt(padded)  inverse = Div(one, root)
      normal = Mul(wide, inverse)  narrow = Cast<to=10>(normal)  y = Mul(gamma, narrow) }"""
    model = onnx_model(text, two=2.0, one=1.0, epsilon=1e-6, gamma=np.ones(8, np.float16))
    (node,) = fuse_proto(model, tmp_path)[1].graph.node
    assert (node.op_type, node.input) == ("RmsNorm", ["x", "gamma"])
