"""Cuts a surveyed graph into the regions that are worth trying.

Light regions have no contraction. Each of the others has one, or the two of an attention, with
the light nodes around it. So the two kinds overlap, and their timings decide between them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from npugen.graph.lift import Lifted, Piece, Unliftable, find_pieces
from npugen.graph.lift.pieces import piece_of
from npugen.graph.model import Node
from npugen.runtime.dtypes import DType
from npugen.workflows.optimize.survey import Survey

# The host only relabels memory for these.
_FREE = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
# Nodes this many times smaller than a region's largest prepare its parameters, and stay outside.
_SMALLER = 8
# Tensors up to this size mostly hold shapes, which the host must be able to reason about.
_TINY = 64
# A smaller weight is not worth storing in 16 bits.
_FEWEST_TO_NARROW = 1 << 12


def light_regions(survey: Survey) -> list[Lifted]:
    cutter = _Cutter(survey)
    found = cutter.lifted(cutter.unclaimed(cutter.light))
    return [lifted for lifted in found if cutter.has_host_edges(lifted)]


def contraction_regions(survey: Survey) -> list[Lifted]:
    return list(_Cutter(survey).around_contractions())


class _Cutter:
    def __init__(self, survey: Survey) -> None:
        self._survey, self._graph = survey, survey.graph
        self._is_contraction = survey.inference.table.is_contraction
        self._turn = {node: k for k, node in enumerate(survey.live)}
        self.light = [node for node in survey.liftable if not self._is_contraction(node)]

    def _is_absorbed(self, tensor: str) -> bool:
        survey = self._survey
        return tensor not in survey.present and self._graph.producers.get(tensor) in survey.live

    def unclaimed(self, nodes: Iterable[Node]) -> set[Node]:
        """Leaves out what the host merges into a node that stays, like a convolution's ReLU."""
        liftable, graph = set(nodes), self._graph
        pending = [node for node in self._survey.live if node not in liftable]
        while pending:
            node = pending.pop()
            entry = self._survey.inference.table.get(node.type)
            if entry and entry.shape_only:
                continue
            tied = [graph.producers[t] for t in node.inputs if self._is_absorbed(t)]
            for tensor in filter(self._is_absorbed, node.outputs):
                tied += graph.consumers.get(tensor, ())
            pending += liftable.intersection(tied)
            liftable.difference_update(tied)
        return liftable

    def has_host_edges(self, lifted: Lifted) -> bool:
        """An edge through the middle of one of the host's own fusions would undo it."""
        return not any(map(self._is_absorbed, (*lifted.inputs, *lifted.outputs)))

    def lifted(self, nodes: Iterable[Node]) -> list[Lifted]:
        """Where a piece does not lift as a whole, it is cut at the node that fails."""
        liftable = set(nodes)
        lifted: dict[tuple[Node, ...], Lifted] = {}
        while True:
            found = map(self._trimmed, find_pieces(self._graph, liftable, self._is_alike))
            pieces, count = [piece for piece in found if piece.outputs], len(liftable)
            for piece in pieces:
                try:
                    if (key := tuple(piece.nodes)) not in lifted:
                        lifted[key] = self._survey.lift(piece.nodes, piece.outputs)
                except Unliftable as fault:
                    liftable.discard(fault.node)
            if len(liftable) == count:
                return [lifted[tuple(piece.nodes)] for piece in pieces]

    def _is_alike(self, node: Node, end: Node) -> bool:
        """A further output is worth it where it is made in the same pass over memory."""
        shapes = self._survey.shapes
        return node.type not in _FREE and shapes(node.outputs[0]) == shapes(end.outputs[0])

    def _size(self, node: Node) -> int:
        return max(self._survey.size(tensor) for tensor in (*node.inputs, *node.outputs) if tensor)

    def _trimmed(self, piece: Piece) -> Piece:
        largest = max(map(self._size, piece.nodes))
        kept: dict[Node, None] = {}
        for node in piece.nodes if largest > _TINY else ():
            is_large = self._size(node) * _SMALLER > largest and node.type not in _FREE
            if is_large or any(self._graph.producers.get(t) in kept for t in node.inputs):
                kept[node] = None
        for node in reversed(list(kept)):
            users = self._graph.consumers.get(node.outputs[0], {})
            if node.type in _FREE and kept.keys().isdisjoint(users):
                del kept[node]
        return self._piece(kept)

    def _piece(self, nodes: Iterable[Node]) -> Piece:
        ordered = sorted(nodes, key=self._turn.__getitem__)
        users = (user for node in ordered for user in self._users([node], is_live=False))
        return piece_of(self._graph, ordered, list(users))

    def _users(self, nodes: Collection[Node], is_live: bool = True) -> set[Node]:
        """Those outside. One that is not live only asks for a static size."""
        made = (tensor for node in nodes for tensor in node.outputs if tensor)
        users = {user for tensor in made for user in self._graph.consumers.get(tensor, ())}
        return {user for user in users if (user in self._turn) == is_live} - {*nodes}

    def around_contractions(self) -> Iterator[Lifted]:
        """A group joins another only if nothing else uses it, so no cycle can come of it."""
        cores = [node for node in self._survey.liftable if self._is_contraction(node)]
        # A product that is cut into heads is quicker to make whole.
        regrouping = [node for node in self.light if node.type == "Reshape"]
        spare = [each.nodes for each in self.lifted({*self.light} - {*regrouping})]
        groups = {core: [core] for core in cores}
        holders = {node: nodes for nodes in spare for node in nodes}
        for core in reversed(cores):
            users = self._users([core])
            after = holders.get(next(iter(users)), []) if users else []
            if users and users <= {*after} and self._graph.outputs.isdisjoint(core.outputs):
                groups[core] += after
                spare.remove(after)
                holders = {node: nodes for node, nodes in holders.items() if nodes is not after}
        for core in filter(self._has_no_weights, cores):
            users = self._users(groups[core])
            is_first = len(users) == sum(map(self._is_contraction, groups[core])) == 1
            if is_first and (user := users.pop()) in groups and self._has_no_weights(user):
                groups[user] += groups.pop(core)
        owners = {node: core for core, nodes in groups.items() for node in nodes}
        before = [*spare, *([node] for node in regrouping)]
        for nodes in sorted(before, key=lambda nodes: -self._turn[nodes[-1]]):
            fed = {owners.get(user) for user in self._users(nodes)}
            if len(fed) == 1 and (owner := fed.pop()):
                groups[owner] += nodes
                owners |= dict.fromkeys(nodes, owner)
        for core, nodes in groups.items():
            for piece in map(self._piece, (self._without_leading_views(nodes), [core])):
                with suppress(Unliftable):
                    if piece.outputs:
                        yield self._narrowed(self._survey.lift(piece.nodes, piece.outputs))
                    break

    def _has_no_weights(self, node: Node) -> bool:
        return self._survey.fixed.isdisjoint(filter(None, node.inputs))

    def _without_leading_views(self, nodes: Iterable[Node]) -> list[Node]:
        kept: list[Node] = []
        for node in sorted(nodes, key=self._turn.__getitem__):
            if node.type not in _FREE or self._graph.producers.get(node.inputs[0]) in kept:
                kept.append(node)
        return kept

    def _narrowed(self, lifted: Lifted) -> Lifted:
        """The weights of contractions get 16 bits, where those hold them exactly."""
        for tensor, value in lifted.inputs.items():
            readers = (node for node in lifted.nodes if tensor in node.inputs)
            is_large = self._survey.size(tensor) >= _FEWEST_TO_NARROW and value.ndim > 1
            if (
                value.dtype is DType.FLOAT32
                and is_large
                and all(map(self._is_contraction, readers))
            ):
                halves = (
                    x
                    for x in (DType.BFLOAT16, DType.FLOAT16)
                    if self._graph.holds_exactly(tensor, x)
                )
                value.dtype = next(halves, value.dtype)
        return lifted
