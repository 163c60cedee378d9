"""Identifiers for a spec, made from the names in a graph."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Sequence

from npugen.graph.model import Graph, Node, unique_name
from npugen.runtime.dtypes import DType
from npugen.spec.operators import default_origin

INDICES = ("i", "j", "m", "n", "p", "q", "u", "v")
REDUCTION_INDICES = ("k", "r", "s", "t")
TURN = "turn"
SIZES = ("N", "M", "K", "L", "P", "Q", "U", "V")
_RESERVED = {*INDICES, *REDUCTION_INDICES, TURN, *keyword.kwlist, *(dtype.value for dtype in DType)}
_RESERVED |= {"out", "inf", "nan", "pi", "true", "false", "null", "self", "lowest", "highest"}
_LONGEST = 24
# What people call these node types, where a region has them in this order.
_IDIOMS = {
    ("MatMul", "Softmax", "MatMul"): "attention",
    ("Einsum", "Softmax", "Einsum"): "attention",
    ("ReduceMean", "Sub", "ReduceMean", "Sqrt"): "norm",
    ("ReduceMean", "Sqrt"): "rms_norm",
    ("Erf", "Add", "Mul"): "gelu",
    ("MatMul",): "linear",
    ("Gemm",): "linear",
}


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


def step_name(node: Node) -> str:
    """For a value on the way to the node's result."""
    return identifier(node.name, identifier(node.type, "value"))


def idioms(types: Sequence[str], telling: Sequence[str]) -> list[str]:
    """A word for each of the `telling` node types, or one for several that make an idiom."""
    words = {kind: re.sub("^reduce_|alization$", "", identifier(kind, "")) for kind in telling}
    taken: set[str] = set()
    for idiom, word in _IDIOMS.items():
        rest = iter(types)
        if taken.isdisjoint(idiom[:1]) and all(kind in rest for kind in idiom):
            taken.update(idiom)
            words |= {kind: word for kind in idiom if kind in words}
    return ["attention"] if "attention" in words.values() else list(dict.fromkeys(words.values()))


def unlike_standard(name: str) -> str:
    """Parts of ONNX Runtime's optimiser take any node of type `Mul` for ONNX's, in any domain."""
    import onnx.defs

    return f"fused_{name}" if onnx.defs.has(default_origin(name)["onnx"]) else name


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
