"""TensorFlow graphs as neutral graphs, through the protos that TensorBoard ships."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from numpy.typing import NDArray
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from npugen import seals
from npugen.atomic import refuse_overwriting, replacing
from npugen.graph.errors import ModelError
from npugen.graph.files import tensorflow_values as values
from npugen.graph.model import Graph, LazyAttrs, Node, Shape, TensorType
from npugen.graph.nodes.table import node_table
from npugen.runtime.dtypes import DType

_TEXT_SUFFIXES = (".pbtxt", ".txt", ".textproto", ".prototxt")
_BINARY_SUFFIXES = (".pb", ".meta")
_PORT = re.compile("[1-9][0-9]{0,5}")
_MOST_PORTS = 1 << 20
_OUTPUT_COUNTS = {"Unpack": "num", "Split": "num_split", "SplitV": "num_split"}
_RESULT_DTYPE_ATTRS = ("dtype", "DstT", "out_type", "output_type", "Tparams")
_DEFAULT_RESULT_DTYPES = {
    "ResizeBilinear": DType.FLOAT32,
    **dict.fromkeys(("Rank", "Shape", "Size"), DType.INT32),
    **dict.fromkeys(("ArgMax", "ArgMin", "Where"), DType.INT64),
}
_TESTS = ("Less", "Greater", "Equal", "NotEqual", "Logical", "IsNan", "IsInf", "IsFinite")
_SHAPED_SOURCES = ("Placeholder", "PlaceholderWithDefault", "Variable", "VariableV2")
_IMAGE_OPS = ("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "ResizeBilinear")
# Up to this producer version, a placeholder's empty shape means an unknown one.
_LAST_WITHOUT_SCALARS = 21
# What the names of the node table call an input that is not of the node's type `T`.
_UNTYPED_PORTS = ("condition", "indices")
_DEFAULT_PREFIX = "Npugen"


def read(path: Path, content: bytes) -> TensorFlowGraph | None:
    parsed = _parse(content)
    return parsed and TensorFlowGraph(path, *parsed)


def _parse(content: bytes) -> tuple[Any, bool] | None:
    """The message, and whether it is written as text."""
    for is_text in (False, True):
        for kind in (GraphDef, MetaGraphDef):
            with suppress(DecodeError, UnicodeDecodeError, text_format.ParseError):
                if is_text:
                    text = content.decode(json.detect_encoding(content))
                    message = text_format.Parse(text, kind())
                else:
                    message = kind.FromString(content)
                nodes = _graph_def(message).node
                if nodes and all(node.op and node.name and ":" not in node.name for node in nodes):
                    return message, is_text
    return None


def _graph_def(message: Any) -> Any:
    return message.graph_def if isinstance(message, MetaGraphDef) else message


class TensorFlowGraph(Graph):
    """A tensor is `NODE` or `NODE:PORT` as read, and keeps that name when a fused node takes it
    over; edges are spelled anew on writing. The outputs are the nodes that nothing consumes, and
    those that a signature, a collection or a colocation mentions.
    """

    framework = "tensorflow"
    dtype_codes = values.DTYPES

    def __init__(self, path: Path, message: Any, is_text: bool = False) -> None:
        sources = _graph_def(message).node
        super().__init__(path, (_read_node(source, k) for k, source in enumerate(sources)))
        self.message, self.is_text = message, is_text
        self._table = node_table(self.framework, self.opset)
        self._original = {node.name: node for node in self.nodes}
        if len(self._original) < len(self.nodes):
            twin = next(node for node in self.nodes if self._original[node.name] is not node)
            raise ModelError(f"{path} is damaged: two nodes are named '{twin.name}'")
        for tensor in self.consumers:
            if tensor not in self.producers:
                self._add_port(tensor)
        mentioned = {name.partition(":")[0] for name in self._mentions()}
        for node in self.nodes:
            if node.name in mentioned or not any(map(self.consumers.get, node.outputs)):
                self.outputs.update(node.outputs)

    def _add_port(self, tensor: str) -> None:
        name, _, port = tensor.partition(":")
        if name not in self._original or not _PORT.fullmatch(port):
            raise ModelError(
                f"{self.path} is cut short or damaged: {next(iter(self.consumers[tensor]))} "
                f"reads '{tensor}', which is not in the graph"
            )
        node = self._original[name]
        node.outputs += [f"{name}:{k}" for k in range(len(node.outputs), int(port) + 1)]
        self.producers.update(dict.fromkeys(node.outputs, node))

    def _mentions(self) -> Iterator[str]:
        for node in self.nodes:
            if "_class" in node.source.attr:
                for name in node.source.attr["_class"].list.s:
                    yield name.decode(errors="replace").removeprefix("loc:@")
        if isinstance(self.message, MetaGraphDef):
            meta = self.message
            parts = [*meta.collection_def.values(), *meta.signature_def.values(), meta.saver_def]
            for part in (*parts, *meta.asset_file_def):
                yield from _strings_in(part.SerializeToString())

    def is_literal(self, tensor: str) -> bool:
        return tensor in self.producers and self.producers[tensor].type == "Const"

    def literal(self, tensor: str, limit: int) -> NDArray[Any] | None:
        node = self.producers[tensor]
        stored = node.source.attr["value"].tensor if "value" in node.source.attr else None
        if stored is None or stored.dtype not in values.DTYPES:
            return None
        if math.prod(dim.size for dim in stored.tensor_shape.dim) > limit:
            return None
        try:
            return values.to_array(stored)
        except ValueError as error:
            raise ModelError(f"{self.path} is damaged: {node} does not fill its shape") from error

    def declared_type(self, tensor: str) -> TensorType:
        if tensor in self.new_types:
            return self.new_types[tensor]
        node = self.producers[tensor]
        return TensorType(self._dtype(tensor, node), self._shape(node, node.outputs.index(tensor)))

    def _dtype(self, tensor: str, node: Node) -> DType | None:
        if node.type.startswith(_TESTS):
            return DType.BOOL
        attrs = node.source.attr
        for name in _RESULT_DTYPE_ATTRS:
            if name in attrs and tensor == node.name:
                return values.DTYPES.get(attrs[name].type)
        if node.type == "TopKV2" and tensor != node.name:
            return (
                values.DTYPES.get(attrs["index_type"].type)
                if "index_type" in attrs
                else DType.INT32
            )
        if node.type == "Range" and "Tidx" in attrs:
            return values.DTYPES.get(attrs["Tidx"].type)
        if node.type in _DEFAULT_RESULT_DTYPES:
            return _DEFAULT_RESULT_DTYPES[node.type]
        # Only of a node in the table is it known what `T` is the type of.
        users = [user for user in self.consumers.get(tensor, ()) if user.source is not None]
        typed = [node] if self._knows(node) else []
        typed += [user for user in users if tensor in self._inputs_of_type_t(user)]
        # Of other nodes it is mostly the type of the result, and of the first input.
        typed += [node, *(u for u in users if u.inputs[:1] == [tensor] and not self._knows(u))]
        codes = (each.source.attr["T"].type for each in typed if "T" in each.source.attr)
        return values.DTYPES.get(next(codes, 0))

    def _knows(self, node: Node) -> bool:
        return self._table.get(node.type) is not None

    def _inputs_of_type_t(self, node: Node) -> list[str]:
        entry = self._table.get(node.type)
        if entry is None:
            return []
        ports = zip(node.inputs, entry.inputs, strict=False)
        return [t for t, port in ports if port not in (*entry.static, *_UNTYPED_PORTS)]

    def _shape(self, node: Node, port: int) -> Shape | None:
        attrs = node.source.attr
        if "_output_shapes" in attrs and port < len(attrs["_output_shapes"].list.shape):
            return values.to_shape(attrs["_output_shapes"].list.shape[port])
        if node.type == "Const" and "value" in attrs:
            return values.to_shape(attrs["value"].tensor.tensor_shape)
        if node.type == "ReadVariableOp" and node.inputs:
            handle = self.producers[node.inputs[0]]
            attrs = handle.source.attr if handle.type == "VarHandleOp" else {}
        elif node.type not in _SHAPED_SOURCES:
            return (None,) * 4 if node.type in _IMAGE_OPS else None
        shape = values.to_shape(attrs["shape"].shape) if "shape" in attrs else None
        return None if shape == () and self._cannot_declare_scalar(node) else shape

    def _cannot_declare_scalar(self, node: Node) -> bool:
        is_old = _graph_def(self.message).versions.producer <= _LAST_WITHOUT_SCALARS
        return node.type == "Variable" or (node.type == "Placeholder" and is_old)

    def node_type(self, origin: str) -> str:
        return origin

    def check_output(self, path: Path, fused_types: Collection[str] = ()) -> None:
        refuse_overwriting(path, [self.path])
        seals.refuse_replacing(path, lambda: self._is_made_from_this(path, fused_types))

    def _is_made_from_this(self, path: Path, fused_types: Collection[str]) -> bool:
        """Whether the file is an unsealed copy of this graph, or this graph with fused nodes."""
        content = path.read_bytes()
        if seals.was_sealed(content) or not (parsed := _parse(content)):
            return False
        known = {(node.name, node.op) for node in _graph_def(self.message).node}
        new = {node.op for node in _graph_def(parsed[0]).node if (node.name, node.op) not in known}
        new -= {"Identity", "IdentityN"}
        if not new:
            return bool(parsed[0] == self.message)
        return all(op in fused_types or op.startswith(_DEFAULT_PREFIX) for op in new)

    def save(self, path: Path) -> None:
        refuse_overwriting(path, [self.path])
        message, suffix = self.to_proto(), path.suffix.lower()
        is_text = suffix in _TEXT_SUFFIXES or (self.is_text and suffix not in _BINARY_SUFFIXES)
        with replacing(path) as stream:
            if is_text:
                stream.write(text_format.MessageToString(message).encode())
                seals.TEXT.append(stream)
            else:
                stream.write(message.SerializeToString(deterministic=True))
                seals.seal_outside(stream)

    def to_proto(self) -> Any:
        message = type(self.message)()
        message.CopyFrom(self.message)
        written = _graph_def(message).node
        del written[:]
        rewired = {user for tensor in self.new_types for user in self.consumers.get(tensor, ())}
        for node in sorted(self.nodes, key=lambda node: node.position):
            if node.source is None:
                written.append(self._write_fused(node))
            else:
                written.append(node.source)
                if node in rewired:
                    self._respell(written[-1])
        names = dict.fromkeys(t.partition(":")[0] for t in self.new_types if t in self.outputs)
        replaced = (self._original[name] for name in names)
        written.extend(self._stand_in(node) for node in replaced if node not in self.nodes)
        return message

    def _spell(self, tensor: str) -> str:
        node = self.producers[tensor]
        port = node.outputs.index(tensor)
        return f"{node.name}:{port}" if port else node.name

    def _respell(self, written: Any) -> None:
        for k, edge in enumerate(written.input):
            tensor = edge.removeprefix("^").removesuffix(":0")
            if tensor in self.new_types:
                is_control = edge.startswith("^")
                written.input[k] = (
                    f"^{self.producers[tensor].name}" if is_control else self._spell(tensor)
                )

    def _write_fused(self, node: Node) -> Any:
        written = NodeDef(name=node.name, op=node.type, device=node.device)
        written.input.extend(self._spell(tensor) for tensor in node.inputs if tensor)
        written.input.extend(dict.fromkeys(f"^{self.producers[t].name}" for t in node.after))
        for name, value in node.attrs.items():
            values.write_attr(written.attr[name], value)
        if node.description:
            written.attr["_description"].s = node.description.encode()
        return written

    def _stand_in(self, old: Node) -> Any:
        """An identity that keeps the name of a replaced node, for those who fetch it."""
        tensors = [f"{old.name}:{k}" if k else old.name for k in range(len(old.outputs))]
        written = NodeDef(name=old.name, input=map(self._spell, tensors), device=old.device)
        codes = [values.CODES[self.new_types[tensor].dtype or DType.FLOAT32] for tensor in tensors]
        if len(tensors) == 1:
            written.op, written.attr["T"].type = "Identity", codes[0]
        else:
            written.op, written.attr["T"].list.type[:] = "IdentityN", codes
        return written


def _read_node(source: Any, position: int) -> Node:
    name, kind, edges = source.name, source.op, source.input[:]
    inputs = [edge.removesuffix(":0") for edge in edges if not edge.startswith("^")]
    attrs = LazyAttrs(_read_attrs, source)
    node = Node(name, kind, inputs, [name], name.rpartition("/")[0], position, attrs, source)
    node.device = source.device
    if len(inputs) < len(edges):
        node.after = tuple(edge[1:] for edge in edges if edge.startswith("^"))
    if _OUTPUT_COUNTS.get(kind, "") in source.attr:
        count = min(source.attr[_OUTPUT_COUNTS[kind]].i, _MOST_PORTS)
        node.outputs += [f"{name}:{k}" for k in range(1, count)]
    return node


def _read_attrs(source: Any) -> dict[str, Any]:
    """Private attributes, which start with an underscore, do not change what a node computes."""
    attrs = source.attr
    return {name: values.read_attr(attrs[name]) for name in sorted(attrs) if name[:1] != "_"}


def _strings_in(content: bytes) -> Iterator[str]:
    """Every string in a message of any type, since collections hold serialised messages."""
    pending = [content]
    while pending:
        with suppress(DecodeError):
            for field in UnknownFieldSet(Empty.FromString(pending.pop())):
                if isinstance(field.data, bytes) and field.data:
                    pending.append(field.data)
                    yield field.data.decode(errors="replace")
