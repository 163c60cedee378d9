"""Model files, told apart by their content."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

from npugen.graph.errors import ModelError
from npugen.graph.files import other_formats
from npugen.graph.model import Graph, collector_paused

_ONNX = "an ONNX model"
_ANY_KIND = f"{_ONNX}, or a TensorFlow GraphDef or MetaGraphDef"
# An ONNX model opens with its IR version, a number in field 1. TensorFlow's field 1 is a message.
_ONNX_START = b"\x08"


def load_model(path: Path, *, needs_onnx: bool = False) -> Graph:
    kinds = _ONNX if needs_onnx else _ANY_KIND
    try:
        if advice := other_formats.advice(path, needs_onnx):
            raise ModelError(advice)
        if path.is_dir():
            raise ModelError(f"{path} is a folder; give {kinds}")
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    if not content:
        raise ModelError(f"{path} is empty; give {kinds}")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer; fetch the model with `git lfs pull`")
    looks_onnx = content.startswith(_ONNX_START) or path.suffix.lower() == ".onnx"
    reader, package = ("onnx", "onnx") if looks_onnx else ("tensorflow", "tensorboard")
    try:
        module = import_module(f"{__name__}.{reader}")
    except ModuleNotFoundError as error:
        raise ModelError(f"reading {path} needs a package: pip install {package}") from error
    with collector_paused():
        graph: Graph | None = module.read(path, content)
    if graph is None:
        raise ModelError(f"{path} is cut short, damaged, or not {kinds}")
    if needs_onnx and not looks_onnx:
        raise ModelError(other_formats.graph_def_advice(path))
    return graph
