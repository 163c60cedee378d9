"""The package as users get it, far from the checkout. pip fetches the dependencies."""

import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, require_program

pytestmark = pytest.mark.slow

SPEC = """
op: halve
inputs: {x: {shape: [N], dtype: float32}}
outputs: {y: {shape: [N], dtype: x}}
compute: y[i] = x[i] / 2
"""
CALL = """
import numpy as np, npugen, npugen.resources as resources
assert "site-packages" in npugen.__file__ and (resources.OPS / "softmax.yaml").exists()
print(npugen.load("generated").halve(np.float32([2, 5])))
"""


def run(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The committed files, as a clone has them."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    clone = tmp_path_factory.mktemp("source") / "npugen"
    run(require_program("git"), "clone", "--quiet", ROOT, clone)
    return clone


def test_an_installed_package_builds_and_runs_a_spec(repository, tmp_path):
    pytest.importorskip("build.__main__")
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
    (wheel,) = tmp_path.glob("dist/*.whl")
    programs, empty = tmp_path / "venv" / "bin", tmp_path / "empty"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", "--quiet", "--no-compile", wheel)

    (empty / "ops").mkdir(parents=True)
    (empty / "ops" / "halve.yaml").write_text(SPEC)
    run(programs / "npugen", "build", "--for", "onnxruntime", cwd=empty)
    assert run(programs / "python", "-c", CALL, cwd=empty) == "[1.  2.5]\n"
    shutil.rmtree(programs.parent)
