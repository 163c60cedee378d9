"""Model files, told apart by their content."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

from npugen.graph.errors import ModelError
from npugen.graph.model import Graph, collector_paused

_KINDS = "an ONNX model, or a TensorFlow GraphDef or MetaGraphDef"
# An ONNX model opens with its IR version, a number in field 1. TensorFlow's field 1 is a message.
_ONNX_START = b"\x08"


def load_model(path: Path) -> Graph:
    if path.is_dir():
        raise ModelError(f"{path} is a folder; give {_KINDS}")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    if not content:
        raise ModelError(f"{path} is empty; give {_KINDS}")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer; fetch the model with `git lfs pull`")
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        raise ModelError(f"{path} is a SavedModel; freeze it into a GraphDef first")
    looks_onnx = content.startswith(_ONNX_START) or path.suffix.lower() == ".onnx"
    reader, package = ("onnx", "onnx") if looks_onnx else ("tensorflow", "tensorboard")
    try:
        module = import_module(f"{__name__}.{reader}")
    except ModuleNotFoundError as error:
        raise ModelError(f"reading {path} needs a package: pip install {package}") from error
    with collector_paused():
        graph: Graph | None = module.read(path, content)
    if graph is None:
        raise ModelError(f"{path} is cut short, damaged, or not {_KINDS}")
    return graph
