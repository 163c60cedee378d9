"""`npugen scopes` and `npugen fuse`, on a real build."""

import json
import shutil

import pytest
from graphs import onnx_model, op_types
from typer.testing import CliRunner

from npugen.build import build
from npugen.cli.app import app
from npugen.spec import specs_from_text

onnx = pytest.importorskip("onnx")

SPECS = """
op: decay
inputs: {x: {shape: [...], dtype: float32}}
outputs: {y: {shape: [...], dtype: x}}
compute: y[...] = exp(-x[...])
---
fusion: by_scope
framework: onnx
scopes: {decay: {ops: {Neg: 1, Exp: 1}}}
match: decay
result: {type: Decay, inputs: {Neg: [0]}, outputs: {Exp: [0]}}
---
fusion: by_dataflow
framework: onnx
enabled: false
graph: y = Exp(Neg(x))
result: {type: Decay}
"""


@pytest.fixture(scope="module")
def moved_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    build(specs_from_text(SPECS), folder / "first")
    return shutil.move(folder / "first", folder / "moved")


@pytest.fixture
def npugen(tmp_path, monkeypatch, moved_build):
    text = """g (float[N] x) => (float[N] y) {
      ["/net/block.0/Neg"] a = Neg(x)  ["/net/block.0/Exp"] b = Exp(a)
      ["/net/block.1/Neg"] c = Neg(b)  ["/net/block.1/Exp"] d = Exp(c)
      ["/net/odd/Neg"] e = Neg(d)      ["/net/odd/Abs"] f = Abs(e)
      ["Neg"] g = Neg(f)               ["Exp"] y = Exp(g) }"""
    onnx.save(onnx_model(text), tmp_path / "model.onnx")
    shutil.copytree(moved_build, tmp_path / "generated")
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_fuse_replaces_its_own_output_but_not_the_users(npugen, tmp_path):
    assert [npugen("fuse model.onnx -o out.onnx").exit_code for _ in range(2)] == [0, 0]
    onnx.save(mine := onnx_model("g (float[N] x) => (float[N] y) {y = Abs(x)}"), "out.onnx")
    assert "out.onnx is not npugen's" in npugen("fuse model.onnx -o out.onnx").stderr
    assert onnx.load("out.onnx") == mine


def test_scopes_folds_repeats(npugen):
    assert npugen("scopes model.onnx").output.splitlines() == [
        "model.onnx  8 nodes  {Neg: 4, Exp: 3, Abs: 1}",
        "  net  6 nodes  {Neg: 3, Exp: 2, Abs: 1}",
        "    block.0 x2  2 nodes  {Neg: 1, Exp: 1}",
        "    odd  2 nodes  {Neg: 1, Abs: 1}",
    ]
    rows = json.loads(npugen("scopes model.onnx --scope net --depth 1 --json").output)["scopes"]
    assert rows[1]["repeats"] == ["/net/block.0", "/net/block.1"]
    assert "did you mean /net/odd" in npugen("scopes model.onnx --scope odd").output


@pytest.mark.parametrize(
    ("options", "fusions"),
    [
        ("", ["by_scope"] * 2),
        ("--disable by_scope", []),
        ("--enable by_dataflow", ["by_dataflow"] * 3),
    ],
)
def test_fuse_runs_the_chosen_passes(npugen, options, fusions):
    result = npugen(f"fuse model.onnx -o out.onnx --json --expect {len(fusions)} {options}")
    assert result.exit_code == 0
    assert [each["fusion"] for each in json.loads(result.stdout)["fused"]] == fusions
    assert op_types(onnx.load("out.onnx")).count("Decay") == len(fusions)


def test_fuse_reports_and_explains(npugen):
    lines = npugen("fuse model.onnx -o out.onnx --explain --keep a").output.splitlines()
    assert lines[0] == "fused       /net/block.0: Decay() in place of 1 node"
    assert lines[2] == "near miss   /net/odd (by_scope): ops: it has 0 Exp, not 1"
    assert lines[3] == "Fused 2 nodes (2 Decay), and wrote out.onnx"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.onnx --expect 3", "expected 3 fused nodes, but found 2"),
        ("model.onnx --enable by_datflow", "did you mean `by_dataflow`"),
        ("model.onnx --build nowhere", "run `npugen build`"),
        ("missing.onnx", "cannot read missing.onnx"),
        ("generated/manifest.json", "not an ONNX model"),
    ],
)
def test_failed_fuse_writes_nothing(npugen, tmp_path, arguments, message):
    result = npugen(f"fuse -o out.onnx {arguments}")
    assert (result.exit_code, (tmp_path / "out.onnx").exists()) == (1, False)
    assert message in result.stderr


def test_altered_pass_module_is_not_run(npugen, tmp_path):
    module = next((tmp_path / "generated" / "passes").glob("by_scope*"))
    module.write_text(module.read_text() + "raise SystemExit(7)\n")
    assert "is damaged" in npugen("fuse model.onnx -o out.onnx").stderr
