"""`npugen package`: wheels that run where there is neither npugen nor a compiler."""

import ast
import importlib.util
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import run_cli

from npugen.runtime.cpu import usable_targets

pytestmark = pytest.mark.slow

CUBE = r"""
op: cube
doc: 'Its \ doc ends in quotes: é ""\"'
inputs: {x: {shape: [N], dtype: float32}}
outputs: {y: {shape: [N], dtype: x}}
attrs: {gain: {type: float, default: 1}}
grad: true
compute: y[i] = gain * x[i] ** 3
"""
USE = """
import importlib.util, numpy, my_ops
assert importlib.util.find_spec("npugen") is None
x = numpy.float32([1, 2])
print(my_ops.cube(x, gain=2), my_ops.cube.binary_for(x).parent.name)
"""
TRAIN = """
import torch, my_ops
x = torch.tensor([1.0, 2.0], requires_grad=True)
my_ops.register_torch().cube(x).sum().backward()
print(x.grad.tolist())
"""
TOGETHER = """
import sys, jax, torch, my_ops, other_ops, npugen
libraries = my_ops, other_ops, npugen.compile(sys.argv[1])
for library in libraries:
    library.register_torch()
x = torch.tensor([2.0])
print([each.cube(x).item() for each in (torch.ops.my_ops, torch.ops.other_ops, torch.ops.npugen)])
print([jax.jit(each.register_jax().cube)(x.numpy()).item() for each in libraries])
"""


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for name, text, options in [
        ("my_ops", CUBE, ["--for", "onnxruntime"]),
        ("other-ops", CUBE.replace("** 3", "** 4"), ["--no-grad"]),
    ]:
        (folder / "cube.yaml").write_text(text)
        run_cli("package", folder / "cube.yaml", "--name", name, "-o", folder, *options)
    return sorted(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def bare(wheels, tmp_path_factory):
    """`bare(code, *lent)` runs in an environment of the wheels, with no program on its path."""
    root = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
    python = root / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
    subprocess.run(
        [*install, "--no-compile", *wheels], check=True, env=os.environ | {"PYTHONPATH": ""}
    )

    def run(code, **variables):
        done = subprocess.run(
            [python, "-c", code],
            env={"PATH": "", **variables},
            capture_output=True,
            text=True,
            cwd=root,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    run.packages = next(root.glob("lib/*/site-packages"))
    return run


def test_it_runs_in_numpy_on_every_target(bare):
    installed = {path.name.partition("-")[0] for path in bare.packages.glob("*.dist-info")}
    assert installed == {"ml_dtypes", "my_ops", "numpy", "other_ops"}
    for target in usable_targets():
        assert bare(USE, NPUGEN_TARGET=target) == f"[ 2. 16.] {target}\n"


def test_it_trains_in_pytorch(bare):
    pytest.importorskip("torch")
    # A folder on the path brings PyTorch, but not an editable install of npugen.
    others = Path(importlib.util.find_spec("torch").origin).parents[1]
    assert bare(TRAIN, PYTHONPATH=f"{bare.packages}:{others}") == "[3.0, 12.0]\n"


def test_two_wheels_and_npugen_share_a_process(bare):
    pytest.importorskip("jax")
    code = f"import sys; sys.path.append({str(bare.packages)!r})\n{TOGETHER}"
    command = [sys.executable, "-c", code, CUBE.replace("** 3", "** 5").replace("grad: true", "")]
    assert subprocess.check_output(command, text=True) == "[8.0, 16.0, 32.0]\n" * 2


def test_its_tag_is_true(wheels):
    pytest.importorskip("auditwheel")
    shown = subprocess.check_output(
        [sys.executable, "-m", "auditwheel", "show", wheels[0]], text=True
    )
    assert f'tag: "{wheels[0].stem.rpartition("-")[2]}"' in " ".join(shown.split())


def test_its_stub_has_signatures_and_docs(wheels):
    stub = ast.parse(zipfile.ZipFile(wheels[0]).read("my_ops/__init__.pyi"))
    (cube,) = (node for node in stub.body if getattr(node, "name", "") == "cube")
    assert [each.arg for each in (*cube.args.args, *cube.args.kwonlyargs)] == ["x", "gain", "out"]
    assert ast.get_docstring(cube).startswith(r'Its \ doc ends in quotes: é ""\"' + "\n")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--name", "my.ops"], "cannot be imported"),
        (["--name", "json"], "already has a package"),
        (["--name", "mine", "--version", "1\nName: x"], "no version"),
    ],
)
def test_bad_names_are_refused(options, words):
    assert words in run_cli("package", *options, exits=1).stderr
