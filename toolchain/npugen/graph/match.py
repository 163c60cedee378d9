"""Places where a fusion may apply, and the nodes that it would replace there."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from npugen.graph.errors import Miss
from npugen.graph.inference import Inference
from npugen.graph.model import Node


@dataclass
class Match:
    """One way to read `nodes` as the operator. An input that is left out is `""`."""

    nodes: Collection[Node]
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]


@dataclass
class Candidate:
    """`readings` gives the matches to try, or raises a `Miss`. `name` is for the fused node."""

    place: str
    name: str
    nodes: Collection[Node]
    readings: Callable[[], Iterable[Match]]


@dataclass
class Lead:
    """A place that is worth matching, unless the node that it ends in has gone by its turn.

    `nodes` has all that a match there may cover, but for up to `unseen` more. `follow` takes the
    place.
    """

    place: str
    end: Node
    nodes: Collection[Node]
    unseen: int
    follow: Callable[[str], Candidate | None]


@dataclass
class NearMiss:
    place: str
    reason: str
    nodes: Collection[Node] = ()


@dataclass
class Findings:
    candidates: list[Candidate | Lead] = field(default_factory=list)
    near_misses: list[NearMiss] = field(default_factory=list)


@dataclass
class Region:
    """The nodes between some inputs and outputs, producers first, and the constants they read."""

    inputs: list[str]
    outputs: list[str]
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)

    def sources(self) -> list[list[bool]]:
        """For each output and each input, whether the one is computed from the other."""
        found = {tensor: {tensor} for tensor in self.inputs if tensor}
        for node in self.nodes:
            read = {source for tensor in node.inputs for source in found.get(tensor, ())}
            found = dict.fromkeys(node.outputs, read) | found
        return [[tensor in found[output] for tensor in self.inputs] for output in self.outputs]


def trace(
    inference: Inference, nodes: Collection[Node], inputs: list[str], outputs: list[str]
) -> Region:
    """Walk back from the outputs. All that enters must be one of the inputs, or constant."""
    producers = inference.graph.producers
    region = Region(inputs, outputs)
    if len(set(outputs)) < len(outputs) or set(outputs) & set(inputs):
        raise Miss("one tensor is mapped to two ports of the fused node")
    seen: set[str | Node] = {"", *inputs}
    stack: list[str | Node] = [*reversed(outputs)]
    while stack:
        item = stack.pop()
        if isinstance(item, Node):
            region.nodes.append(item)
            continue
        if item in seen:
            continue
        seen.add(item)
        node = producers.get(item)
        if node is not None and node in nodes and (node.inputs or node.captures):
            if node not in seen:
                seen.add(node)
                stack += [node, *node.captures, *reversed(node.inputs)]
        elif (value := inference.constant(item)) is not None and item not in outputs:
            region.constants[item] = value
        else:
            raise Miss(_why_it_enters(inference, item))
    return region


def _why_it_enters(inference: Inference, tensor: str) -> str:
    if inference.graph.is_literal(tensor):
        return f"the constant '{tensor}' is too large, or not numeric, to check as a part of it"
    return f"the tensor '{tensor}' enters it, and is neither a mapped input nor constant"
