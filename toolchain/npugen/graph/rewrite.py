"""Puts one node in the place of a region."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from npugen.graph.errors import Miss
from npugen.graph.match import Region
from npugen.graph.model import Graph, Node, TensorType, unique_name
from npugen.graph.nodes.table import NodeTable

# TensorFlow closes its loops with this node, and such a cycle is no fault.
_BACK_EDGE = "NextIteration"


class Rewriter:
    """`replaced_by` has the fused node for each node that is gone or has lost an output."""

    def __init__(self, graph: Graph, table: NodeTable) -> None:
        self.graph, self._table = graph, table
        self.replaced_by: dict[Node, Node] = {}
        self._numbers = Counter[str]()

    def draft(self, region: Region, node_type: str, attrs: Mapping[str, Any]) -> Node:
        """The fused node, not yet named or in the graph, or a `Miss` if it cannot stand there."""
        graph = self.graph
        inner = region.nodes + self._makers_of(region.constants)
        after = [t for node in inner for t in node.after if graph.producers[t] not in region.nodes]
        devices = list(dict.fromkeys([node.device for node in region.nodes if node.device]))
        if len(devices) > 1:
            raise Miss(f"its nodes are on different devices, {devices[0]} and {devices[1]}")
        ends = [graph.producers[tensor] for tensor in region.outputs]
        inputs = list(region.inputs)
        while inputs and not inputs[-1]:
            inputs.pop()
        position = max([end.position for end in ends])
        node = Node("", node_type, inputs, list(region.outputs), "", position, attrs)
        node.after, node.device = tuple(dict.fromkeys(after)), "".join(devices)
        if self._makes_cycle(node, region, ends):
            raise Miss("replacing it would make a cycle, as an input depends on one of its outputs")
        if self._is_redundant(node, ends):
            raise Miss("it is already fused")
        return node

    def name(self, node: Node, wanted: str) -> None:
        node.name = self._unique(wanted)
        node.scope = node.name.rpartition("/")[0]

    def commit(self, node: Node, types: Sequence[TensorType]) -> int:
        """Put a draft in, and return how many nodes that leaves unused, which are removed."""
        graph = self.graph
        old = [graph.producers[tensor] for tensor in node.outputs]
        for tensor, known in zip(node.outputs, types, strict=True):
            # A node with further outputs may live on, and must not make this one too.
            former = graph.producers[tensor]
            spare = unique_name(f"{tensor}:replaced", graph.is_taken)
            former.outputs[former.outputs.index(tensor)] = spare
            graph.producers[spare] = former
            graph.new_types[tensor] = known
            self.replaced_by[former] = node
        graph.add(node)
        graph.is_changed = True
        if "_depths" in vars(self):
            self._place(node, min(self._depths[former] for former in old))
        removed = graph.remove_unused(old)
        self.replaced_by.update(dict.fromkeys(removed, node))
        return len(removed)

    def _makers_of(self, constants: Iterable[str]) -> list[Node]:
        """The nodes that constants are folded from, whose control edges must outlive them."""
        makers: dict[Node, None] = {}
        pending = list(constants)
        while pending:
            node = self.graph.producers.get(pending.pop())
            if node and node not in makers:
                makers[node] = None
                entry = self._table.get(node.type)
                if entry and not entry.shape_only:
                    pending += node.inputs
        return list(makers)

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self._names:
            self._numbers[name] += 1
            unique = f"{name}_{self._numbers[name]}"
        self._names.add(unique)
        return unique

    @cached_property
    def _names(self) -> set[str]:
        return {node.name for node in self.graph.nodes}

    def _is_redundant(self, node: Node, ends: Sequence[Node]) -> bool:
        """Nodes that outlived an earlier fusion for the sake of other outputs match again."""
        graph = self.graph
        is_used = any(graph.consumers.get(t) or t in graph.outputs for t in node.outputs)
        if is_used or all(len(end.outputs) == 1 for end in ends):
            return False
        users = (user for tensor in node.needs[:1] for user in graph.consumers[tensor])
        return any(user.type == node.type and user.needs == node.needs for user in users)

    def _makes_cycle(self, node: Node, region: Region, ends: Sequence[Node]) -> bool:
        producers = self.graph.producers
        read = {tensor for inner in region.nodes for tensor in inner.inputs}
        if len(set(ends)) == 1 and read.issuperset(filter(None, node.inputs)):
            return False
        floor = min(self._depths[end] for end in ends)
        pending, seen = node.needs, set()
        while pending:
            tensor = pending.pop()
            if tensor in region.outputs:
                return True
            source = producers.get(tensor)
            if source and source not in seen and self._depths[source] >= floor:
                seen.add(source)
                pending += [] if source.type == _BACK_EDGE else source.needs
        return False

    @cached_property
    def _depths(self) -> dict[Node, float]:
        """A number that grows along each edge, which keeps the search for a cycle local."""
        order = self.graph.sorted_nodes(cut_at=_BACK_EDGE)
        return {node: float(depth) for depth, node in enumerate(order)}

    def _place(self, node: Node, depth: float) -> None:
        graph, depths = self.graph, self._depths
        sources = (graph.producers[t] for t in node.needs if t in graph.producers)
        depths[node] = max([depth, *(math.nextafter(depths[s], math.inf) for s in sources)])
        pending = [node]
        while pending:
            moved = pending.pop()
            for user in (u for t in moved.outputs for u in graph.consumers.get(t, ())):
                if depths[user] <= depths[moved] and user.type != _BACK_EDGE:
                    depths[user] = math.nextafter(depths[moved], math.inf)
                    pending.append(user)
