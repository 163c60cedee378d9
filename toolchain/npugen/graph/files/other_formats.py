"""Names a model of a kind that npugen does not read, and the command that converts it."""

from __future__ import annotations

import shlex
import zipfile
from contextlib import suppress
from pathlib import Path

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_HDF5_START = b"\x89HDF"

# Python that converts `sys.argv[1]`, so that no path has to be quoted twice.
_FREEZE = (
    "from tensorflow.python.framework.convert_to_constants import "
    "convert_variables_to_constants_v2 as freeze; import sys, tensorflow as tf; "
    "model = tf.saved_model.load(sys.argv[1]); "
    'frozen = freeze(model.signatures["serving_default"]); '
    'open("frozen.pb", "xb").write(frozen.graph.as_graph_def().SerializeToString())'
)
_EXPORT_KERAS = (
    'import sys, keras; keras.saving.load_model(sys.argv[1], compile=False).export("exported")'
)
_EXPORT_TORCH = (
    "import sys, torch; "
    'torch.onnx.export(torch.export.load(sys.argv[1]), (), "exported.onnx", dynamo=True)'
)


def advice(path: Path, needs_onnx: bool) -> str | None:
    """What `path` is and what to run, if it is a model in a format of its framework's own."""
    folder = path.parent if path.name in _SAVED_MODEL_FILES else path
    if any((folder / name).is_file() for name in _SAVED_MODEL_FILES):
        steps = _from_saved_model(folder, needs_onnx)
        return _message(path, "a TensorFlow SavedModel", *steps)
    members = _members(path)
    if {"config.json", "model.weights.h5"} <= members or _starts_with(path, _HDF5_START):
        result, *commands = _from_saved_model(Path("exported"), needs_onnx)
        return _message(path, "a Keras model", result, _python(_EXPORT_KERAS, path), *commands)
    if members & {"archive_format", "serialized_exported_program.json"}:
        commands = ["pip install onnxscript", _python(_EXPORT_TORCH, path)]
        return _message(path, "a PyTorch exported program (.pt2)", "exported.onnx", *commands)
    if "data.pkl" in members:
        return (
            f"{path} is a PyTorch checkpoint or TorchScript file, which npugen does not read; "
            "load the model in PyTorch, and write it with torch.onnx.export"
        )
    return None


def graph_def_advice(path: Path) -> str:
    source = f"--graphdef {shlex.quote(str(path))} --inputs NAME:0 --outputs NAME:0"
    return (
        f"{path} is a TensorFlow graph, and this command takes only ONNX. `npugen extract` lifts "
        "a scope of it as it is. Or, if it is frozen, make exported.onnx and give that:\n"
        + "\n".join(f"  {command}" for command in _tf2onnx(source))
    )


def _from_saved_model(folder: Path, needs_onnx: bool) -> list[str]:
    """The file that results, and then the commands."""
    if needs_onnx:
        return ["exported.onnx", *_tf2onnx(f"--saved-model {shlex.quote(str(folder))}")]
    return ["frozen.pb", _python(_FREEZE, folder)]


def _tf2onnx(source: str) -> list[str]:
    return ["pip install tf2onnx", f"python -m tf2onnx.convert {source} --output exported.onnx"]


def _python(code: str, path: Path) -> str:
    return shlex.join(["python", "-c", code, str(path)])


def _message(path: Path, kind: str, result: str, *commands: str) -> str:
    lead = f"{path} is {kind}, which npugen does not read. Make {result} from it, and give that:"
    return "\n  ".join([lead, *commands])


def _members(path: Path) -> set[str]:
    """The last names of the files in an archive, or in a folder that holds one unpacked."""
    if path.is_dir():
        return {each.name for each in path.iterdir()}
    if _starts_with(path, b"PK"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return {name.rpartition("/")[2] for name in archive.namelist()}
    return set()


def _starts_with(path: Path, start: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(start)) == start
