"""Models as their frameworks save them. The command in the message must really convert them."""

import shlex
import sys
import zipfile
from pathlib import Path

import pytest
from graphs import TensorFlowBuilder, fuse_file
from typer.testing import CliRunner

from npugen.cli.app import app
from npugen.graph.errors import ModelError
from npugen.graph.files import load_model

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytest.importorskip("tensorboard")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(name):
    members = {
        "m.keras": ["metadata.json", "config.json", "model.weights.h5"],
        "m.pt2": ["m/archive_format", "m/models/model.json"],
        "older.pt2": ["serialized_exported_program.json"],
        "m.pt": ["m/data.pkl"],
    }
    if name in members:
        with zipfile.ZipFile(name, "w") as archive:
            for member in members[name]:
                archive.writestr(member, "{}")
    elif name == "m.h5":
        Path(name).write_bytes(b"\x89HDF\r\n\x1a\n")
    else:
        Path("saved").mkdir()
        Path("saved/saved_model.pb").write_bytes(b"\x08\x01")


@pytest.mark.parametrize(
    "command", ["scopes", "fuse -o out", "extract --scope /", "optimize -o out"]
)
@pytest.mark.parametrize(
    ("name", "kind", "step", "step_to_onnx"),
    [
        ("saved", "SavedModel", "frozen.pb", "tf2onnx.convert --saved-model saved "),
        ("saved/saved_model.pb", "SavedModel", "frozen.pb", "tf2onnx.convert --saved-model saved "),
        ("m.keras", "Keras model", "frozen.pb", "tf2onnx"),
        ("m.h5", "Keras model", "frozen.pb", "tf2onnx"),
        ("m.pt2", "PyTorch exported program", "torch.onnx.export", "torch.onnx.export"),
        ("older.pt2", "PyTorch exported program", "torch.onnx.export", "torch.onnx.export"),
        ("m.pt", "PyTorch checkpoint", "torch.onnx.export", "torch.onnx.export"),
    ],
)
def test_format_is_named_with_a_step_that_suits_the_command(
    command, name, kind, step, step_to_onnx
):
    make(name)
    result = CliRunner().invoke(app, [*command.split(), name], catch_exceptions=False)
    assert result.exit_code == 1
    assert kind in result.stderr
    if command.startswith("optimize"):
        assert step_to_onnx in result.stderr
        assert "frozen" not in result.stderr
    else:
        assert step in result.stderr


def test_optimize_says_how_a_graph_def_becomes_onnx():
    g = TensorFlowBuilder()
    g.node("y", "Neg", g.source("x", [4]))
    Path("g.pb").write_bytes(g.graph.SerializeToString())
    result = CliRunner().invoke(app, "optimize g.pb -o out", catch_exceptions=False)
    assert "tf2onnx.convert --graphdef g.pb" in result.stderr


def follow_advice(path, monkeypatch):
    """Runs the message's `python -c` commands in this process, which has the framework loaded."""
    with pytest.raises(ModelError) as refusal:
        load_model(Path(path))
    for words in map(shlex.split, str(refusal.value).splitlines()[1:]):
        if words[:2] == ["python", "-c"]:
            monkeypatch.setattr(sys, "argv", ["-c", *words[3:]])
            exec(words[2], {})


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_advice_makes_a_keras_model_one_whose_layer_norms_fuse(monkeypatch):
    pytest.importorskip("tensorflow")
    keras = pytest.importorskip("keras")
    parts = [(True, True), (True, False), (False, True), (False, False)]
    layers = [keras.layers.LayerNormalization(scale=s, center=c, epsilon=0.01) for s, c in parts]
    others = [keras.layers.LayerNormalization(axis=axis) for axis in (1, [1, 2])]
    model = keras.Sequential([keras.Input((8, 8)), *layers, *others])
    model(keras.ops.ones((1, 8, 8)))
    model.save("it's.keras")
    follow_advice("it's.keras", monkeypatch)
    report, _ = fuse_file(Path("frozen.pb"), Path("fused.pb"))
    assert {(each.type, each.attrs["epsilon"]) for each in report.fused} == {
        ("NpugenLayerNorm", 0.01)
    }
    given = [tuple(map(bool, each.inputs[1:])) for each in report.fused]
    assert sorted(given) == sorted(parts)


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_advice_makes_an_exported_program_an_onnx_model(monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    torch.export.save(torch.export.export(torch.nn.LayerNorm(8), (torch.ones(2, 8),)), "m.pt2")
    follow_advice("m.pt2", monkeypatch)
    report, _ = fuse_file(Path("exported.onnx"), Path("fused.onnx"))
    assert [each.type for each in report.fused] == ["LayerNorm"]
