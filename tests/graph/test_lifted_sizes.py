"""A fused model takes the sizes that the original took, or `fuse` says which it does not."""

import json

import numpy as np
import pytest
from graphs import (
    TensorFlowBuilder,
    fuse_proto,
    onnx_model,
    passes_of,
    reasons,
    reference_runner,
    run_onnx,
    saved,
    survey_of,
)
from typer.testing import CliRunner

from npugen.cli.app import app
from npugen.graph.files import load_model
from npugen.graph.fuse import fuse
from npugen.ir import compile_program, evaluate
from npugen.spec import specs_from_text
from npugen.workflows.extract import extract

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.frameworks

FAR = 2**63 - 1
LAYER_NORM = """(float[B, N] x) => (float[B, M] y) {
  mean = ReduceMean<axes=[-1]>(x)  c = Sub(x, mean)  s = Mul(c, c)  v = ReduceMean<axes=[-1]>(s)
  p = Add(v, epsilon)  d = Sqrt(p)  n = Div(c, d)  scaled = Mul(n, gamma)  y = Add(scaled, beta)}"""
RMS_NORM = """(float[B, N] x, float[G] gamma) => (float[B, M] y) {
  s = Mul(x, x)  v = ReduceMean<axes=[-1]>(s)  p = Add(v, epsilon)  d = Sqrt(p)
  n = Div(x, d)  y = Mul(n, gamma)}"""
CONSTANTS = {
    "epsilon": 1e-5,
    "gamma": [2.0, 3.0],
    "beta": [0.5, -1.0],
    "far": [FAR],
    "back": [-FAR],
}
CONSTANTS |= {f"{'m' if n < 0 else 'n'}{abs(n)}": [n] for n in (-48, -9, -2, -1, 0, 1, 2, 7, 64)}

# Each model, and the shapes of its inputs in some calls.
CASES = {
    "mask": (
        "(float[B, Q, K] s, float[Bm, Qm, K] m) => (float[B, Q, K] y)"
        "{a = Add(s, m) y = Softmax(a)}",
        [[(2, 5, 7), (2, 1, 7)], [(1, 5, 1), (3, 1, 4)], [(2, 5, 0), (1, 1, 1)]],
    ),
    "bias of batch 1": (
        "(float[B, 8] s, float[B, 8] bias) => (float[B, 8] y) {a = Add(s, bias) y = Tanh(a)}",
        [[(3, 8), (1, 8)], [(1, 8), (3, 8)], [(0, 8), (1, 8)]],
    ),
    "layer norm": (LAYER_NORM, [[(1, 1)], [(3, 2)], [(0, 1)]]),
    "sum before a broadcast": (
        "(float[N] x, float[M] w) => (float[K] y) {s = ReduceSum(x) a = Add(x, s) y = Mul(a, w)}",
        [[(1,), (5,)], [(5,), (1,)], [(1,), (0,)], [(4,), (4,)]],
    ),
    "outputs of two shapes": (
        "(float[N] x, float[M] w) => (float[N] a, float[K] y) {a = Exp(x) y = Mul(a, w)}",
        [[(1,), (5,)], [(5,), (1,)]],
    ),
    "last 48 of the first 64": (
        "(float[B, T] x) => (float[B, U] y)"
        "{a = Slice(x, n0, n64, n1) b = Slice(a, m48, far, n1) y = Neg(b)}",
        [[(2, n)] for n in (100, 64, 50, 48, 3, 0)],
    ),
    "both ends cut": (
        "(float[B, T] x) => (float[B, U] y) {a = Slice(x, n2, m1, n1) y = Neg(a)}",
        [[(1, n)] for n in (0, 1, 2, 3, 4, 9)],
    ),
    "every other one, backwards": (
        "(float[T] x) => (float[U] y) {a = Slice(x, m2, back, n0, m2) y = Neg(a)}",
        [[(n,)] for n in range(6)],
    ),
    "backwards from before the start": (
        "(float[4] x) => (float[U] y) {a = Slice(x, m9, back, n0, m1) y = Neg(a)}",
        [[(4,)]],
    ),
    "maximum": (
        "(float[N, 4] x) => (float[1, 4] y) {a = Abs(x) y = ReduceMax<axes=[0]>(a)}",
        [[(0, 4)], [(3, 4)]],
    ),
    "mean": (
        "(float[N, 4] x) => (float[1, 4] y) {a = Abs(x) y = ReduceMean<axes=[0]>(a)}",
        [[(0, 4)], [(3, 4)]],
    ),
    "softmax": ("(float[B, N] x) => (float[B, N] y) {y = Softmax(x)}", [[(2, 0)], [(0, 3)]]),
    "halves": (
        "(float[B, N] x) => (float[B, M] y) {a, b = Split<axis=1>(x) y = Mul(a, b)}",
        [[(2, 6)], [(2, 0)], [(1, 2)]],
    ),
    "one column": (
        "(float[B, N] x) => (float[B, 1] y) {a = Gather<axis=1>(x, n7) y = Neg(a)}",
        [[(2, 8)], [(0, 30)]],
    ),
    "empty cache of another batch": (
        "(float[B, P] past, float[C, T] x) => (float[D, U] y)"
        "{a = Neg(x) y = Concat<axis=1>(past, a)}",
        [[(1, 0), (3, 2)], [(3, 4), (3, 2)]],
    ),
}


def model_of(text):
    words = set(text.partition("{")[2].replace(",", " ").replace(")", " ").split())
    given = {name: value for name, value in CONSTANTS.items() if f"] {name}" not in text}
    return onnx_model(f"g {text}", **{name: given[name] for name in given.keys() & words})


def extracted(path):
    done = extract(path, "/", path.parent / "ops")
    return f"{done.operator.read_text()}---\n{done.fusion.read_text()}"


def assert_runs_as_before(path, specs, calls):
    graph, passes, model = load_model(path), passes_of(specs, "onnx"), onnx.load(path)
    report = fuse(graph, passes)
    assert len(report.fused) == 1
    run, random = reference_runner(graph, report, passes), np.random.default_rng(0)
    for shapes in calls:
        pairs = zip(model.graph.input, shapes, strict=True)
        feed = {each.name: random.standard_normal(shape, np.float32) for each, shape in pairs}
        for found, expected in zip(run(feed), run_onnx(model, feed), strict=True):
            np.testing.assert_allclose(found, expected, 1e-5, 1e-6, strict=True)
    return report.fused[0]


@pytest.mark.parametrize("name", CASES)
def test_extracted_operator_takes_what_the_nodes_took(tmp_path, name):
    text, calls = CASES[name]
    path = saved(model_of(text), tmp_path)
    assert assert_runs_as_before(path, extracted(path), calls).constraints == ()


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (LAYER_NORM, [[(1, 1)], [(3, 2)], [(0, 2)]]),
        (RMS_NORM, [[(2, 1), (5,)], [(2, 5), (1,)], [(2, 0), (1,)], [(2, 1), (0,)]]),
    ],
    ids=["layer norm", "rms norm"],
)
def test_bundled_fusion_takes_what_the_nodes_took(tmp_path, text, calls):
    assert assert_runs_as_before(saved(model_of(text), tmp_path), None, calls).constraints == ()


def test_bundled_box_decoder_takes_one_anchor_for_all_boxes(tmp_path):
    pytest.importorskip("tensorboard")
    g = TensorFlowBuilder()
    g.node("out", "Neg", g.decoder("Decode", g.source("b", [-1, 4]), g.source("a", [-1, 4])))
    (fused,) = fuse_proto(g.graph, tmp_path)[0].fused
    (decoder,) = (
        each for each in passes_of(None, "tensorflow") if each.fusion.name == fused.fusion
    )
    anchor = np.array([[0.0, 0.0, 1.0, 2.0]])
    program = decoder.reference(decoder.operator.columns[0])
    found = evaluate(program, {"boxes": np.zeros((3, 4)), "anchors": anchor}, fused.attrs)
    assert (found["y"].tolist(), fused.constraints) == (anchor.tolist() * 3, ())


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_of_an_unknown_size_is_pythons_in_tensorflow(step):
    from npugen.graph.nodes import sizes
    from npugen.graph.nodes.indexing import strided_slice
    from npugen.graph.nodes.symbolic import Input

    for start, stop, length in np.ndindex(13, 13, 7):
        start, stop, size = start - 6, stop - 6, sizes.variable()
        view = strided_slice(Input([size], None), [start], [stop], [step], [0] * 5)
        sizes.equate(size, length)
        read = [view.locate((k,))[0] if view.operands else k for k in range(view.shape[0])]
        assert [*map(sizes.resolve, read)] == [*range(length)[start:stop:step]]


def test_inputs_are_flagged_only_where_they_can_broadcast(tmp_path):
    text = """(float[B, T, 8] x, float[C, 1, 8] b, float[8] w) => (float[B, T, 8] y)
      {a = Add(x, b) y = Mul(a, w)}"""
    specs = specs_from_text(extracted(saved(model_of(text), tmp_path)))
    (operator,) = specs.operators.values()
    inputs = [(spec.shape_text, spec.broadcast) for spec in operator.inputs.values()]
    assert inputs == [("[N, M, K]", True), ("[N, 1, K]", True), ("[K]", False)]
    assert operator.compute.value == "y[i, j, m] = (x[i, j, m] + b[i, 0, m]) * w[m]\n"
    assert not compile_program(operator, operator.columns[0]).requires


def test_rank_that_a_squeeze_gave_in_one_run_is_not_assumed():
    text = """(float[B, T] x) => (float[] y, float[B, T] z) {s = Squeeze(x) a = Exp(s) y = Mul(a, s)
      to = Shape(x) r = Reshape(x, to) b = Sin(r) z = Mul(b, r)}"""
    model = model_of(text)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    from npugen.workflows.optimize.regions import light_regions

    survey = survey_of(model, {"x": np.ones((1, 99), np.float32)})
    assert [list(region.outputs) for region in light_regions(survey)] == [["z"]]


def users(inputs, output, formula, pattern, more=""):
    listed = ", ".join(
        f"{name}: {{shape: {shape}, dtype: float32}}" for name, shape in inputs.items()
    )
    return f"""op: mine
inputs: {{{listed}}}
outputs: {{y: {{shape: {output}, dtype: float32}}}}
compute: {formula}
{more}
---
fusion: mine
framework: onnx
graph: y = {pattern}
result: {{type: Mine}}
"""


MASKED = users({"a": "[M, N]", "b": "[M, N]"}, "[M, N]", "y[i, j] = a[i, j] + b[i, j]", "Add(a, b)")


@pytest.mark.parametrize(
    ("text", "specs", "constraints"),
    [
        (
            "(float[Q, K] scores, float[Qm, K] mask) => (float[Q, K] y) {y = Add(scores, mask)}",
            MASKED,
            ["Qm (axis 0 of 'mask') == Q (axis 0 of 'scores')"],
        ),
        (
            "(float[3, ?] p, float[3, 8] q) => (float[3, 8] y) {y = Add(p, q)}",
            MASKED,
            ["axis 1 of 'p' == 8"],
        ),
        (
            "(float[T] v) => (float y) {y = ReduceMax<keepdims=0>(v)}",
            users({"x": "[N]"}, "[]", "y = max(x[k] for k in N)", "ReduceMax(x)"),
            ["T (axis 0 of 'v') > 0"],
        ),
        (
            "(float[T] v) => (float[U] y) {y = Slice(v, n0, n2)}",
            users({"x": "[N]"}, "[2]", "y[i] = x[i]", "Slice(x, _, _)", "requires: [N >= 2]"),
            ["T (axis 0 of 'v') >= 2"],
        ),
        (
            "(float[T] v) => (float[U] y) {y = Slice(v, n1, far)}",
            users({"x": "[N + 1]"}, "[N]", "y[i] = x[i + 1]", "Slice(x, _, _)"),
            ["T (axis 0 of 'v') >= 1"],
        ),
        (
            "(float[T] v) => (float[U] y) {y = Slice(v, n1, far)}",
            users({"x": "[N]"}, "[N - 1]", "y[i] = x[i + 1]", "Slice(x, _, _)"),
            ["T (axis 0 of 'v') - 1 >= 0"],
        ),
        (
            "(float[] v) => (float[] y) {y = Neg(v)}",
            users({"x": "[N]"}, "[N]", "y[i] = -x[i]", "Neg(x)"),
            ["'v' has rank 1"],
        ),
    ],
    ids=["equal axes", "fixed size", "not empty", "requires", "offset", "output", "rank"],
)
def test_new_constraints_of_a_users_operator_are_listed(tmp_path, text, specs, constraints):
    (fused,) = fuse_proto(model_of(text), tmp_path, specs)[0].fused
    assert list(fused.constraints) == constraints


def test_operator_that_computes_something_else_when_broadcast_is_left_alone(tmp_path):
    formula = "y[i] = sum(a[k] for k in N) * b[i] * a[i]"
    shapes = {"a": "[N], broadcast: true", "b": "[N], broadcast: true"}
    specs = users(shapes, "[N]", formula, "Mul(Mul(ReduceSum(a), b), a)")
    text = "(float[N] p, float[M] q) => (float[K] y) {s = ReduceSum(p) t = Mul(s, q) y = Mul(t, p)}"
    report, _ = fuse_proto(model_of(text), tmp_path, specs)
    assert not report.fused
    assert "differs at sizes that the graph allows (a [1], b [5])" in reasons(report)


def test_fuse_prints_the_constraints(tmp_path, monkeypatch):
    from npugen.graph import passes

    monkeypatch.setattr(passes, "load_passes", lambda *_: passes_of(MASKED, "onnx"))
    text = "(float[Q, 4] scores, float[Qm, 4] mask) => (float[Q, 4] y) {y = Add(scores, mask)}"
    line = ["fuse", str(saved(model_of(text), tmp_path)), "-o", str(tmp_path / "out.onnx")]
    constraint = "Qm (axis 0 of 'mask') == Q (axis 0 of 'scores')"
    assert f"it now requires {constraint}\n" in CliRunner().invoke(app, line).stdout
    (fused,) = json.loads(CliRunner().invoke(app, [*line, "--json"]).stdout)["fused"]
    assert fused["constraints"] == [constraint]
