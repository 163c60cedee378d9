"""The nodes that a fused node replaced, as a function that any runtime can run in its place.

Older releases of ONNX Runtime ignore a node's overload, and call the last function of its name.
So numbers are attributes of the node, and one function serves all nodes of the same structure.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TensorProto, helper
from onnx.numpy_helper import from_array

from npugen.graph.files.onnx_output import DOMAIN
from npugen.graph.match import Region

_WITH_FUNCTIONS, _WITH_OVERLOADS = 8, 10
_CARRIED = "_npugen_body"


def subgraphs(node: NodeProto) -> Iterator[AttributeProto]:
    return (each for each in node.attribute if each.type == AttributeProto.GRAPH)


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in subgraphs(node):
            yield from all_nodes(attribute.g.node)


def nodes_of(model: ModelProto) -> Iterator[NodeProto]:
    for holder in (model.graph, *model.functions):
        yield from all_nodes(holder.node)


class Definitions:
    """The functions of one model's fused nodes."""

    def __init__(self, model: ModelProto) -> None:
        self._opsets = [each for each in model.opset_import if each.domain != DOMAIN]
        own = [each for each in model.functions if each.domain == DOMAIN]
        # A node that was fused without a function must not get another's.
        self._known: dict[tuple[str, str], FunctionProto | None] = {
            (node.op_type, node.overload): None for node in nodes_of(model) if node.domain == DOMAIN
        }
        self._known |= {(each.name, each.overload): each for each in own}
        self.added: list[FunctionProto] = []

    def define(self, node: NodeProto, region: Region, widened: Mapping[str, int]) -> None:
        """Makes `node` a call. `widened` has the inputs that the body casts, with their types."""
        for number in count():
            overload = str(number or "")
            body = _Body(number)
            function = body.function(node, region, widened)
            function.opset_import.extend(self._opsets)
            if (node.op_type, overload) not in self._known:
                self._known[node.op_type, overload] = function
                self.added.append(function)
            if self._known[node.op_type, overload] == function:
                break
        if overload:
            node.overload = overload
        node.attribute.extend(body.arguments)

    def add_to(self, model: ModelProto) -> None:
        if not self.added:
            return
        # ONNX wants a function to stand before those that call it.
        others = list(model.functions)
        del model.functions[:]
        model.functions.extend(sorted([*others, *self.added], key=lambda x: x.domain != DOMAIN))
        has_overloads = any(function.overload for function in self.added)
        least = _WITH_OVERLOADS if has_overloads else _WITH_FUNCTIONS
        model.ir_version = max(model.ir_version, least)


class _Body:
    """`arguments` are the attributes that a call must have."""

    def __init__(self, overload: int) -> None:
        self._overload = overload
        self._nodes: list[NodeProto] = []
        self.arguments: list[AttributeProto] = []

    def function(
        self, call: NodeProto, region: Region, widened: Mapping[str, int]
    ) -> FunctionProto:
        inner = [tensor for node in region.nodes for tensor in node.outputs]
        tensors = dict.fromkeys([*region.inputs, *region.constants, *inner])
        # A subgraph reads tensors by their own names.
        keeps_names = any(node.captures for node in region.nodes)
        names = {t: t if keeps_names else f"t{k}" for k, t in enumerate(tensors)} | {"": ""}
        formal = []
        for k, tensor in enumerate(region.inputs):
            is_first = tensor and region.inputs.index(tensor) == k
            formal.append(names[tensor] if is_first and tensor not in widened else f"input{k}")
            if is_first and tensor in widened:
                cast = helper.make_node("Cast", formal[-1:], [names[tensor]], to=widened[tensor])
                self._nodes.append(cast)
        for tensor, value in region.constants.items():
            self._add(helper.make_node("Constant", [], [names[tensor]], value=from_array(value)))
        if self._overload:
            # A runtime that calls the wrong overload then refuses the model.
            mark = TensorProto(data_type=TensorProto.FLOAT, dims=[0])
            self._add(helper.make_node("Constant", [], ["overload"], value=mark))
        for node in region.nodes:
            inputs, outputs = ([names[t] for t in side] for side in (node.inputs, node.outputs))
            copy = helper.make_node(
                node.source.op_type, inputs, outputs, domain=node.source.domain or None
            )
            copy.attribute.extend(node.source.attribute)
            self._add(copy)
        function = FunctionProto(
            name=call.op_type,
            domain=DOMAIN,
            input=formal,
            output=[names[tensor] for tensor in region.outputs],
            attribute=[each.name for each in self.arguments],
            node=self._nodes,
        )
        if self._overload:
            function.overload = str(self._overload)
        return function

    def _add(self, node: NodeProto) -> None:
        for attribute in node.attribute:
            if attribute.type in (AttributeProto.FLOAT, AttributeProto.TENSOR):
                argument = AttributeProto()
                argument.CopyFrom(attribute)
                argument.name = f"{_CARRIED}{self._overload or ''}_{len(self.arguments)}"
                reference = AttributeProto(
                    name=attribute.name, type=attribute.type, ref_attr_name=argument.name
                )
                attribute.CopyFrom(reference)
                self.arguments.append(argument)
        self._nodes.append(node)
