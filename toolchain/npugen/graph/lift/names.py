"""Identifiers for a spec, made from the names in a graph."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable

from npugen.graph.model import Graph, Node, unique_name
from npugen.runtime.dtypes import DType

INDICES = ("i", "j", "m", "n", "p", "q", "u", "v")
REDUCTION_INDICES = ("k", "r", "s", "t")
SIZES = ("N", "M", "K", "L", "P", "Q", "U", "V")
_RESERVED = {*INDICES, *REDUCTION_INDICES, *keyword.kwlist, *(dtype.value for dtype in DType)}
_RESERVED |= {"out", "inf", "nan", "pi", "true", "false", "null", "self", "lowest", "highest"}
_LONGEST = 24


def identifier(text: str, otherwise: str) -> str:
    """`text` in snake case, from its last slash or dot on, less any leading digits."""
    for part in reversed(re.split(r"[/.:]", text)):
        part = re.sub(r"^node_|_output_\d+$", "", part)
        words = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+", part)
        if name := "_".join(words).lower().lstrip("0123456789_")[:_LONGEST].rstrip("_"):
            return name
    return otherwise


def node_name(node: Node) -> str:
    return identifier(node.name or node.outputs[0], identifier(node.type, "value"))


def tensor_name(graph: Graph, tensor: str) -> str:
    node = graph.producers.get(tensor)
    if node is None or (graph.framework == "onnx" and tensor in graph.outputs):
        return identifier(tensor, "x")
    if node.last_name in ("read", "ReadVariableOp") and node.inputs:
        return identifier(node.inputs[0], "x")
    return node_name(node)


class Namer:
    """Gives each name once. A `plain` one numbers them, so that repeats read the same."""

    def __init__(self, plain: bool = False, taken: Iterable[str] = ()) -> None:
        self._plain, self._taken = plain, {*_RESERVED, *taken}

    def __call__(self, wanted: str) -> str:
        if self._plain or wanted in self._taken:
            wanted = "value" if self._plain else re.sub(r"_\d+$", "", wanted)
        name = unique_name(wanted, self._taken.__contains__)
        self._taken.add(name)
        return name
