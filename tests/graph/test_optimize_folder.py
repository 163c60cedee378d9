"""`optimize` replaces only the files that npugen wrote. These models need nothing compiled."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from graphs import onnx_model, run_onnx
from stopwatch import simulate_timings
from support import contents
from typer.testing import CliRunner

from npugen.cli.app import app

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.frameworks

MODEL, DATA, REPORT = (
    Path("out", name) for name in ("model.onnx", "model.onnx.data", "report.html")
)


def save(path, weight=1.0, external=True):
    text = "g (float[2, 32] x) => (float[2, 32] y) {y = MatMul(x, w)}"
    model, data = onnx_model(text, w=np.full((32, 32), weight, np.float32)), Path(f"{path}.data")
    if external:
        data.unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=data.name)


def run(line="optimize cells.onnx -o out"):
    with pytest.MonkeyPatch.context() as monkeypatch:
        simulate_timings(monkeypatch)
        return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def assert_refused(*names):
    before, result = contents(Path()), run()
    assert (result.exit_code, contents(Path())) == (1, before)
    assert "Profiling" not in result.stderr
    for name in names:
        assert f"{name} is " in result.stderr


def unseal():
    """Make the folder what release 0.1 wrote: the same files in the same order, with no seals."""
    for path, opening in ((DATA, 2), (MODEL, 4), (REPORT, 5)):
        content = path.read_bytes()
        path.write_bytes(content[: content.index(b"Written by npugen") - opening])


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("cells.onnx")
    Path("out").mkdir()


@pytest.fixture(scope="module")
def first_result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    save(folder / "cells.onnx")
    assert run(f"optimize {folder}/cells.onnx -o {folder}/out").exit_code == 0
    return folder / "out"


@pytest.fixture(params=["sealed", "unsealed"])
def earlier(request, first_result):
    shutil.copytree(first_result, "out", dirs_exist_ok=True)
    os.utime("out/generated/manifest.json")
    if request.param == "unsealed":
        unseal()
    else:
        os.utime(MODEL), os.utime(REPORT)
    return request.param


def test_users_model_and_report_are_both_named():
    save(MODEL, 2.0, external=False)
    REPORT.write_text("<html>Mine</html>")
    assert_refused(MODEL, REPORT)


def test_users_copy_of_the_model_is_theirs():
    save(MODEL)
    assert_refused(MODEL)


@pytest.mark.parametrize(
    "name",
    ["model.onnx.data", "ops", "generated", "generated/manifest.json", "generated/.work/notes"],
)
def test_any_other_file_in_the_way_is_named(name):
    (path := Path("out", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text('{"checksum": "mine"}')
    assert_refused(path)


@pytest.mark.parametrize("path", [MODEL, REPORT])
def test_link_is_the_users(path):
    path.symlink_to("../elsewhere")
    assert_refused(path)


def test_earlier_result_is_replaced_by_that_of_another_model(earlier):
    others = [Path("out", name) for name in ("notes", "ops/notes", "generated/kernels/notes")]
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    save("cells.onnx", 3.0)
    assert run().exit_code == 0
    assert run_onnx(MODEL, {"x": np.ones((2, 32), np.float32)})[0][0, 0] == 96
    assert [path.read_text() for path in others] == ["mine"] * 3


def test_folder_that_was_redone_by_hand_is_replaced(earlier):
    assert run("fuse cells.onnx -o out/model.onnx --build out/generated").exit_code == 0
    assert run().exit_code == 0


@pytest.mark.parametrize("path", [MODEL, DATA, REPORT])
def test_file_that_the_user_has_since_replaced_is_named(earlier, path):
    if path == MODEL:
        save(MODEL, 2.0, external=False)
    else:
        path.write_bytes(b"x" * path.stat().st_size if path == DATA else path.read_bytes() + b"!")
    os.utime(path, (REPORT.stat().st_mtime + 1,) * 2)
    assert_refused(path)


def test_external_data_behind_the_links_of_a_download_cache(tmp_path):
    snapshot, blobs = Path("repository/snapshots/1234/onnx"), Path("repository/blobs")
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    for name, blob in (("cells.onnx", "a1"), ("cells.onnx.data", "b2")):
        Path(name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert run(f"optimize {snapshot}/cells.onnx -o out").exit_code == 0
    shutil.rmtree("repository")
    assert run_onnx(MODEL, {"x": np.ones((2, 32), np.float32)})[0][0, 0] == 32
