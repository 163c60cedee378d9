"""What users stored with the released commit, taken from git, opens with the code of today."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from graphs import onnx_model, op_types
from support import NOT_INSTALLED, ROOT, require_program, run_python

pytestmark = [pytest.mark.slow, pytest.mark.frameworks]

RELEASED = "59bcfdd"
SPECS = [
    f"ops/{name}.yaml"
    for name in ("gelu", "gelu.fusion", "layer_norm", "layer_norm.fusion", "first_max")
]
BUILD = ["build", *SPECS, "--for", "onnxruntime", "--for", "tensorflow"]
MODEL = """g (float[N, 4] x) => (float[N, 4] y)
  <float[4] gamma = {1, 2, 3, 4}, float[4] beta = {0, 1, 0, -1},
   float root = {1.4142135}, float one = {1}, float half = {0.5}> {
  n = LayerNormalization<epsilon = 0.001>(x, gamma, beta)
  ["/act/Div"] a = Div(n, root)  ["/act/Erf"] b = Erf(a)  ["/act/Add"] c = Add(b, one)
  ["/act/Mul"] d = Mul(n, c)     ["/act/Mul_1"] y = Mul(d, half) }"""
RUN_EVERYWHERE = """
import sys
import numpy as np, onnxruntime, tensorflow as tf, torch
import npugen

def check(got):
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)

x = np.random.default_rng(0).standard_normal((3, 4), np.float32)
(expected,) = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x})
arguments = x, np.float32([1, 2, 3, 4]), np.float32([0, 1, 0, -1])
lib = npugen.load("generated")
for ops, tensor in [
    (lib, np.asarray),
    (lib.register_tensorflow(), tf.constant),
    (lib.register_torch(), torch.tensor),
]:
    check(ops.gelu(ops.layer_norm(*map(tensor, arguments), epsilon=0.001)))
options = lib.register_onnxruntime(onnxruntime.SessionOptions())
for model in sys.argv[1:]:
    check(onnxruntime.InferenceSession(model, options).run(None, {"x": x})[0])
"""


def npugen(folder, *arguments, **environment):
    code = "from npugen.cli.app import main; main()"
    return run_python(code, *arguments, cwd=folder, timeout=900, **environment)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The released tree, with its extension built."""
    tree = tmp_path_factory.mktemp("released")
    command = [require_program("git"), "archive", RELEASED]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the history back to commit {RELEASED} {NOT_INSTALLED}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tree, check=True)
    subprocess.run([sys.executable, "setup.py", "-q", "build_ext", "-i"], cwd=tree, check=True)
    where = run_python("import npugen; print(npugen.__file__)", PYTHONPATH=str(tree / "toolchain"))
    assert Path(where.strip()).is_relative_to(tree)
    return tree


@pytest.fixture(scope="module")
def stored(released, tmp_path_factory):
    """A project as the released commit left it."""
    for name in ("onnxruntime", "tensorflow", "torch"):
        pytest.importorskip(name)
    folder = tmp_path_factory.mktemp("stored")
    shutil.copytree(released / "ops", folder / "ops")
    (folder / "model.onnx").write_bytes(onnx_model(MODEL).SerializeToString())
    for command in (
        BUILD,
        ["fuse", "model.onnx", "-o", "fused.onnx", "--expect", "2"],
        ["extract", "model.onnx", "--scope", "act", "-o", "extracted"],
        ["export", "ops", "--to", "msopgen", "-o", "exported.msopgen"],
        ["export", "ops", "--to", "opdef", "-o", "exported.opdef"],
    ):
        npugen(folder, *command, PYTHONPATH=str(released / "toolchain"))
    return folder


@pytest.fixture
def project(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "project")


def test_its_specs_are_valid(released, project):
    npugen(project, "validate", "ops", "extracted", released / "benchmarks" / "specs")


def test_its_build_runs_and_fuses_and_so_does_its_fused_model(project):
    import onnx

    npugen(project, "fuse", "model.onnx", "-o", "again.onnx", "--expect", "2")
    before, now = (op_types(onnx.load(project / name)) for name in ("fused.onnx", "again.onnx"))
    assert now == before
    run_python(RUN_EVERYWHERE, "fused.onnx", "again.onnx", cwd=project, timeout=900)


def test_a_build_takes_over_its_folder_even_after_an_interrupted_one(released, project):
    compiler = project / "killing-cc"
    compiler.write_text("#!/bin/sh\nkill -KILL $PPID\n")
    compiler.chmod(0o755)
    settings = {"PYTHONPATH": str(released / "toolchain"), "CC": str(compiler)}
    command = [sys.executable, "-m", "npugen", "build", SPECS[0]]
    killed = subprocess.run(command, cwd=project, env=os.environ | settings)
    assert killed.returncode == -signal.SIGKILL
    assert any(project.glob("generated/.work/*/kernel.pyx"))

    npugen(project, *BUILD)
    manifest = (project / "generated" / "manifest.json").read_text()
    files = [path for path in project.glob("generated/*/**/*") if path.is_file()]
    assert [path.name for path in files if path.name not in manifest] == ["libnpugen_ops.so"] * 2
    run_python(RUN_EVERYWHERE, "fused.onnx", cwd=project, timeout=900)


def test_its_other_files_count_as_npugens_own(project):
    npugen(project, "fuse", "model.onnx", "-o", "fused.onnx", "--disable", "gelu_onnx")
    assert b"Erf" in (project / "fused.onnx").read_bytes()
    npugen(project, "extract", "model.onnx", "--scope", "act", "-o", "extracted")
    npugen(project, "export", "ops", "--to", "opdef", "-o", "exported.opdef")
    npugen(project, "export", SPECS[0], "--to", "opdef", "-o", "exported.opdef")
    assert "Softmax" not in (project / "exported.opdef").read_text()


def test_its_export_in_another_spelling_is_named_and_kept(project):
    stored = (project / "exported.msopgen").read_text()
    with pytest.raises(AssertionError, match=r"exported\.msopgen .* move it"):
        npugen(project, "export", "ops", "--to", "msopgen", "-o", "exported.msopgen")
    assert (project / "exported.msopgen").read_text() == stored
