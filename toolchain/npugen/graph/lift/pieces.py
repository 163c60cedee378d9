"""Cuts a graph's liftable nodes into pieces, each of which one operator can compute."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from npugen.graph.model import Graph, Node

_MOST_NODES = 80


@dataclass(eq=False)
class Piece:
    """`nodes` have producers first, and `outputs` are the tensors that are used outside."""

    nodes: list[Node] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


def piece_of(graph: Graph, nodes: Sequence[Node], idle: Collection[Node] = ()) -> Piece:
    """A tensor is no output for the sake of `idle` users alone."""
    inside = {*nodes, *idle}
    made = (tensor for node in nodes for tensor in node.outputs if tensor)
    outputs = [
        tensor
        for tensor in made
        if tensor in graph.outputs or not inside.issuperset(graph.consumers.get(tensor, ()))
    ]
    return Piece(list(nodes), outputs)


def find_pieces(
    graph: Graph,
    liftable: Collection[Node],
    may_join: Callable[[Node, Node], bool] = lambda producer, end: True,
) -> list[Piece]:
    """Each node joins its users where they are all in one piece, so no piece can make a cycle.

    A node that is also used elsewhere joins the piece of its first user, as a further output, if
    every other user comes after that piece and `may_join` lets it.
    """
    order = graph.sorted_nodes()
    turn = {node: k for k, node in enumerate(order)}
    ends: dict[Node, Node] = {}
    members: dict[Node, list[Node]] = {}
    has_more_outputs: set[Node] = set()
    for node in reversed(order):
        if node not in liftable:
            continue
        users = [user for tensor in node.outputs for user in graph.consumers.get(tensor, ())]
        if not users and graph.outputs.isdisjoint(node.outputs):
            continue
        end = ends.get(min(users, key=turn.__getitem__)) if users else None
        others = [user for user in users if ends.get(user) is not end]
        if end is not None and (others or not graph.outputs.isdisjoint(node.outputs)):
            is_safe = all(turn[ends.get(user, user)] > turn[end] for user in others)
            if is_safe and end not in has_more_outputs and may_join(node, end):
                has_more_outputs.add(end)
            else:
                end = None
        if end is None or len(members[end]) >= _MOST_NODES:
            end = node
        ends[node] = end
        members.setdefault(end, []).append(node)
    return [piece_of(graph, nodes[::-1]) for nodes in reversed(members.values())]
