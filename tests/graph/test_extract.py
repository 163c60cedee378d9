"""`npugen extract`: specs that read well, and fuse the scope that they came from."""

import json

import numpy as np
import pytest
from graphs import TensorFlowBuilder, fuse_file, onnx_model, public_file, saved
from typer.testing import CliRunner

from npugen.cli.app import app
from npugen.graph.errors import ModelError
from npugen.resources import OPS
from npugen.spec import load_specs, specs_from_text
from npugen.workflows.extract import extract
from npugen.workflows.validate import validate

onnx = pytest.importorskip("onnx")
pytest.importorskip("tensorboard")


def extract_and_fuse(path, scope, folder, **options):
    done = extract(path, scope, folder / "ops", **options)
    assert not validate([folder / "ops"]).diagnostics
    text = f"{done.operator.read_text()}---\n{done.fusion.read_text()}"
    report, _ = fuse_file(path, folder / "fused", text)
    return specs_from_text(text).operators[done.name], report, text


def decoder_twin(folder):
    g = TensorFlowBuilder()
    boxes, anchors = g.source("boxes", [-1, 4]), g.source("anchors", [-1, 4])
    g.node("out", "Neg", g.decoder("Postprocessor/Decode", boxes, anchors))
    return saved(g.graph, folder)


@pytest.mark.parametrize("is_real", [True, False])
@pytest.mark.slow
def test_box_decoder_is_about_as_short_as_the_written_one(tmp_path, build_text, is_real):
    path = public_file("graphs/ssd_mobilenet_v1.meta") if is_real else decoder_twin(tmp_path)
    operator, report, text = extract_and_fuse(path, "Postprocessor/Decode", tmp_path)
    written = load_specs([OPS / "decode_bbox_v2.yaml"]).operators["decode_bbox_v2"]
    assert len(operator.compute.value) <= 1.1 * len(written.compute.value)
    assert [spec.shape_text for spec in operator.tensors.values()] == ["[N, 4]"] * 3
    assert [each.name for each in report.fused] == ["Postprocessor/Decode"]
    anchors, boxes = np.random.default_rng(0).random((2, 37, 4), np.float32)
    size = anchors[:, 2:] - anchors[:, :2]
    centre = boxes[:, :2] / 10 * size + anchors[:, :2] + size / 2
    reach = np.exp(boxes[:, 2:] / 5) * size / 2
    found = build_text(text).decode(anchors, boxes)
    np.testing.assert_allclose(found, np.hstack([centre - reach, centre + reach]), atol=1e-6)


def test_numbers_that_differ_between_repeats_are_attributes(tmp_path):
    g = TensorFlowBuilder()
    x = g.source("x", None)
    for scope, epsilon in (("Norm", 1e-3), ("Norm_1", 1e-5)):
        x = g.batchnorm(f"{scope}/batchnorm", x, *g.moments(f"{scope}/moments", x), epsilon)
    operator, report, _ = extract_and_fuse(saved(g.graph, tmp_path), "Norm_1", tmp_path)
    shapes = {name: spec.shape_text for name, spec in operator.inputs.items()}
    assert shapes == {"x": "[..., N]", "gamma": "[M]", "beta": "[M]"}
    assert operator.compute.value == (
        "mean[...] = sum(x[..., k] for k in N) / N\n"
        "rsqrt[...] = rsqrt(sum((x[..., k] - mean[...]) ** 2 for k in N) / N + offset)\n"
        "mul[..., i] = rsqrt[...] * gamma[i]\n"
        "y[..., i] = (\n    (x[..., i] if N > 1 else x[..., 0]) * mul[..., i]"
        " + (beta[i] - mean[...] * mul[..., i]))\n"
    )
    assert [each.attrs for each in report.fused] == [{"offset": 1e-3}, {"offset": 1e-5}]


@pytest.mark.parametrize(
    ("text", "constants", "formula"),
    [
        (
            "(float[B, T] x) => (float[B, U] y)"
            "{a = Slice(x, one, far, one) b = Slice(x, zero, last, one) y = Sub(a, b)}",
            {"zero": [0], "one": [1], "last": [-1], "far": [2**63 - 1]},
            "y[i, j] = x[i, j + 1] - x[i, j]\n",
        ),
        (
            "(float[B, 16] x) => (float[B, 16] y)"
            "{a, b = Split<axis=1>(x) c = Neg(b) y = Concat<axis=1>(c, a)}",
            {},
            "y[i, j] = -x[i, j + 8] if j < 8 else x[i, j - 8]\n",
        ),
        (
            "(float[B, 9] x) => (int64[B] y) {a = Abs(x) y = ArgMax<axis=1, keepdims=0>(a)}",
            {},
            "argmax[i], _ = argmax((k, abs(x[i, k])) for k in M)\ny[i] = argmax[i]\n",
        ),
        (
            "(float[9, 5] table, int64[B] ids) => (float[B, 5] y)"
            "{a = Gather(table, ids) y = Exp(a)}",
            {},
            "y[i, j] = exp(x[ids[i] + N if ids[i] < 0 else ids[i], j])\n",
        ),
        (
            "(float[B, T] x) => (float[B] y) {s = Shape<start=1>(x) n = Cast<to=1>(s) "
            "t = ReduceSum<keepdims=0>(x, one) y = Div(t, n)}",
            {"one": [1]},
            "y[i] = sum(x[i, k] for k in M) / float32(M)\n",
        ),
    ],
    ids=["dynamic slices", "split and concat", "argmax", "gather", "size as a number"],
)
def test_whole_graph_lifts_to_the_plain_formula(tmp_path, text, constants, formula):
    path = saved(onnx_model(f"g {text}", **constants), tmp_path)
    operator, report, _ = extract_and_fuse(path, "/", tmp_path)
    assert (operator.compute.value, len(report.fused)) == (formula, 1)


def test_node_that_cannot_be_lifted_is_named_with_the_parts_around_it(tmp_path):
    text = """g (float[N] x) => (float[M] y) {["/a/Neg"] n = Neg(x) ["/a/Exp"] e = Exp(n)
      ["/a/Unique"] s = Unique(e) ["/a/Abs"] y = Abs(s)}"""
    path = saved(onnx_model(text), tmp_path)
    with pytest.raises(ModelError) as caught:
        extract(path, "a", tmp_path / "ops")
    assert str(caught.value).splitlines() == [
        "Unique '/a/Unique' cannot be lifted, as npugen has no formula for Unique",
        "These parts around it can be lifted:",
        "  --part 1: Neg, Exp, up to Exp '/a/Exp'",
        "  --part 2: Abs, up to Abs '/a/Abs'",
    ]
    assert not (tmp_path / "ops").exists()
    operator, report, _ = extract_and_fuse(path, "a", tmp_path, part=1)
    assert (operator.compute.value, len(report.fused)) == ("y[i] = exp(-x[i])\n", 1)


def test_names_in_the_model_stay_text(tmp_path):
    model = onnx_model("g (float[N] a, float[N] b) => (float[N] y) {s = Add(a, b) y = Mul(s, s)}")
    scope = "1e5: {x}\n# 'é\""
    model.graph.input[0].name = model.graph.node[0].input[0] = "lambda"
    model.graph.input[1].name = model.graph.node[0].input[1] = "größe/0"
    model.graph.node[0].name, model.graph.node[1].name = f"{scope}/1e5", f"{scope}/true"
    _, report, _ = extract_and_fuse(saved(model, tmp_path), scope, tmp_path)
    assert [each.name for each in report.fused] == [scope]


def test_changed_spec_is_never_overwritten(tmp_path):
    line = ["extract", str(decoder_twin(tmp_path)), "--scope", "Postprocessor/Decode"]
    line += ["-o", str(tmp_path / "ops")]
    assert "exp(boxes[i, 2] / 5)" in CliRunner().invoke(app, line).stdout
    assert json.loads(CliRunner().invoke(app, [*line, "--json"]).stdout)["name"] == "decode"
    spec = tmp_path / "ops" / "decode.yaml"
    spec.write_text(edited := spec.read_text() + "# Mine.\n")
    result = CliRunner().invoke(app, line)
    assert (result.exit_code, spec.read_text()) == (1, edited)
    assert "has been changed" in result.stderr
