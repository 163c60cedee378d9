"""ONNX models as neutral graphs."""

from __future__ import annotations

import ast
import math
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper

from npugen import seals
from npugen.graph.errors import ModelError
from npugen.graph.files import onnx_data
from npugen.graph.files.onnx_functions import Definitions, subgraphs
from npugen.graph.files.onnx_output import DOMAIN, OnnxOutput
from npugen.graph.match import Region
from npugen.graph.model import Graph, LazyAttrs, Node, Shape, TensorType, unique_name
from npugen.graph.values import short_decimal
from npugen.runtime.dtypes import DType

CODES = {dtype: helper.np_dtype_to_tensor_dtype(dtype.numpy) for dtype in DType}
_DTYPES: dict[int, DType] = {code: dtype for dtype, code in CODES.items()}
_DEFAULT_DOMAINS = ("", "ai.onnx")
_SCOPES_KEY = "pkg.torch.onnx.name_scopes"
# Shape inference reads the values of initializers up to this many elements.
SHAPE_SIZED = 64
# Copying a node takes about as long as passing this many weights through inference.
_ELEMENTS_A_NODE = 100
# Before this IR version, every initializer had to be listed as an input, and none could be fed.
_FEEDS_INITIALIZERS = 4


def read(path: Path, content: bytes) -> OnnxGraph | None:
    try:
        model = ModelProto.FromString(seals.ONNX.strip(content))
    except DecodeError:
        return None
    # The opsets follow the graph in the file, so a cut between the two loses them.
    if not model.HasField("graph") or not model.graph.output or not model.opset_import:
        return None
    return OnnxGraph(path, model)


class OnnxGraph(Graph):
    """A node of another domain than the default has the type `DOMAIN.TYPE`."""

    framework = "onnx"
    dtype_codes = _DTYPES

    def __init__(self, path: Path, model: ModelProto) -> None:
        opsets = [each.version for each in model.opset_import if each.domain in _DEFAULT_DOMAINS]
        nodes = (self._read_node(source, k) for k, source in enumerate(model.graph.node))
        super().__init__(path, nodes, max(opsets, default=0))
        if not all(isinstance(tensor, str) for tensor in (*self.producers, *self.consumers)):
            raise ModelError(f"{path} is damaged: the name of a tensor is not text")
        self.model = model
        self.root = self
        self.new_functions: list[onnx.FunctionProto] = []
        self._narrowed: dict[tuple[str, DType], str] = {}
        self._calls: dict[Node, NodeProto] = {}
        self.outputs = {output.name for output in model.graph.output}
        self.outputs |= {each.tensor_name for each in model.graph.quantization_annotation}
        self.initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        self.inputs = {
            each.name: each
            for each in model.graph.input
            if model.ir_version >= _FEEDS_INITIALIZERS or each.name not in self.initializers
        }
        self.data_files = {
            onnx_data.locate(tensor, path).path for tensor in onnx_data.external_tensors(model)
        }

    def _read_node(self, source: NodeProto, position: int) -> Node:
        name, kind = source.name, source.op_type
        if not isinstance(name, str) or not isinstance(kind, str):
            raise ModelError(f"the model is damaged: the name of node {position} is not text")
        if not source.output:
            raise ModelError(f"the model is damaged: the node '{name}' has no output")
        if source.domain not in _DEFAULT_DOMAINS:
            kind = f"{source.domain}.{kind}"
        scope = name.rpartition("/")[0]
        for entry in source.metadata_props:
            if entry.key == _SCOPES_KEY:
                scope = _module_path(entry.value.rpartition(",")[0]) or scope
        node = Node(name, kind, source.input[:], source.output[:], scope, position, {}, source)
        if any(each.ref_attr_name for each in source.attribute):
            node.type += " with its caller's attributes"
        if source.attribute:
            node.attrs = LazyAttrs(self._read_attrs, source)
            node.captures = tuple(dict.fromkeys(_captures(source)))
        return node

    def _read_attrs(self, source: NodeProto) -> dict[str, Any]:
        return {each.name: self._read_attr(each) for each in source.attribute[:]}

    def _read_attr(self, attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.INT if attribute.name in ("to", "dtype", "output_dtype"):
                return _DTYPES.get(attribute.i, attribute.i)
            case AttributeProto.INT:
                return attribute.i
            case AttributeProto.INTS:
                return tuple(attribute.ints[:])
            case AttributeProto.FLOAT:
                return short_decimal(attribute.f)
            case AttributeProto.FLOATS:
                return tuple(map(short_decimal, attribute.floats))
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return tuple(text.decode(errors="replace") for text in attribute.strings)
            case AttributeProto.TENSOR if attribute.t.data_type in _DTYPES:
                return onnx_data.to_array(attribute.t, self.path)
        return attribute.SerializeToString()

    def is_taken(self, tensor: str) -> bool:
        return super().is_taken(tensor) or tensor in self.initializers or tensor in self.inputs

    def is_literal(self, tensor: str) -> bool:
        if tensor in self.producers:
            return self.producers[tensor].type == "Constant"
        return tensor in self.initializers and tensor not in self.inputs

    def stored(self, tensor: str) -> TensorProto | None:
        """A literal as the file has it."""
        if not self.is_literal(tensor):
            return None
        stored: TensorProto | None = self.initializers.get(tensor)
        if stored is not None:
            return stored
        value = self.literal(tensor, SHAPE_SIZED)
        return None if value is None else onnx.numpy_helper.from_array(value, tensor)

    def literal(self, tensor: str, limit: int) -> NDArray[Any] | None:
        stored = self.initializers.get(tensor)
        if stored is None:
            for attribute in self.producers[tensor].source.attribute:
                if attribute.name in ("value_float", "value_floats", "value_int", "value_ints"):
                    dtype = np.float32 if "float" in attribute.name else np.int64
                    return np.array(helper.get_attribute_value(attribute), dtype)
                stored = attribute.t
        if stored is None or stored.data_type not in _DTYPES or math.prod(stored.dims) > limit:
            return None
        return onnx_data.to_array(stored, self.path)

    def declared_type(self, tensor: str) -> TensorType:
        if tensor in self.initializers and tensor not in self.inputs:
            stored = self.initializers[tensor]
            return TensorType(_DTYPES.get(stored.data_type), tuple(stored.dims))
        known = tensor_type(self._inferred[tensor]) if tensor in self._inferred else TensorType()
        node = self.producers.get(tensor)
        if known.shape is None and node and node.type in ("Conv", "ConvTranspose"):
            return TensorType(known.dtype, self._convolved_shape(node))
        return known

    def _convolved_shape(self, node: Node) -> Shape | None:
        """ONNX gives up where the input's rank is unknown, though the weights tell much."""
        name = node.inputs[1] if len(node.inputs) > 1 else ""
        if self.is_literal(name):
            weights = self.declared_type(name).shape
        else:
            weights = tensor_type(self._inferred[name]).shape if name in self._inferred else None
        if weights is None or len(weights) < 3:
            return None
        channels, group = weights[0], node.attrs.get("group", 1)
        if node.type == "ConvTranspose":
            channels = weights[1] and weights[1] * group
        return (None, channels, *(None,) * (len(weights) - 2))

    def axis_names(self, tensor: str) -> Sequence[str]:
        info = self._inferred.get(tensor)
        names = [dim.dim_param for dim in info.type.tensor_type.shape.dim] if info else []
        # Inference makes up such a name for each size that it cannot tell.
        return ["" if name.startswith("unk__") else name for name in names]

    @cached_property
    def _inferred(self) -> dict[str, onnx.ValueInfoProto]:
        """ONNX's own inference."""
        model = self.model if self._is_light() else self._without_weights()
        with suppress(
            onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError
        ):
            computes_shapes = "Shape" in {node.type for node in self.nodes}
            model = onnx.shape_inference.infer_shapes(model, data_prop=computes_shapes)
        graph = model.graph
        return {each.name: each for each in chain(graph.value_info, graph.output, graph.input)}

    def _is_light(self) -> bool:
        """Whether inference may read all the weights, at less cost than a copy of the nodes."""
        if self.data_files or not self.inputs.keys().isdisjoint(self.initializers):
            return False
        elements = sum(math.prod(tensor.dims) for tensor in self.initializers.values())
        return elements <= _ELEMENTS_A_NODE * len(self.nodes)

    def _without_weights(self) -> ModelProto:
        original = self.model.graph
        outline = ModelProto(
            ir_version=max(self.model.ir_version, _FEEDS_INITIALIZERS),
            opset_import=self.model.opset_import,
            functions=self.model.functions,
        )
        graph = outline.graph
        for part in ("node", "output", "value_info", "sparse_initializer"):
            getattr(graph, part).extend(getattr(original, part))
        graph.input.extend(self.inputs.values())
        for name, tensor in self.initializers.items():
            if name in self.inputs:
                continue
            if math.prod(tensor.dims) > SHAPE_SIZED:
                dims = list(tensor.dims)
                graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, dims))
            elif tensor.data_location == TensorProto.EXTERNAL:
                value = onnx_data.to_array(tensor, self.path)
                graph.initializer.append(onnx.numpy_helper.from_array(value, name))
            else:
                graph.initializer.append(tensor)
        return outline

    def node_type(self, origin: str) -> str:
        return f"{DOMAIN}.{origin}"

    def bodies(self) -> Iterator[Graph]:
        from npugen.graph.files.onnx_bodies import bodies_of

        return bodies_of(self)

    def replace_subgraph(self, node: Node, attribute: str, graph: GraphProto) -> None:
        source = NodeProto()
        source.CopyFrom(node.source)
        next(each for each in subgraphs(source) if each.name == attribute).g.CopyFrom(graph)
        formerly, node.source = node.needs, source
        node.captures = tuple(dict.fromkeys(_captures(source)))
        for tensor in formerly:
            self.consumers[tensor].pop(node, None)
        self.add(node)
        self.remove_unused(self.producers[t] for t in formerly if t in self.producers)
        self.is_changed = True

    def holds_exactly(self, tensor: str, dtype: DType) -> bool:
        is_weight = tensor in self.initializers and self.is_literal(tensor)
        value = self.literal(tensor, sys.maxsize) if is_weight else None
        with np.errstate(all="ignore"):
            # Most weights that do not fit show it at once.
            parts = () if value is None else (value.ravel()[:64], value)
            return bool(parts) and all((x.astype(dtype.numpy) == x).all() for x in parts)

    def narrow(self, tensor: str, dtype: DType) -> str:
        if (tensor, dtype) not in self._narrowed:
            self._narrowed[tensor, dtype] = unique_name(f"{tensor}:{dtype}", self.is_taken)
        return self._narrowed[tensor, dtype]

    def define(self, node: Node, region: Region, narrowed: Collection[str]) -> None:
        call = self._calls[node] = write_node(node)
        widened = {t: CODES[dtype] for t in narrowed if (dtype := self.declared_type(t).dtype)}
        self.root.definitions.define(call, region, widened)

    @cached_property
    def definitions(self) -> Definitions:
        return Definitions(self.model)

    def output_at(self, path: Path) -> OnnxOutput:
        return OnnxOutput(path, self.model, self.path, self.data_files)

    def check_output(self, path: Path, fused_types: Collection[str] = ()) -> None:
        output = self.output_at(path)
        output.check(lambda model: output.is_fusion(model) or output.is_copy(model))

    def save(self, path: Path) -> None:
        self.output_at(path).write(self.to_proto())

    def to_proto(self) -> ModelProto:
        """The model as it now is. Its external data is still beside `self.path`."""
        model = ModelProto()
        model.CopyFrom(self.model)
        graph = model.graph
        del graph.node[:]
        graph.node.extend(self._calls.get(x) or write_node(x) for x in self.sorted_nodes())
        if self.is_changed:
            self._record_changes(model)
        if self.is_changed and self.root is self:
            self._record_functions(model)
        return model

    def _record_functions(self, model: ModelProto) -> None:
        changed = {(x.domain, x.name, x.overload): x for x in self.new_functions}
        for function in model.functions:
            if (key := (function.domain, function.name, function.overload)) in changed:
                function.CopyFrom(changed[key])
        self.definitions.add_to(model)
        if self.model.ir_version < _FEEDS_INITIALIZERS <= model.ir_version:
            # At the new version, a weight that is listed as an input could be fed.
            del model.graph.input[:]
            model.graph.input.extend(self.inputs.values())

    def _record_changes(self, model: ModelProto) -> None:
        graph = model.graph
        if all(each.domain != DOMAIN for each in model.opset_import):
            model.opset_import.add(domain=DOMAIN, version=1)

        def is_gone(entry: TensorProto | onnx.ValueInfoProto) -> bool:
            name = entry.name
            is_held = name in self.producers or name in self.inputs or name in self.outputs
            return not is_held and name in self.consumers and not self.consumers[name]

        for entries in (graph.initializer, graph.input, graph.value_info):
            # A stable sort moves no weights, and leaves one slice to delete.
            doomed = sum(map(is_gone, entries))
            entries.sort(key=is_gone)
            del entries[len(entries) - doomed :]
        for (tensor, dtype), name in self._narrowed.items():
            value = onnx_data.to_array(self.initializers[tensor], self.path)
            graph.initializer.append(onnx.numpy_helper.from_array(value.astype(dtype.numpy), name))
        # ONNX's inference stops at a node that it does not know, unless told its result.
        known = {each.name for each in (*graph.value_info, *graph.output)}
        graph.value_info.extend(
            described(*item) for item in self.new_types.items() if item[0] not in known
        )


def tensor_type(info: onnx.ValueInfoProto) -> TensorType:
    stated = info.type.tensor_type
    dtype = _DTYPES.get(stated.elem_type)
    if not stated.HasField("shape"):
        return TensorType(dtype)
    sizes = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
        for dim in stated.shape.dim[:]
    ]
    return TensorType(dtype, tuple(sizes))


def described(tensor: str, known: TensorType) -> onnx.ValueInfoProto:
    stated = None if known.dtype is None else _type_proto(known.dtype, known.shape)
    return onnx.ValueInfoProto(name=tensor, type=stated)


@lru_cache(maxsize=256)
def _type_proto(dtype: DType, shape: Shape | None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(CODES[dtype], shape)


def write_node(node: Node) -> NodeProto:
    if node.source is None:
        return _write_fused(node)
    if node.source.output[:] == node.outputs:
        return node.source  # type: ignore[no-any-return]
    written = NodeProto()
    written.CopyFrom(node.source)
    written.output[:] = node.outputs
    return written


def _write_fused(node: Node) -> NodeProto:
    written = NodeProto(name=node.name, domain=DOMAIN, input=node.inputs, output=node.outputs)
    written.op_type = node.type.removeprefix(f"{DOMAIN}.")
    if node.description:
        written.doc_string = node.description
    for name, value in node.attrs.items():
        if isinstance(value, float):
            written.attribute.add(name=name, type=AttributeProto.FLOAT, f=value)
        elif isinstance(value, int):
            written.attribute.add(name=name, type=AttributeProto.INT, i=int(value))
        elif isinstance(value, str):
            written.attribute.add(name=name, type=AttributeProto.STRING, s=value.encode())
        # A list is an array, so that an empty one has a type too.
        elif value.dtype.kind == "f":
            written.attribute.add(name=name, type=AttributeProto.FLOATS, floats=value.tolist())
        else:
            written.attribute.add(name=name, type=AttributeProto.INTS, ints=value.tolist())
    return written


def _captures(node: NodeProto) -> Iterator[str]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield from free_names(attribute.g)
        elif attribute.type == AttributeProto.GRAPHS:
            for graph in attribute.graphs:
                yield from free_names(graph)


def free_names(graph: GraphProto) -> Iterator[str]:
    own = {each.name for each in graph.input} | {each.name for each in graph.initializer}
    own.update(name for node in graph.node for name in node.output)
    used = [name for node in graph.node for name in (*node.input, *_captures(node))]
    used += [output.name for output in graph.output]
    return (name for name in used if name and name not in own)


@lru_cache(maxsize=256)
def _module_path(modules: str) -> str:
    """PyTorch's dynamo exporter lists a node's modules, outermost first, each by its full name."""
    try:
        names = [str(name) for name in ast.literal_eval(modules + "]") if name]
    except (ValueError, SyntaxError, TypeError):
        return ""
    outer = ["", *names]
    return "/".join(name.removeprefix(f"{up}.") for up, name in zip(outer, names, strict=False))
