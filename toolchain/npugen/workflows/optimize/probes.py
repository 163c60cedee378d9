"""The shapes and the values of a model's inner tensors, from ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from npugen.graph.files.onnx import OnnxGraph
from npugen.graph.files.onnx_output import DOMAIN
from npugen.graph.model import Node
from npugen.workflows.optimize.feeds import Feed
from npugen.workflows.optimize.runner import Host, frugal

Shapes = Mapping[str, tuple[int, ...]]


def shapes_of(host: Host, source: ModelProto, tensors: Sequence[str]) -> Callable[[Feed], Shapes]:
    model, names = ModelProto(), [f"npugen.shape.{k}" for k in range(len(tensors))]
    model.CopyFrom(source)
    for tensor, name in zip(tensors, names, strict=True):
        model.graph.node.append(helper.make_node("Shape", [tensor], [name]))
        model.graph.output.add(name=name)
    session = host.open(model, is_optimized=False, prepare=frugal)
    return lambda feed: {
        tensor: tuple(shape.tolist())
        for tensor, shape in zip(tensors, session.run(feed, names), strict=False)
    }


def part_of(
    source: ModelProto,
    name: str,
    nodes: Iterable[NodeProto],
    inputs: Iterable[ValueInfoProto],
    outputs: Iterable[str],
    weights: Iterable[TensorProto],
) -> ModelProto:
    """A model of some nodes of another."""
    results = [ValueInfoProto(name=tensor) for tensor in outputs]
    graph = helper.make_graph(list(nodes), name, list(inputs), results, list(weights))
    opsets = {DOMAIN: 1} | {each.domain: each.version for each in source.opset_import}
    return ModelProto(
        ir_version=max(source.ir_version, 4),
        opset_import=[helper.make_opsetid(*each) for each in opsets.items()],
        functions=source.functions,
        graph=graph,
    )


def as_input(name: str, array: Any) -> ValueInfoProto:
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, code, array.shape)


class Replay:
    """Runs a model a piece at a time, and holds only the tensors that later pieces read."""

    def __init__(self, host: Host, graph: OnnxGraph, feed: Feed) -> None:
        self._host, self._graph, self._feed = host, graph, feed
        self._order, self._done = graph.sorted_nodes(), set[Node]()
        self._held: Feed = {}

    def values(self, tensors: Iterable[str]) -> Feed:
        """Of those that are no initializers. It is quickest if they are asked for in order."""
        graph, known = self._graph, self._feed | self._held
        wanted = [t for t in dict.fromkeys(tensors) if t in known or t in graph.producers]
        needed, nodes = set(wanted) - known.keys(), []
        for node in reversed(self._order):
            if not needed.isdisjoint(node.outputs):
                nodes.append(node)
                needed.update(tensor for tensor in node.needs if tensor not in known)
        if nodes:
            self._done.update(nodes)
            made = [tensor for node in nodes for tensor in node.outputs if tensor]
            fetched = [t for t in made if t in wanted or self._is_still_read(t)]
            known |= self._run(nodes[::-1], known, set(made), fetched)
        self._held = {
            t: x for t, x in known.items() if self._is_still_read(t) and isinstance(x, np.ndarray)
        }
        return {tensor: known[tensor] for tensor in wanted}

    def _is_still_read(self, tensor: str) -> bool:
        return not self._done.issuperset(self._graph.consumers.get(tensor, ()))

    def _run(self, nodes: Sequence[Node], known: Feed, made: set[str], fetched: list[str]) -> Feed:
        graph = self._graph
        read = dict.fromkeys(t for node in nodes for t in node.needs if t not in made)
        feed = {tensor: known[tensor] for tensor in read if tensor in known}
        weights = (graph.initializers[t] for t in read if t not in feed and t in graph.initializers)
        inputs = (as_input(*item) for item in feed.items())
        model = part_of(
            graph.model, "piece", (node.source for node in nodes), inputs, fetched, weights
        )
        session = self._host.open(model, is_optimized=False, prepare=frugal)
        return dict(zip(fetched, session.run(feed), strict=True))
