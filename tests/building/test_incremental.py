import re
import shutil
import subprocess

import numpy as np
import pytest

import npugen
from npugen.build import build, fingerprint, kernels
from npugen.resources import OPS
from npugen.spec import specs_from_text


def test_a_build_with_nothing_to_do_lowers_and_compiles_nothing(project, monkeypatch):
    assert project.build(project.spec(f=2, g=3)).compiled == len(project.compiles()) == 2
    stamps = {path: path.stat().st_mtime_ns for path in project.out.rglob("*.*")}
    monkeypatch.setattr(kernels, "plan_binaries", None)
    monkeypatch.setattr(subprocess, "Popen", None)
    assert project.build(project.spec(f=2, g=3)).compiled == 0
    assert stamps == {path: path.stat().st_mtime_ns for path in project.out.rglob("*.*")}


def test_only_what_changed_is_compiled_and_what_is_gone_is_removed(project):
    project.build(project.spec(f=2, g=3))
    (project.out / "kernels" / "notes.so").write_text("the user's")
    assert project.build(project.spec(f=5, g=3)).compiled == 1
    assert project.build(project.spec(f=5) + "doc: New words.").compiled == 0
    assert project.files() == ["f.pyx", "f.so"]
    assert sorted(path.name for path in project.out.iterdir()) == [
        ".lock",
        "kernels",
        "manifest.json",
    ]
    assert (project.out / "kernels" / "notes.so").exists()
    assert project.results() == {"f": 5}
    assert "New words." in npugen.load(project.out).f.__doc__


def test_other_flags_another_compiler_and_other_headers_each_rebuild(
    project, monkeypatch, tmp_path
):
    text = project.spec(f=2)
    project.build(text)
    monkeypatch.setenv("CFLAGS", "-DMINE -ffast-math")
    assert project.build(text).compiled == 1
    flags = project.compiles()[-1].split()
    assert "-DMINE" in flags
    assert "-ffast-math" not in flags

    project.compiler.write_text(project.compiler.read_text() + "# A new release.\n")
    assert project.build(text).compiled == 1

    templates = shutil.copytree(fingerprint.TEMPLATES, tmp_path / "templates")
    monkeypatch.setattr(fingerprint, "TEMPLATES", templates)
    monkeypatch.setattr(fingerprint, "HEADERS", templates / "include")
    assert project.build(text).compiled == 0
    (templates / "include" / "npugen" / "abi.h").write_text("changed")
    assert project.build(text).compiled == 1


def test_a_change_to_the_toolchain_lowers_again(project, monkeypatch):
    project.build(project.spec(f=2))
    monkeypatch.setattr(fingerprint, "_of_python_source", lambda: "another release")
    monkeypatch.setattr(kernels, "plan_binaries", None)
    with pytest.raises(TypeError, match="not callable"):
        project.build(project.spec(f=2))


@pytest.mark.parametrize("pattern", ["kernels/*/*.so", "manifest.json"])
def test_building_again_repairs_damage(project, pattern):
    project.build(project.spec(f=2))
    (path,) = project.out.glob(pattern)
    path.write_bytes(path.read_bytes()[:100])
    (project.out / ".lock").unlink()  # As in a copy that left hidden files behind.
    project.build(project.spec(f=2))
    assert project.results() == {"f": 2}
    assert project.files() == ["f.pyx", "f.so"]


def test_a_binary_needs_no_python_and_exports_only_its_kernel(project):
    project.build(project.spec(f=2))
    (path,) = project.out.glob("kernels/*/*.so")
    symbols = subprocess.run(["nm", "-D", path], capture_output=True, text=True, check=True).stdout
    assert "Py" not in symbols
    assert [line.split()[-1] for line in symbols.splitlines() if " T " in line] == ["npugen_kernel"]


@pytest.mark.parametrize(("jobs", "compiles"), [(1, 1), (2, 3)])
@pytest.mark.slow
def test_two_compilers_share_a_large_kernel_when_a_core_is_spare(
    jobs, compiles, tmp_path, monkeypatch
):
    log, compiler = tmp_path / "log", tmp_path / "counting-cc"
    compiler.write_text(f'#!/bin/sh\necho >> {log}\nexec cc "$@" -O0\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    text = re.sub(r"dtype: \[.*\]", "dtype: float32", (OPS / "argmax.yaml").read_text())
    built = build(specs_from_text(text), tmp_path / "out", gradients=False, jobs=jobs).folder
    assert len(log.read_text().splitlines()) == compiles
    for shape in ((50, 3), (9, 300), (200_000,)):
        x = np.random.default_rng(0).random(shape, np.float32)
        assert np.array_equal(npugen.load(built).argmax(x)[0], x.argmax(-1))
    (path,) = built.glob("kernels/*/*.so")
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
    assert symbols.split()[2:] == ["npugen_kernel"]
