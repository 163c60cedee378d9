"""Shape inference and constant folding: what is known of a graph's tensors without running it."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npugen.graph.equal_sizes import EqualSizes
from npugen.graph.errors import Unsupported
from npugen.graph.model import Graph, Node, Shape, TensorType
from npugen.graph.nodes import sizes, symbolic
from npugen.graph.nodes.table import node_table

# A larger constant counts as data: nothing is folded through it.
MOST_ELEMENTS = 1 << 20

# A question about a tensor yields those that it depends on, so no depth of graph recurses.
_Answer = Generator[tuple[Callable[[str], Any], str], Any, Any]


class Inference:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.table = node_table(graph.framework, graph.opset)
        self._values: dict[str, NDArray[Any] | None] = {}
        self._types: dict[str, TensorType] = {}
        self._answers: dict[Callable[[str], Any], dict[str, Any]] = {
            self._value: self._values,
            self._type: self._types,
        }

    def constant(self, tensor: str) -> NDArray[Any] | None:
        """The value of a literal, or of what is computed from literals and static shapes."""
        if tensor not in self._values and self.graph.is_literal(tensor):
            self._values[tensor] = self.graph.literal(tensor, MOST_ELEMENTS)
        value = self._values[tensor] if tensor in self._values else self._ask(self._value, tensor)
        return None if value is None or value.dtype == object else value

    def type(self, tensor: str) -> TensorType:
        return self._types.get(tensor) or self._ask(self._type, tensor)

    @cached_property
    def sizes(self) -> EqualSizes:
        """Of the graph as it is when first asked. Sizes are not followed through fused nodes."""
        return EqualSizes(self.graph, self.table, self.type, self.constant)

    @property
    def has_sizes(self) -> bool:
        """Whether `sizes`, which takes long on a large graph, has been worked out."""
        return "sizes" in vars(self)

    def _ask(self, question: Callable[[str], _Answer], tensor: str) -> Any:
        stack: list[tuple[dict[str, Any], str, _Answer]] = []
        while True:
            answers = self._answers[question]
            if tensor in answers:
                answer = answers[tensor]
            else:
                # This stands as the answer if a loop leads back here.
                answers[tensor] = None if answers is self._values else TensorType()
                stack.append((answers, tensor, question(tensor)))
                answer = None
            while stack:
                try:
                    question, tensor = stack[-1][2].send(answer)
                    break
                except StopIteration as done:
                    answers, tensor, _ = stack.pop()
                    answer = answers[tensor] = done.value
            else:
                return answer

    def _value(self, tensor: str) -> _Answer:
        """An array, in which a size that only a run can tell is an object."""
        if self.graph.is_literal(tensor):
            return self.graph.literal(tensor, MOST_ELEMENTS)
        node = self.graph.producers.get(tensor)
        entry = self.table.get(node.type) if node else None
        if node is None or entry is None or entry.contraction:
            return None
        inputs = []
        for name in node.inputs:
            value = None
            if name and entry.shape_only:
                value = _placeholder((yield self._type, name))
            elif name:
                value = yield self._value, name
            if name and value is None:
                return None
            inputs.append(value)
        result = self._apply(node, inputs, tensor)
        if not isinstance(result, np.ndarray) or result.size > MOST_ELEMENTS:
            return None
        with suppress(Unsupported):
            return result.astype(np.int64) if result.dtype == object else result
        return result

    def _type(self, tensor: str) -> _Answer:
        declared = self.graph.declared_type(tensor)
        node = self.graph.producers.get(tensor)
        entry = self.table.get(node.type) if node else None
        if node is None or entry is None:
            return declared
        is_rank_alone = set(declared.shape or ()) == {None} and not entry.is_pointwise
        if None not in declared and not is_rank_alone:
            return declared
        types = []
        for name in node.inputs:
            types.append((yield self._type, name) if name else None)
        if entry.is_pointwise and declared.dtype:
            return TensorType(declared.dtype, _broadcast([t.shape for t in types if t]))
        inputs = []
        with suppress(Unsupported):
            ports = entry.port_names(len(node.inputs))
            for name, port, known in zip(node.inputs, ports, types, strict=True):
                value = None
                if known and port in entry.static:
                    value = yield self._value, name
                if known and value is None and (value := _placeholder(known)) is None:
                    return declared
                inputs.append(value)
        result = self._apply(node, inputs, tensor)
        if result is None:
            return declared
        dtype = declared.dtype or (result.dtype if isinstance(result, symbolic.Tensor) else None)
        shape = tuple(size if isinstance(size, int) else None for size in result.shape)
        if declared.shape is not None:
            pairs = zip(declared.shape, shape, strict=False)
            merged = tuple(ours if size is None else size for size, ours in pairs)
            return TensorType(
                dtype, merged if len(shape) == len(declared.shape) else declared.shape
            )
        return TensorType(dtype, shape)

    def _apply(self, node: Node, inputs: list[Any], tensor: str) -> Any:
        try:
            return self.table.apply(node, inputs)[node.outputs.index(tensor)]
        except Unsupported:
            return None


def _placeholder(known: TensorType) -> symbolic.Tensor | None:
    if known.shape is None:
        return None
    return symbolic.Input([sizes.variable() if n is None else n for n in known.shape], known.dtype)


def _broadcast(shapes: list[Shape | None]) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or not known:
        return None
    rank = max(map(len, known))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in known), strict=True)
    return tuple(
        next((n for n in column if n not in (1, None)), None if None in column else 1)
        for column in columns
    )
