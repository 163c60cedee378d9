"""`optimize` outlives an ONNX Runtime that aborts."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
from graphs import onnx_model, op_types, run_onnx
from stopwatch import simulate_timings
from typer.testing import CliRunner

import npugen
from npugen.cli.app import app
from npugen.graph.nodes.table import node_table

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.frameworks


def optimize(folder):
    line = f"optimize {folder}/model.onnx -o {folder}/out --json"
    return json.loads(CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout)


USERS_MUL = """
op: mul
inputs: {x: {shape: [...], dtype: float32}}
outputs: {y: {shape: [...], dtype: x}}
compute: y[...] = x[...] * 0.5
---
fusion: mul
framework: onnx
graph: y = Mul(x, 0.5)
only: [a]
result: {type: Mul}
"""


@pytest.mark.parametrize("has_users_spec", [False, True])
def test_lone_product_before_a_pool(tmp_path, monkeypatch, has_users_spec):
    """ONNX Runtime 1.32 takes a fused node of type `Mul` for its own, and aborts."""
    text = """g (float[4, 16, 20, 40, 40] x) => (float[4, 16, 10, 20, 20] y) {
      a = Mul(x, half)  p = AveragePool<kernel_shape=[2, 2, 2], strides=[2, 2, 2]>(a)
      b = Add(p, bias)  y = Mul(b, one) }"""
    random = np.random.default_rng(0)
    model = onnx_model(text, half=0.5, one=1.0, bias=random.random((16, 1, 1, 1), np.float32))
    onnx.save(model, tmp_path / "model.onnx")
    simulate_timings(monkeypatch)
    # The pool is to stay the host's.
    monkeypatch.delitem(node_table("onnx", 17)._types, "AveragePool")
    if has_users_spec:
        (tmp_path / "out/ops").mkdir(parents=True)
        (tmp_path / "out/ops/mul.yaml").write_text(USERS_MUL)
    verdicts = {row["name"]: row["verdict"] for row in optimize(tmp_path)["regions"]}
    assert verdicts["add_mul"] == "kept"
    assert "mul" in verdicts if has_users_spec else verdicts["fused_mul"] == "kept"
    feed = {"x": random.random((4, 16, 20, 40, 40), np.float32)}
    found = run_onnx(tmp_path / "out/model.onnx", feed, npugen.load(tmp_path / "out/generated"))
    np.testing.assert_allclose(found, run_onnx(model, feed), 1e-6)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A folder from which later runs take their binaries."""
    folder = tmp_path_factory.mktemp("compiled")
    text = "g (float[9, 32] x) => (float[9, 32] y) {m = MatMul(x, w)  s = Sin(m)  y = Mul(s, m)}"
    onnx.save(onnx_model(text, w=np.eye(32, dtype=np.float32)), folder / "model.onnx")
    with pytest.MonkeyPatch.context() as monkeypatch:
        simulate_timings(monkeypatch)
        assert optimize(folder)["fused"] == 1
    return folder


@pytest.fixture
def folder(compiled, tmp_path, monkeypatch):
    simulate_timings(monkeypatch)
    return shutil.copytree(compiled, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def abort_at(monkeypatch):
    from aborting import AbortingSession

    from npugen.workflows.optimize import runner

    monkeypatch.setattr(runner, "_HeldSession", AbortingSession)
    return partial(monkeypatch.setenv, "ABORT_AT")


@pytest.mark.parametrize(
    "place", ["run values", "load region fused", "run region fused", "run model fused"]
)
def test_abort_on_a_trial_costs_only_that_region(folder, abort_at, place):
    abort_at(place)
    (row,) = optimize(folder)["regions"]
    assert "it crashed (Aborted: an assertion failed)" in row["verdict"]
    assert op_types(onnx.load(folder / "out/model.onnx")) == ["MatMul", "Sin", "Mul"]


@pytest.mark.parametrize("place", ["load region", "load model plain"])
def test_abort_on_a_reference_that_can_be_spared_costs_nothing(folder, abort_at, place):
    abort_at(place)
    assert optimize(folder)["fused"] == 1


@pytest.mark.parametrize("place", ["load model", "run shapes"])
def test_abort_on_the_model_itself_is_an_error(folder, abort_at, place):
    abort_at(place)
    before = (folder / "out/model.onnx").read_bytes()
    assert f"ONNX Runtime cannot {place.split()[0]} the model" in optimize(folder)["error"]
    assert (folder / "out/model.onnx").read_bytes() == before


def test_backup_of_written_specs_is_not_deleted(folder):
    ops = folder / "out/ops"
    shutil.copytree(ops, ops / "backup", ignore=shutil.ignore_patterns("backup"))
    copies = sorted((ops / "backup").iterdir())
    assert optimize(folder)["fused"] == 1
    assert [copy.exists() for copy in copies] == [True, True]
