"""Writes an ONNX model and its external data, and tells whether what lies there may be replaced."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from npugen import seals
from npugen.atomic import is_one_of, refuse_overwriting, replacing
from npugen.graph.errors import ModelError
from npugen.graph.files import onnx_data
from npugen.graph.model import unique_name

DOMAIN = "npugen"


def is_fused(model: ModelProto) -> bool:
    return any(opset.domain == DOMAIN for opset in model.opset_import)


@dataclass
class OnnxOutput:
    """The file `path`, to be made from the model `source` that was read from `source_path`."""

    path: Path
    source: ModelProto
    source_path: Path
    source_data: set[Path]

    @cached_property
    def _data_path(self) -> Path:
        sources = [self.source_path, *self.source_data]
        return self.path.parent / unique_name(
            f"{self.path.name}.data", lambda name: is_one_of(self.path.parent / name, sources)
        )

    def write(self, model: ModelProto) -> None:
        """Points the model's external tensors at their new file."""
        refuse_overwriting(self.path, [self.source_path, *self.source_data])
        external = onnx_data.external_tensors(model) if self.source_data else []
        if self.source_data:
            # Weights that were narrowed go where the others are.
            old = {tensor.name for tensor in onnx_data.large_tensors(self.source)}
            external += [x for x in onnx_data.large_tensors(model) if x.name not in old]
        with replacing(self.path) as stream:
            if external:
                with replacing(self._data_path) as data:
                    onnx_data.move(external, self.source_path, data, self._data_path.name)
                    seals.TEXT.append(data)
                    stream.write(_serialize(model))
                    seals.ONNX.append(stream)
                    stream.flush()
                return
            stream.write(_serialize(model))
            if is_fused(model):
                seals.ONNX.append(stream)
            else:
                seals.seal_outside(stream)

    def check(self, is_recognised: Callable[[ModelProto], bool]) -> None:
        """Raise if a user's file is in the way. `is_recognised` judges a model with no seal."""
        refuse_overwriting(self.path, [self.source_path, *self.source_data])
        seals.refuse_replacing(
            self.path, lambda: self._unsealed is not None and is_recognised(self._unsealed)
        )
        if self.source_data:
            seals.refuse_replacing(self._data_path, self._is_data_of_unsealed)

    def is_fusion(self, model: ModelProto) -> bool:
        """Whether it is the source, with any weights, and fused nodes in place of some others."""
        ours, theirs = self.source.graph, model.graph
        known = {(node.name, node.op_type, *node.input) for node in ours.node}
        return (
            is_fused(model)
            and [each.name for each in ours.output] == [each.name for each in theirs.output]
            and all(
                node.domain == DOMAIN or (node.name, node.op_type, *node.input) in known
                for node in theirs.node
            )
        )

    def is_copy(self, model: ModelProto) -> bool:
        return _unplaced(model) == _unplaced(self.source) and self._has_source_weights(model)

    @cached_property
    def _unsealed(self) -> ModelProto | None:
        """The model that now lies at `path`, if it never had a seal."""
        try:
            content = self.path.read_bytes()
            return None if seals.was_sealed(content) else ModelProto.FromString(content)
        except (FileNotFoundError, DecodeError):
            return None

    def _is_data_of_unsealed(self) -> bool:
        """The data was written first, and ended with its last tensor."""
        if self._unsealed is None:
            return False
        try:
            tensors = onnx_data.external_tensors(self._unsealed)
            extents = [onnx_data.locate(tensor, self.path) for tensor in tensors]
        except ModelError:
            return False
        ends = [each.offset + each.length for each in extents if each.path == self._data_path]
        data = self._data_path.stat()
        return data.st_size == max(ends, default=None) and (
            data.st_mtime <= self.path.stat().st_mtime or self._has_source_weights(self._unsealed)
        )

    def _has_source_weights(self, model: ModelProto) -> bool:
        def weights(of: ModelProto, path: Path) -> set[tuple[str, bytes]]:
            tensors = onnx_data.external_tensors(of)
            return {(tensor.name, onnx_data.digest(tensor, path)) for tensor in tensors}

        try:
            return weights(model, self.path) <= weights(self.source, self.source_path)
        except ModelError:
            return False


def _unplaced(model: ModelProto) -> ModelProto:
    """A copy that does not say where its external tensors are."""
    copy = ModelProto()
    copy.CopyFrom(model)
    for tensor in onnx_data.external_tensors(copy):
        del tensor.external_data[:]
    return copy


def _serialize(model: ModelProto) -> bytes:
    try:
        return bytes(model.SerializeToString())
    except (EncodeError, ValueError) as error:
        raise ModelError("the model outgrows 2 GB; save it with external data first") from error
