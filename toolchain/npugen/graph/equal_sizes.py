"""Which dynamic axes of a graph are equally long in every run that succeeds.

It follows symbolic sizes from the graph's inputs through its nodes. That two inputs give an axis
one name counts for nothing, as no host enforces it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from npugen.graph.errors import Unsupported
from npugen.graph.model import Graph, Node, TensorType
from npugen.graph.nodes import sizes
from npugen.graph.nodes.sizes import Call, Size, Sum
from npugen.graph.nodes.symbolic import Input
from npugen.graph.nodes.table import NodeTable

# A tensor with more elements than this holds no shape.
_MOST_SIZES = 16


class EqualSizes:
    def __init__(
        self,
        graph: Graph,
        table: NodeTable,
        type_of: Callable[[str], TensorType],
        constant: Callable[[str], Any],
    ) -> None:
        self._table, self._type_of, self._constant = table, type_of, constant
        self._shapes: dict[str, list[Size] | None] = {}
        self._values: dict[str, Any] = {}
        self._stand_ins: dict[Size, Size] = {}
        # TensorFlow runs only the nodes that are fetched, so one node proves nothing of another.
        for node in graph.sorted_nodes() if graph.framework == "onnx" else ():
            with suppress(Unsupported):
                self._follow(node)

    def of(self, tensor: str) -> list[Size] | None:
        """Sizes that compare equal are equal. None if the rank is unknown."""
        if tensor not in self._shapes:
            declared = self._type_of(tensor).shape
            free = [sizes.variable() if size is None else size for size in declared or ()]
            self._shapes[tensor] = None if declared is None else free
        shape = self._shapes[tensor]
        return None if shape is None else list(map(sizes.resolve, shape))

    def _follow(self, node: Node) -> None:
        if (entry := self._table.get(node.type)) is None:
            return
        ports = zip(node.inputs, entry.port_names(len(node.inputs)), strict=True)
        inputs = [self._operand(t, port in entry.static) if t else None for t, port in ports]
        for tensor, result in zip(node.outputs, self._table.apply(node, inputs), strict=False):
            if isinstance(result, np.ndarray) and result.size <= _MOST_SIZES:
                self._values[tensor] = result
            declared = self._type_of(tensor).shape or [None] * len(result.shape)
            if len(declared) == len(result.shape):
                found = map(self._short, result.shape)
                pairs = zip(declared, found, strict=True)
                self._shapes[tensor] = [ours if size is None else size for size, ours in pairs]

    def _operand(self, tensor: str, is_static: bool) -> Any:
        dtype, shape = self._type_of(tensor).dtype, self.of(tensor)
        if is_static or (dtype and dtype.is_integer):
            value = self._values[tensor] if tensor in self._values else self._constant(tensor)
            if value is not None and value.size <= _MOST_SIZES:
                return value
        if shape is None:
            raise Unsupported("its rank is unknown")
        return Input(shape, dtype)

    def _short(self, size: Size) -> Size:
        """Clamps and quotients would nest ever deeper, so each gets a symbol."""
        terms = size.terms if isinstance(size, Sum) else ()
        if any(isinstance(x, Call) and x.function is not sizes.broadcast_size for x, _ in terms):
            return self._stand_ins.setdefault(size, sizes.variable())
        return size
