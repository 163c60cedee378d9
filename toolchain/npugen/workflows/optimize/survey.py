"""Finds the regions of a model that are worth trying, from its dataflow and its profile."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress

from npugen.graph.files.onnx import OnnxGraph
from npugen.graph.inference import Inference
from npugen.graph.lift import Lifted, Piece, Unliftable, find_pieces, lift
from npugen.graph.lift.regions import piece_of
from npugen.graph.model import Node
from npugen.runtime.dtypes import DType
from npugen.workflows.optimize.feeds import Feed, doubled
from npugen.workflows.optimize.runner import HostError, Probe, Profile

# The host only relabels memory for these.
_FREE = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
# Nodes this many times smaller than a region's largest prepare its parameters, and stay outside.
_SMALLER = 8
# Tensors up to this size mostly hold shapes, which the host must be able to reason about.
_TINY = 64


class Survey:
    """`other_feed` has other sizes than `feed`, if the model has dynamic ones and runs at them."""

    def __init__(self, graph: OnnxGraph, probe: Probe, feed: Feed, profile: Profile) -> None:
        self.graph, self.inference, self.profile = graph, Inference(graph), profile
        self.live = {node: None for node in graph.sorted_nodes() if not self._is_constant(node)}
        nodes = [node for node in self.live if self._is_light(node)]
        tensors = dict.fromkeys(t for node in nodes for t in (*node.inputs, *node.outputs) if t)
        shapes_at = probe.shapes(list(tensors))
        self.shapes = shapes_at(feed)
        self.other_feed: Feed | None = None
        for only_ones in (False, True):
            other = doubled(graph, feed, only_ones)
            if not self.other_feed and any(other[n].shape != feed[n].shape for n in feed):
                with suppress(HostError):
                    shapes_at(other)
                    self.other_feed = other
        varying = self._of_varying_rank()
        self._ranks = {t: len(shape) for t, shape in self.shapes.items() if t not in varying}
        self._liftable = self._unclaimed(filter(self._lifts_alone, nodes))

    def seconds(self, nodes: Iterable[Node]) -> float:
        return sum(self.profile.seconds.get(t, 0) for node in nodes for t in node.outputs)

    def share(self, nodes: Iterable[Node]) -> float:
        return self.seconds(nodes) / (self.profile.total or 1)

    def _is_constant(self, node: Node) -> bool:
        return all(
            self.graph.is_literal(tensor) or self.inference.constant(tensor) is not None
            for tensor in filter(None, node.outputs)
        )

    def _is_light(self, node: Node) -> bool:
        entry = self.inference.table.get(node.type)
        if entry is None or entry.heavy or entry.shape_only:
            return False
        if "take" in entry.calls and self.inference.constant(node.inputs[1]) is None:
            return False
        return all(self.inference.type(t).dtype for t in (*node.inputs, *node.outputs) if t)

    def _of_varying_rank(self) -> set[str]:
        """The tensors whose rank in one run says nothing of another, and the shapes of those.

        It starts at an input of any rank, a subgraph, and a `Squeeze` of whichever axes are 1.
        """
        inference = self.inference

        def is_open(tensor: str) -> bool:
            dtype, shape = inference.type(tensor)
            return shape is None or (shape == (None,) and dtype is DType.INT64)

        varying = {name for name in self.graph.inputs if is_open(name)}
        for node in self.live:
            is_blind = node.type == "Squeeze" and not self._has_axes(node)
            if is_blind or node.captures or not varying.isdisjoint(node.inputs):
                varying.update(filter(is_open, filter(None, node.outputs)))
        return varying

    def _has_axes(self, node: Node) -> bool:
        given = [self.inference.type(tensor).shape != (0,) for tensor in node.inputs[1:] if tensor]
        return any(given) or bool(node.attrs.get("axes"))

    def _lifts_alone(self, node: Node) -> bool:
        try:
            lift(self.inference, [node], [t for t in node.outputs if t], self._ranks)
        except Unliftable:
            return False
        return True

    def _is_absorbed(self, tensor: str) -> bool:
        return tensor not in self.profile.present and self.graph.producers.get(tensor) in self.live

    def _unclaimed(self, nodes: Iterable[Node]) -> set[Node]:
        """Leaves out what the host merges into a node that stays, like a convolution's ReLU."""
        liftable, graph = set(nodes), self.graph
        pending = [node for node in self.live if node not in liftable]
        while pending:
            node = pending.pop()
            entry = self.inference.table.get(node.type)
            if entry and entry.shape_only:
                continue
            tied = [graph.producers[t] for t in node.inputs if self._is_absorbed(t)]
            for tensor in filter(self._is_absorbed, node.outputs):
                tied += graph.consumers.get(tensor, ())
            pending += liftable.intersection(tied)
            liftable.difference_update(tied)
        return liftable

    def regions(self) -> list[Lifted]:
        """Where a piece does not lift as a whole, it is cut at the node that fails."""
        liftable = set(self._liftable)
        lifted: dict[tuple[Node, ...], Lifted] = {}
        while True:
            found = [
                self._trimmed(piece) for piece in find_pieces(self.graph, liftable, self._is_alike)
            ]
            pieces = [piece for piece in found if piece.outputs and self._has_host_edges(piece)]
            count = len(liftable)
            for piece in pieces:
                try:
                    if (key := tuple(piece.nodes)) not in lifted:
                        lifted[key] = lift(self.inference, piece.nodes, piece.outputs, self._ranks)
                except Unliftable as fault:
                    liftable.discard(fault.node)
            if len(liftable) == count:
                return [lifted[tuple(piece.nodes)] for piece in pieces]

    def _is_alike(self, node: Node, end: Node) -> bool:
        """A further output is worth it where it is made in the same pass over memory."""
        return (
            node.type not in _FREE and self.shapes[node.outputs[0]] == self.shapes[end.outputs[0]]
        )

    def _size(self, node: Node) -> int:
        return max(math.prod(self.shapes[t]) for t in (*node.inputs, *node.outputs) if t)

    def _trimmed(self, piece: Piece) -> Piece:
        largest = max(map(self._size, piece.nodes))
        kept: dict[Node, None] = {}
        for node in piece.nodes if largest > _TINY else ():
            is_large = self._size(node) * _SMALLER > largest and node.type not in _FREE
            if is_large or any(self.graph.producers.get(t) in kept for t in node.inputs):
                kept[node] = None
        for node in reversed(list(kept)):
            users = self.graph.consumers.get(node.outputs[0], {})
            if node.type in _FREE and kept.keys().isdisjoint(users):
                del kept[node]
        return piece_of(self.graph, list(kept))

    def _has_host_edges(self, piece: Piece) -> bool:
        """An edge through the middle of one of the host's own fusions would undo it."""
        made = {tensor for node in piece.nodes for tensor in node.outputs}
        read = {tensor for node in piece.nodes for tensor in node.inputs} - made
        return not any(map(self._is_absorbed, (*read, *piece.outputs)))
