"""A build replaces and deletes only what a build wrote."""

import json
import shutil

import pytest
from support import contents

from npugen.build import BuildError

HASHES = "0123456789abcdef0123"
ALIAS = "onnxruntime/libnpugen_ops.so"
# Stands in for the compiler on the host library, which no test here loads.
QUICK_HOST = "[ ! -e npugen_ops.c ] || { sha256sum npugen_ops.c > npugen_ops.so; exit; }"


def put(path, text="the user's"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def assert_refused(project, name):
    before = contents(project.out)
    project.compiles()
    with pytest.raises(BuildError) as refusal:
        project.build(project.spec(f=3), hosts=["onnxruntime"])
    assert str(refusal.value).startswith(f"{project.out / name} is not npugen's")
    assert contents(project.out) == before
    assert not project.compiles()


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".work/notes.txt", "mine"),
        (".work/tmpabcd1234/results.csv", "mine"),
        (".work", "mine"),
        (".retired/old_model.onnx", "mine"),
        (".retired", "mine"),
        ("passes", "mine"),
        (ALIAS, "mine"),
        ("manifest.json", '{"version": 1, "checksum": "abc"}'),
        ("manifest.json", '{"operators": ["Alice", "Bob"]}'),
        ("manifest.json", '{"uses": {"npugen": "0.1"}, /* a comment */}'),
        ("manifest.json", "[]"),
    ],
)
def test_a_file_in_the_way_is_named_before_any_work(project, name, text, is_built):
    if is_built:
        project.build(project.spec(f=2))
    put(project.out / name, text)
    assert_refused(project, name)


@pytest.mark.parametrize("name", [".work", ".retired", "manifest.json", ALIAS])
def test_a_link_in_the_way_is_named(project, name):
    (project.out / name).parent.mkdir(parents=True)
    (project.out / name).symlink_to("elsewhere")
    assert_refused(project, name)
    assert (project.out / name).is_symlink()


def test_a_file_that_comes_during_the_build_is_kept(project):
    project.hook.write_text(f"echo mine | tee {project.out}/manifest.json {project.out}/.work/a")
    with pytest.raises(BuildError, match=r"manifest\.json is not npugen's"):
        project.build(project.spec(f=2))
    for name in ("manifest.json", ".work/a"):
        assert (project.out / name).read_text() == "mine\n"


def test_files_beside_those_of_a_build_stay(project):
    project.build(project.spec(f=2))
    (binary,) = project.out.glob("kernels/*/*.so")
    backup = project.out / "kernels" / "backup"
    shutil.copytree(binary.parent, backup)
    (project.out / "passes" / "empty").mkdir(parents=True)
    names = [f"passes/mine-{HASHES}.py", f".retired/{HASHES}", ".lock", ALIAS]
    mine = [put(project.out / name) for name in names]
    mine += [put(binary.with_name(f"mine-{HASHES}.so")), *backup.iterdir()]
    before = [path.read_bytes() for path in mine]
    project.build(project.spec(f=3))
    assert [path.read_bytes() for path in mine] == before
    assert (project.out / "passes" / "empty").is_dir()
    assert not binary.exists()
    assert project.results() == {"f": 3}


def test_what_an_interrupted_build_left_is_taken_over(project):
    project.hook.write_text(QUICK_HOST)
    project.build(project.spec(f=2), hosts=["onnxruntime"])
    first = (project.out / ALIAS).read_bytes()
    for name in ("tmpab_d1234/kernel.pyx", "tmpab_d1234/exports.map", "tmp00000000/draft"):
        put(project.out / ".work" / name)
    (project.out / "manifest.json").write_bytes(b"")
    project.build(project.spec(f=3), hosts=["onnxruntime"])
    assert (project.out / ALIAS).read_bytes() != first
    project.build(project.spec(f=3))
    assert {path.name for path in project.out.iterdir()} == {".lock", "kernels", "manifest.json"}
    assert project.files() == ["f.pyx", "f.so"]


def test_a_reformatted_manifest_is_still_that_of_a_build(project):
    project.build(project.spec(f=2))
    path = project.out / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True), "utf-16")
    project.build(project.spec(f=3))
    assert project.results() == {"f": 3}
