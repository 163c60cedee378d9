import json
import platform
import shutil
import subprocess
import sys

import jsonschema
import numpy as np
import pytest
from support import require_program, run_python

import npugen
from npugen.resources import SCHEMAS
from npugen.runtime.manifest import read_manifest, sealed

X = np.ones(3, np.float32)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="is about x86 levels")


@pytest.fixture
def copy(lib, tmp_path):
    return shutil.copytree(lib.build_folder.path, tmp_path / "else where é")


def test_the_manifest_fits_its_schema(copy):
    schema = json.loads((SCHEMAS / "manifest.schema.json").read_text())
    jsonschema.validate(json.loads((copy / "manifest.json").read_text()), schema)


def test_a_copy_runs_with_no_compiler_and_none_of_the_toolchain(copy, tmp_path):
    code = """
import sys, numpy as np, npugen
def mapped():
    lines = [line for line in open("/proc/self/maps") if "/kernels/" in line]
    return {line.rsplit("/")[-1].split("-")[0] for line in lines}
lib = npugen.load(sys.argv[1])
print(mapped(), lib.add(np.float32([1, 2])), mapped())
print({"Cython", "jinja2", "jsonschema", "yaml", "typer", "ml_dtypes"} & set(sys.modules))
"""
    for source in copy.rglob("*.pyx"):
        source.unlink()
    assert run_python(code, copy.name, cwd=tmp_path, PATH="") == "set() [3. 4.] {'add'}\nset()\n"


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "truncated to 5000"),
        (flip_a_byte, "was altered"),
    ],
)
def test_a_harmed_binary_is_refused_and_the_others_still_run(copy, harm, message):
    path = npugen.load(copy).add.binary_for(X)
    harm(path)
    lib = npugen.load(copy)
    with pytest.raises(npugen.LoadError, match=f"{path.name}.*{message}.*npugen build"):
        lib.add(X)
    assert lib.heavy(X[None]) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged: it is not valid JSON"),
        (lambda text: "", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: '{"version": "1"}', "damaged"),
        (lambda text: '{"version": 1}', "damaged"),
        (lambda text: text.replace('"float32"', '"float64"', 1), "checksum does not match"),
        (lambda text: text.replace('"version": 1', '"version": 4', 1), "version 4.*upgrade npugen"),
    ],
)
def test_a_bad_manifest_is_refused(copy, change, message):
    path = copy / "manifest.json"
    path.write_text(change(path.read_text()))
    with pytest.raises(npugen.LoadError, match=message):
        npugen.load(copy)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_that_was_only_saved_again_loads(copy, encoding):
    path = copy / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4), encoding, newline="\r\n")
    assert npugen.load(path).add(X).tolist() == [3, 3, 3]


def test_a_folder_with_no_build_says_how_to_make_one(tmp_path):
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(npugen.LoadError, match="missing; run `npugen build`"):
            npugen.load(folder)


def claim_targets(folder, *targets):
    manifest = read_manifest(folder) | {"targets": targets}
    (folder / "manifest.json").write_text(json.dumps(sealed(manifest)))


@on_x86
def test_the_best_target_under_the_cap_is_taken(copy, monkeypatch):
    claim_targets(copy, "x86-64-v2", "x86-64-v4", "aarch64")
    monkeypatch.setenv("NPUGEN_TARGET", "x86-64-v3")
    assert npugen.load(copy).build_folder.target == "x86-64-v2"
    claim_targets(copy, "x86-64-v4")
    with pytest.raises(npugen.LoadError, match=r"built for x86-64-v4, but .* `--target x86-64-v"):
        npugen.load(copy)
    claim_targets(copy, "aarch64")
    with pytest.raises(npugen.LoadError, match="built for aarch64, but this CPU supports only"):
        npugen.load(copy)
    monkeypatch.setenv("NPUGEN_TARGET", "avx2")
    with pytest.raises(npugen.LoadError, match="NPUGEN_TARGET is 'avx2'"):
        npugen.load(copy)


@on_x86
@pytest.mark.slow
def test_a_cpu_that_is_too_old_gets_an_error_and_no_signal(copy):
    claim_targets(copy, "x86-64-v3", "x86-64-v4")
    command = [sys.executable, "-c", "import sys, npugen; npugen.load(sys.argv[1])", copy]
    # This setting would make NumPy's BLAS skip its own check of the CPU.
    emulator = [require_program("qemu-x86_64"), "-cpu", "Nehalem", "-U", "OPENBLAS_CORETYPE"]
    done = subprocess.run(emulator + command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert "but this CPU supports only x86-64-v2; build it with" in done.stderr
