"""The branches of `If` and the bodies of `Loop`, `Scan` and functions, as graphs of their own."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray
from onnx import FunctionProto, GraphProto, ModelProto, ValueInfoProto, helper

from npugen.graph.files.onnx import SHAPE_SIZED, OnnxGraph, described, free_names, tensor_type
from npugen.graph.files.onnx_functions import nodes_of, subgraphs
from npugen.graph.files.onnx_output import DOMAIN
from npugen.graph.model import Node, TensorType
from npugen.runtime.dtypes import DType

# A loop's body takes the turn and the condition before what it carries, and gives the condition.
_FIRST_CARRIED = 2


def bodies_of(outer: OnnxGraph) -> Iterator[Body]:
    calls: defaultdict[tuple[str, str, str], list[Node]] = defaultdict(list)
    for node in [node for node in outer.nodes if node.source is not None]:
        calls[node.source.domain, node.source.op_type, node.source.overload].append(node)
        for attribute in list(subgraphs(node.source)):
            yield _subgraph(outer, node, attribute.name, attribute.g)
    functions = [each for each in outer.root.model.functions if each.domain != DOMAIN]
    everywhere = Counter(
        (x.domain, x.op_type, x.overload) for x in (nodes_of(outer.root.model) if functions else ())
    )
    for function in functions:
        key = function.domain, function.name, function.overload
        # The types of its inputs are known only if all its calls are.
        if len(calls[key]) == everywhere[key] > 0:
            yield FunctionBody(outer, calls[key], function)


class Body(OnnxGraph):
    """`callers` are the nodes of the `outer` graph that run it."""

    def __init__(
        self, outer: OnnxGraph, callers: Sequence[Node], graph: GraphProto, opsets: Any
    ) -> None:
        model = ModelProto(
            ir_version=max(outer.model.ir_version, 4),
            opset_import=opsets,
            functions=outer.model.functions,
            graph=graph,
        )
        super().__init__(outer.path, model)
        self.outer, self.callers, self.root = outer, callers, outer.root


class Subgraph(Body):
    """What it reads from outside are further inputs, or initializers if they are literals."""

    def __init__(
        self,
        outer: OnnxGraph,
        caller: Node,
        attribute: str,
        source: GraphProto,
        carried: Sequence[TensorType] = (),
    ) -> None:
        self.attribute, self._source = attribute, source
        graph = GraphProto()
        graph.CopyFrom(source)
        for info, known in zip(graph.input[_FIRST_CARRIED:], carried, strict=False):
            if tensor_type(info).shape is None and known.dtype:
                info.CopyFrom(described(info.name, known))
        self.captured = list(dict.fromkeys(free_names(source)))
        for tensor in self.captured:
            if (stored := outer.stored(tensor)) is None:
                graph.input.append(described(tensor, outer.declared_type(tensor)))
            elif stored.external_data or math.prod(stored.dims) <= SHAPE_SIZED:
                graph.initializer.append(stored)
                graph.initializer[-1].name = tensor
            else:
                graph.initializer.add(name=tensor, data_type=stored.data_type, dims=stored.dims)
        super().__init__(outer, [caller], graph, outer.model.opset_import)

    def literal(self, tensor: str, limit: int) -> NDArray[Any] | None:
        return (self.outer.literal if tensor in self.captured else super().literal)(tensor, limit)

    def narrow(self, tensor: str, dtype: DType) -> str:
        return (self.outer.narrow if tensor in self.captured else super().narrow)(tensor, dtype)

    def _is_light(self) -> bool:
        return False

    def put_back(self) -> None:
        (caller,), graph = self.callers, self.to_proto().graph
        del graph.input[:]
        graph.input.extend(self._source.input)
        own = [each for each in graph.initializer if each.name not in self.captured]
        del graph.initializer[:]
        graph.initializer.extend(own)
        self.outer.replace_subgraph(caller, self.attribute, graph)


def _subgraph(outer: OnnxGraph, node: Node, attribute: str, source: GraphProto) -> Subgraph:
    """What a loop carries keeps its first shape, or else its rank, if one turn does."""
    firsts = [outer.declared_type(tensor) for tensor in node.inputs[_FIRST_CARRIED:]]
    ranks = [TensorType(dtype, shape and (None,) * len(shape)) for dtype, shape in firsts]
    for guess in (firsts, ranks) if node.type == "Loop" else ():
        body = Subgraph(outer, node, attribute, source, guess)
        results = [body.declared_type(each.name) for each in source.output[1:]]
        if all(_common(pair) == pair[0] for pair in zip(guess, results, strict=False)):
            return body
    dtypes = [TensorType(known.dtype) for known in firsts] if node.type == "Loop" else []
    return Subgraph(outer, node, attribute, source, dtypes)


class FunctionBody(Body):
    def __init__(self, outer: OnnxGraph, callers: Sequence[Node], source: FunctionProto) -> None:
        self._source = source
        inputs = []
        for k, name in enumerate(source.input):
            given = ["".join(caller.inputs[k : k + 1]) for caller in callers]
            types = [outer.declared_type(tensor) if tensor else TensorType() for tensor in given]
            inputs.append(described(name, _common(types)))
        outputs = [ValueInfoProto(name=name) for name in source.output]
        graph = helper.make_graph(source.node, source.name, inputs, outputs)
        super().__init__(outer, callers, graph, source.opset_import)

    def put_back(self) -> None:
        function, model = FunctionProto(), self.to_proto()
        function.CopyFrom(self._source)
        for field, content in (("node", model.graph.node), ("opset_import", model.opset_import)):
            function.ClearField(field)
            getattr(function, field).extend(content)
        self.root.new_functions.append(function)
        self.outer.is_changed = True


def _common(types: Sequence[TensorType]) -> TensorType:
    """What holds of all."""
    dtypes, shapes = {each.dtype for each in types}, [each.shape for each in types]
    dtype, known = dtypes.pop() if len(dtypes) == 1 else None, [x for x in shapes if x is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) > 1:
        return TensorType(dtype)
    columns = zip(*known, strict=True)
    return TensorType(dtype, tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in columns))
