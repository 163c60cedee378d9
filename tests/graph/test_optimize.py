"""`npugen optimize`. The clock is replaced, so that no test depends on a timing."""

import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from graphs import onnx_model, op_types, run_onnx
from stopwatch import simulate_timings
from typer.testing import CliRunner

import npugen
from npugen.cli.app import app
from npugen.runtime.cpu import usable_targets

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.frameworks

HOSTILE = "<script>alert(1)"


def snakes():
    """Two repeats of one chain, with different widths and constants, between convolutions."""
    random, nodes, constants, x = np.random.default_rng(0), "", {}, "x"
    for k, (inner, outer, gain) in enumerate([(4, 8, 0.5), (8, 6, 0.25)]):
        nodes += f"""c{k} = Conv({x}, w{k})
          m{k} = ReduceMean<axes=[2]>(c{k})  d{k} = Sub(c{k}, m{k})
          p{k} = Mul(d{k}, alpha{k})  s{k} = Sin(p{k})  g{k} = Mul(s{k}, gain{k})
          ["/{HOSTILE}/snake.{k}/Add"] y{k} = Add(d{k}, g{k}) """
        shapes = {f"w{k}": (outer, inner, 1), f"alpha{k}": (1, outer, 1)}
        constants |= {name: random.standard_normal(s, np.float32) for name, s in shapes.items()}
        constants[f"gain{k}"], x = gain, f"y{k}"
    return onnx_model(f"g (float[B, 4, T] x) => (float[B, 6, T] y1) {{{nodes}}}", **constants)


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(line, **timings):
        simulate_timings(monkeypatch, **timings)
        return CliRunner().invoke(app, line.split(), catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    onnx.save(snakes(), "model.onnx")
    return run


OPTIMIZE = "optimize model.onnx -o out --shape x=1,4,5000"


def assert_computes_the_same(path, build):
    for shape in ((1, 4, 33), (3, 4, 1), (2, 4, 700)):
        feed = {"x": np.random.default_rng(1).standard_normal(shape, np.float32)}
        (found,), (expected,) = run_onnx(path, feed, npugen.load(build)), run_onnx(snakes(), feed)
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4)


def test_repeats_fold_into_one_spec_that_the_user_may_edit(run, tmp_path):
    out = tmp_path / "out"
    (row,) = json.loads(run(f"{OPTIMIZE} --json").stdout)["regions"]
    assert (row["places"], row["verdict"]) == (["y0", "y1"], "kept")
    assert 0 <= row["error"] < 1e-5
    fused = onnx.load(out / "model.onnx")
    assert op_types(fused) == ["Conv", "SnakeMeanSin"] * 2
    assert [node.attribute[0].f for node in fused.graph.node[1::2]] == [0.5, 0.25]
    assert_computes_the_same(out / "model.onnx", out / "generated")

    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attrs: tags.append(tag)
    parser.feed(page := (out / "report.html").read_text())
    assert "script" not in tags
    assert "&lt;script&gt;" in page
    assert "sin(" in page

    # The same steps by hand give the same model.
    shutil.copytree(out / "generated", "again")
    assert run("build out/ops -o again --for onnxruntime").exit_code == 0
    assert run("fuse model.onnx -o again.onnx --build again --expect 2").exit_code == 0
    assert (tmp_path / "again.onnx").read_bytes() == (out / "model.onnx").read_bytes()

    spec = out / "ops" / "snake_mean_sin.yaml"
    spec.write_text(edited := spec.read_text().replace("scale", "strength"))
    fusion = spec.with_name("snake_mean_sin.fusion.yaml")
    fusion.write_text(fusion.read_text().replace("scale", "strength"))
    run("build out/ops -o again --for onnxruntime")
    run("fuse model.onnx -o again.onnx --build again")
    assert onnx.load("again.onnx").graph.node[1].attribute[0].name == "strength"
    assert_computes_the_same("again.onnx", "again")

    assert "kept (your spec)" in run(OPTIMIZE).stdout
    assert (tmp_path / "again.onnx").read_bytes() == (out / "model.onnx").read_bytes()
    assert "Nothing wins" in run(OPTIMIZE, regions=0.5).stdout
    assert sorted(spec.parent.iterdir()) == [fusion, spec]
    assert spec.read_text() == edited


@pytest.mark.parametrize(
    ("clock", "verdict"),
    [
        ({"regions": 1.0}, "not faster"),
        ({"model": 0.9}, "it was 0.90x as fast"),
    ],
)
def test_model_is_left_as_it_was_where_nothing_wins(run, tmp_path, clock, verdict):
    printed = run("optimize model.onnx -o out --shape B=2 --shape T=3000", **clock).stdout
    assert verdict in printed
    assert "Nothing wins, so the model is left as it was" in printed
    assert (tmp_path / "out/model.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()
    assert_computes_the_same("out/model.onnx", "out/generated")

    # The spec that lost is there, and fuses only when asked to.
    assert "Specs that lost are in ops, disabled: snake_mean_sin." in printed
    assert verdict in (tmp_path / "out/ops/snake_mean_sin.fusion.yaml").read_text()
    assert run("build out/ops -o out/generated --for onnxruntime").exit_code == 0
    fuse = "fuse model.onnx -o out/model.onnx --build out/generated"
    assert run(f"{fuse} --expect 0").exit_code == 0
    assert run(f"{fuse} --expect 2 --enable snake_mean_sin").exit_code == 0
    assert_computes_the_same("out/model.onnx", "out/generated")


def test_model_that_loses_is_tried_with_fewer_regions(run, tmp_path):
    text = """g (float[N] x, float[N] w) => (float[N] y, float[N] z) {
      a = Sin(x)  y = Mul(a, x)  b = Cos(w)  z = Add(b, w) }"""
    onnx.save(onnx_model(text), "model.onnx")
    assert run("extract model.onnx --scope / --part 1 -o out/ops").exit_code == 0
    extracted = sorted((tmp_path / "out/ops").iterdir())
    printed = run("optimize model.onnx -o out --shape N=200000 --json", model=[1.5, 0.9]).stdout
    kept = [row["name"] for row in json.loads(printed)["regions"] if row["kept"]]
    assert (
        len(kept) == sum(bool(node.domain) for node in onnx.load("out/model.onnx").graph.node) == 1
    )
    assert all(path.exists() for path in extracted)


def test_region_that_is_wrong_on_real_tensors_is_not_kept(run, tmp_path):
    """The spike at 10,000 is too narrow for seeded inputs to hit."""
    (tmp_path / "out/ops").mkdir(parents=True)
    (tmp_path / "out/ops/mine.yaml").write_text(
        "op: mine\ninputs: {x: {shape: [...], dtype: float32}}\n"
        "outputs: {y: {shape: [...], dtype: x}}\n"
        "compute: y[...] = abs(x[...]) + 1e4 * exp(-(x[...] - 1e4) ** 2)\n---\n"
        "fusion: mine\nframework: onnx\ngraph: y = Abs(x)\nonly: [y]\nresult: {type: Mine}\n"
    )
    onnx.save(onnx_model("g (float[N] x) => (float[N] y) {y = Abs(x)}"), "model.onnx")
    np.savez("feed.npz", x=np.linspace(0, 2e4, 999, dtype=np.float32))
    assert "off by 5.0e-01" in run("optimize model.onnx -o out --inputs feed.npz").stdout
    assert op_types(onnx.load("out/model.onnx")) == ["Abs"]


def test_what_the_host_fuses_itself_is_left_to_it(run):
    text = """g (float[1, 8, 64, 64] x) => (float[1, 8, 64, 64] y) {
      c = Conv(x, w)  r = Relu(c)  y = Conv(r, w) }"""
    model = onnx_model(text, w=np.ones((8, 8, 1, 1), np.float32))
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0)
    outcome = json.loads(run("optimize model.onnx -o out --json").stdout)
    assert outcome["regions"] == []
    assert op_types(onnx.load("out/model.onnx")) == ["Conv", "Relu", "Conv"]


@pytest.mark.parametrize(
    ("arguments", "feed", "message"),
    [
        ("", None, "'x' is float32[?, 4, ?]; give --shape x=SIZES"),
        ("--shape x=1,5,9", None, "given the shape [1, 5, 9]"),
        ("--shape z=1", None, "no input or axis 'z'"),
        ("--shape x=big", None, "--shape takes NAME=SIZES"),
        ("--inputs model.onnx", None, "not an .npz file"),
        ("--inputs nothing.npz", None, "nothing.npz: No such file"),
        ("--inputs feed.npz", {}, "no array for the input 'x'"),
        ("--inputs feed.npz", {"X": np.ones(1)}, "did you mean `x`"),
        ("--inputs feed.npz", {"x": np.ones((1, 4, 2))}, "'x' is float64"),
        ("--shape x=1,4,9 -o .", None, "never modified"),
    ],
)
def test_bad_request_gets_a_clear_error(run, tmp_path, arguments, feed, message):
    np.savez("feed.npz", **feed or {})
    result = run(f"optimize model.onnx -o out {arguments}")
    assert (result.exit_code, (tmp_path / "out").exists()) == (1, False)
    assert message in result.stderr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "dynamo"), [("decoder", True), ("postprocess", False)])
def test_exported_model_agrees_at_other_sizes(run, tmp_path, name, dynamo):
    pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    from architectures import export, feed

    export(name, tmp_path / "exported.onnx", dynamo=dynamo)
    np.savez("feed.npz", **feed(name, 64))
    outcome = json.loads(run("optimize exported.onnx -o out --inputs feed.npz --json").stdout)
    assert {row["verdict"] for row in outcome["regions"]} == {"kept"}
    for size in (1, 37):
        inputs = feed(name, size)
        found = run_onnx("out/model.onnx", inputs, npugen.load("out/generated"))
        for ours, theirs in zip(found, run_onnx("exported.onnx", inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4)


def test_the_profile_comes_first_and_says_why_nothing_wins(run, tmp_path):
    onnx.save(onnx_model("g (float[9, 5, 5] x) => (float[9] y) {y = Det(x)}"), "model.onnx")
    printed = run("optimize model.onnx -o out").stdout
    assert (
        printed.index("Kind of node") < printed.index("formulas for 0%") < printed.index("Nothing")
    )
    assert "100% of its time is in nodes with no formula, above all Det." in printed
    assert "<td>Det</td>" in (tmp_path / "out/report.html").read_text()


BRANCHED = """g (float[N] x, bool c) => (float[N] y) { y = If(c) <
  then_branch = a () => (float[N] p) {s = Sin(x) p = Mul(s, x)},
  else_branch = b () => (float[N] q) {q = Loop(three, yes, x) <
    body = turn (int64 i, bool go, v) => (bool on, r) {
      on = Identity(go) t = Cos(v) r = Add(t, x)}>}> }"""


@pytest.mark.parametrize(("speeds", "fused"), [([1.0, 1.5], 2), ([0.9, 1.5] * 2, 0)])
def test_each_feed_reaches_its_own_bodies_and_none_may_lose(run, speeds, fused):
    onnx.save(model := onnx_model(BRANCHED, three=3, yes=True), "model.onnx")
    feeds = [{"x": np.ones(999, np.float32), "c": np.array(way)} for way in (True, False)]
    for number, feed in enumerate(feeds):
        np.savez(f"{number}.npz", **feed)
    line = "optimize model.onnx -o out --inputs 0.npz --inputs 1.npz --json"
    outcome = json.loads(run(line, model=list(speeds)).stdout)
    assert (outcome["fused"], len(outcome["regions"])) == (fused, 2)
    for feed in feeds:
        found = run_onnx("out/model.onnx", feed, npugen.load("out/generated"))
        np.testing.assert_allclose(found, run_onnx(model, feed), 1e-5)


def test_contractions_with_their_weights_in_16_bits(run, tmp_path):
    text = """g (float[B, T, 64] x) => (float[B, T, 64] y) {
      p = MatMul(x, w)  q = Relu(p)  k = Transpose<perm = [0, 2, 1]>(x)
      s = MatMul(q, k)  a = Softmax(s)  y = MatMul(a, x) }"""
    weights = np.random.default_rng(0).normal(size=(64, 64)).astype("f2").astype("f4") / 64
    model = onnx_model(text, w=weights.astype("f2").astype("f4"))
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0)
    assert run("optimize model.onnx -o out --shape x=1,40,64", contractions=True).exit_code == 0
    fused = onnx.load("out/model.onnx")
    assert op_types(fused) == ["LinearRelu", "FusedAttention"]
    assert [each.data_type for each in fused.graph.initializer] == [onnx.TensorProto.FLOAT16]
    assert (tmp_path / "out/model.onnx").stat().st_size < 2 * weights.size
    for shape in ((1, 1, 64), (2, 77, 64)):
        feed = {"x": np.random.default_rng(1).standard_normal(shape, np.float32)}
        for library in (None, npugen.load("out/generated")):
            found = run_onnx("out/model.onnx", feed, library)
            np.testing.assert_allclose(found, run_onnx("model.onnx", feed), 1e-4, 1e-5)


def test_it_builds_for_every_target_and_reuses_its_builds(run, monkeypatch, own_cache):
    from npugen.build.compiler import Compiler
    from npugen.runtime.targets import own_targets

    line = " ".join([OPTIMIZE, *(f"--target {name}" for name in own_targets())])
    run(line)
    monkeypatch.setattr(Compiler, "link", None)
    run(line.replace("-o out", "-o again"))
    for target in usable_targets():
        monkeypatch.setenv("NPUGEN_TARGET", target)
        assert_computes_the_same("again/model.onnx", "again/generated")
