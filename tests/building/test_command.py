import json
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import require_program, run_python
from typer.testing import CliRunner

import npugen
from npugen.build.compiler import Compiler
from npugen.cli.app import app

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 targets")


def build(*arguments, exits=0):
    result = CliRunner().invoke(app, ["build", *arguments], catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result.output


def write_ops(text):
    Path("ops").mkdir(exist_ok=True)
    Path("ops/f.new").write_text(text)
    Path("ops/f.new").replace("ops/f.yaml")


def test_it_builds_ops_into_generated_for_each_target(project, monkeypatch):
    write_ops(project.spec(f=2))
    assert "1 operator, 2 binaries (2 compiled)" in build("--target", "x86-64-v2,x86-64-v3")
    report = json.loads(build("--target", "x86-64-v3", "--target", "x86-64-v2", "--json"))
    assert (report["targets"], report["compiled"]) == (["x86-64-v2", "x86-64-v3"], 0)
    monkeypatch.setenv("NPUGEN_TARGET", "x86-64-v2")
    lib = npugen.load("generated")
    assert (lib.build_folder.target, project.results(lib)) == ("x86-64-v2", {"f": 2})


def test_faults_get_a_message_and_an_exit_code(project):
    assert "ops does not exist" in build(exits=1)
    write_ops(project.spec(f="z", g="2\ncolour: red"))
    printed = build(exits=1)
    assert "ops/f.yaml:5:18" in printed
    assert "colour" in printed
    assert "x86-64-v4" in build("--target", "avx512", exits=2)
    assert "onnxruntime" in build("--for", "caffe", exits=2)


def test_watching_builds_on_each_change_and_outlives_an_error(project):
    write_ops(project.spec(f=2))
    command = [sys.executable, "-m", "npugen", "build", "--watch", "-o", project.out]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as watcher:
        try:
            for result, following in ((2, "typo"), (2, 5), (5, 5)):
                assert any(line.startswith(b"Watching") for line in watcher.stderr)
                assert project.results() == {"f": result}
                write_ops(project.spec(f=following))
        finally:
            watcher.send_signal(signal.SIGTERM)


@pytest.mark.parametrize(
    ("cc", "native", "cross"),
    [
        ("ccache gcc", ("ccache", "gcc"), ("aarch64-linux-gnu-gcc",)),
        ("clang-16", ("clang-16",), ("clang-16", "--target=aarch64-linux-gnu")),
        ("/opt/aarch64-none-gcc", ("cc",), ("/opt/aarch64-none-gcc",)),
    ],
)
def test_cc_serves_the_machines_that_it_can(monkeypatch, cc, native, cross):
    monkeypatch.setenv("CC", cc)
    assert (Compiler.find("x86_64").command, Compiler.find("aarch64").command) == (native, cross)


@pytest.mark.parametrize(
    "settings",
    [
        {"CC": "gcc -ffast-math"},
        {"CC_x86_64": "gcc -ffast-math"},
        pytest.param({"CC": "clang", "CFLAGS": "-ffp-model=fast"}, marks=pytest.mark.slow),
    ],
)
def test_fast_math_reaches_neither_a_result_nor_the_process(project, monkeypatch, settings):
    require_program(next(iter(settings.values())).split()[0])
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    project.build(
        """
        op: f
        inputs: {x: {shape: [], dtype: float32}}
        outputs: {y: {shape: [], dtype: x}}
        compute: y = (x + 1e8) - 1e8"""
    )
    code = """
import numpy as np, npugen
print(npugen.load("out").f(np.float32(1)), np.float32(1e-40) * np.float32(1) > 0)
"""
    assert run_python(code) == "0.0 True\n"


@pytest.mark.slow
def test_one_build_serves_two_machines(project, monkeypatch):
    require_program("aarch64-linux-gnu-gcc")
    monkeypatch.delenv("CC")
    project.build(project.spec(f=2), targets=["aarch64", "x86-64-v2"], hosts=["onnxruntime"])
    machines = {"libnpugen_ops.so": 62, "libnpugen_ops.aarch64.so": 183}
    for name, machine in machines.items():
        assert (project.out / "onnxruntime" / name).read_bytes()[18] == machine
    assert project.results() == {"f": 2}
    project.build(project.spec(f=2), targets=["x86-64-v2"])
    assert {path.name for path in project.out.glob("[a-z]*/*")} == {"x86-64-v2"}
