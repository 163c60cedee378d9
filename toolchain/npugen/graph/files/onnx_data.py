"""ONNX tensors stored beside the model. They are copied in pieces, and never all held at once."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from npugen.graph.errors import ModelError

ROOT = Path("/")
_PIECE = 1 << 24
_PAGE = 4096
# Shape inference needs the values of smaller tensors.
_LARGE = 1024
_HOLDS_TENSORS = {
    AttributeProto.TENSOR,
    AttributeProto.TENSORS,
    AttributeProto.SPARSE_TENSOR,
    AttributeProto.SPARSE_TENSORS,
    AttributeProto.GRAPH,
    AttributeProto.GRAPHS,
}


@dataclass(frozen=True)
class Extent:
    path: Path
    offset: int
    length: int


def _tensors(model: ModelProto) -> list[TensorProto]:
    graphs = [model.graph]
    for training in model.training_info:
        graphs += [training.initialization, training.algorithm]
    tensors = [tensor for graph in graphs for tensor in _in_graph(graph)]
    for function in model.functions:
        tensors += _in_nodes(function.node)
    return tensors


def external_tensors(model: ModelProto) -> list[TensorProto]:
    return [tensor for tensor in _tensors(model) if tensor.data_location == TensorProto.EXTERNAL]


def large_tensors(model: ModelProto) -> list[TensorProto]:
    """Those that the model holds itself, and that could lie beside it."""
    held = (tensor for tensor in _tensors(model) if tensor.HasField("raw_data"))
    return [tensor for tensor in held if math.prod(tensor.dims) >= _LARGE]


def _in_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type in _HOLDS_TENSORS:
                yield from (attribute.t, *attribute.tensors)
                for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors):
                    yield from (sparse.values, sparse.indices)
                for graph in (attribute.g, *attribute.graphs):
                    yield from _in_graph(graph)


def locate(tensor: TensorProto, model_path: Path) -> Extent:
    """Where an external tensor's bytes are, having seen that they are all there."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = PurePath(entries.get("location", ""))
    subject = f"{model_path} keeps the tensor '{tensor.name}' in"
    if location.is_absolute() or ".." in location.parts or "\0" in str(location):
        raise ModelError(f"{subject} {location}, outside its own folder, which ONNX forbids")
    path = model_path.parent / location
    if not path.is_file():
        raise ModelError(f"{subject} {path}, which is missing; put the external data there")
    if not all(entries.get(key, "0").isdecimal() for key in ("offset", "length")):
        raise ModelError(f"{subject} {path}, at an offset or length that is not a number")
    size, offset = path.stat().st_size, int(entries.get("offset", 0))
    length = int(entries.get("length", 0)) or _byte_size(tensor, max(size - offset, 0))
    if offset + length > size:
        raise ModelError(
            f"{subject} {path}, which is cut short: it has {size} of {offset + length} bytes"
        )
    return Extent(path, offset, length)


def _byte_size(tensor: TensorProto, otherwise: int) -> int:
    if not TensorProto.FLOAT <= tensor.data_type <= TensorProto.BFLOAT16:
        return otherwise
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def to_array(tensor: TensorProto, model_path: Path) -> NDArray[Any]:
    name = tensor.name
    if tensor.data_location == TensorProto.EXTERNAL:
        extent = locate(tensor, model_path)
        with extent.path.open("rb") as stream:
            stream.seek(extent.offset)
            content = stream.read(extent.length)
        tensor = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=content)
    try:
        return numpy_helper.to_array(tensor)
    except ValueError as error:
        raise ModelError(f"{model_path} is damaged: '{name}' does not fill its shape") from error


def move(tensors: Iterable[TensorProto], model_path: Path, target: BinaryIO, location: str) -> None:
    """Copy the tensors' bytes to `target`, and point the tensors at it."""
    offsets: dict[Extent, int] = {}
    for tensor in tensors:
        if tensor.data_location != TensorProto.EXTERNAL:
            content = tensor.raw_data
            tensor.ClearField("raw_data")
            _point(tensor, location, _append(target, [content], len(content)), len(content))
            continue
        extent = locate(tensor, model_path)
        if extent not in offsets:
            offsets[extent] = _append(target, _pieces(extent), extent.length)
        _point(tensor, location, offsets[extent], extent.length)


def _append(target: BinaryIO, pieces: Iterable[bytes], length: int) -> int:
    # Runtimes map a large tensor into memory only where it starts on a page.
    target.write(bytes(-target.tell() % (_PAGE if length >= _PAGE else 16)))
    offset = target.tell()
    target.writelines(pieces)
    return offset


def _point(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def detached(model: ModelProto, model_path: Path, spill: Path) -> ModelProto:
    """A light copy, whose weights all lie outside it and are named by real paths from the root.

    It takes those that `model` held, and writes them to `spill`. ONNX Runtime follows no link out
    of the folder that it is given, and in a download cache each file is such a link.
    """
    for tensor in external_tensors(model):
        extent = locate(tensor, model_path)
        _point(tensor, _from_root(extent.path), extent.offset, extent.length)
    if held := large_tensors(model):
        with spill.open("xb") as target:
            move(held, model_path, target, _from_root(spill))
    # A message never gives back the memory of a field that was cleared.
    light: ModelProto = ModelProto.FromString(model.SerializeToString())
    return light


def _from_root(path: Path) -> str:
    return str(path.resolve().relative_to(ROOT))


def digest(tensor: TensorProto, model_path: Path) -> bytes:
    """A hash of an external tensor's bytes."""
    hashed = hashlib.sha256()
    for piece in _pieces(locate(tensor, model_path)):
        hashed.update(piece)
    return hashed.digest()


def _pieces(extent: Extent) -> Iterator[bytes]:
    with extent.path.open("rb") as source:
        source.seek(extent.offset)
        for done in range(0, extent.length, _PIECE):
            yield source.read(min(_PIECE, extent.length - done))
