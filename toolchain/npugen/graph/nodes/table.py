"""The tables of node types, `onnx.yaml` and `tensorflow.yaml`."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml

from npugen.graph.errors import Misapplied, Unsupported
from npugen.graph.model import Node
from npugen.graph.nodes import formula
from npugen.graph.nodes.functions import FUNCTIONS, POINTWISE, SIZE_BLIND
from npugen.graph.nodes.sizes import Sum
from npugen.graph.nodes.symbolic import Tensor

_T = TypeVar("_T")


@dataclass(frozen=True)
class NodeType:
    """One entry. `schemas/nodes.schema.json` says what the fields mean."""

    inputs: list[str]
    formula: str
    attrs: dict[str, Any] = field(default_factory=dict)
    static: list[str] = field(default_factory=list)
    commutative: bool = False
    shape_only: bool = False
    contraction: bool = False
    positions: bool = False
    until: int | None = None

    @cached_property
    def tree(self) -> ast.Module:
        return ast.parse(self.formula)

    @cached_property
    def calls(self) -> frozenset[str]:
        called = (node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return frozenset(name.id for name in called if isinstance(name, ast.Name))

    @cached_property
    def is_pointwise(self) -> bool:
        return self.calls <= POINTWISE.keys()

    @cached_property
    def is_size_blind(self) -> bool:
        return self.calls <= SIZE_BLIND.keys()

    def port_names(self, count: int) -> list[str]:
        """The name of each input of a node that has `count`. Those of a list start with `*`."""
        if count <= len(self.inputs) and self.inputs[0][0] != "*":
            return self.inputs[:count]
        extra = count - len(self.inputs) + 1
        names = [name for name in self.inputs for _ in range(extra if name[0] == "*" else 1)]
        if len(names) < count:
            raise Unsupported(f"it has {count} inputs, and npugen knows of {len(names)}")
        return names[:count]

    def arguments(self, inputs: Sequence[_T | None], attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Each name's value: the input if the node has it, else the attribute, else its default."""
        values: dict[str, Any] = {name.lstrip("*"): None for name in self.inputs}
        values.update(self.attrs)
        for name, value in attrs.items():
            # TensorFlow's type and count attributes, `T` or `N`, repeat what the inputs show.
            if name not in values and not name[:1].isupper():
                raise Unsupported(f"npugen does not know its attribute '{name}'")
            values[name] = value
        for name, value in zip(self.port_names(len(inputs)), inputs, strict=True):
            if name[0] == "*":
                values[name[1:]] = [*(values[name[1:]] or []), value]
            elif value is not None:
                values[name] = value
        return values


class NodeTable:
    def __init__(self, framework: str, opset: int) -> None:
        self._types = {
            name: next(NodeType(**each) for each in versions if each.get("until", opset) >= opset)
            for name, versions in read_table(framework).items()
        }

    def get(self, node_type: str) -> NodeType | None:
        return self._types.get(node_type)

    def is_contraction(self, node: Node) -> bool:
        return node.type in self._types and self._types[node.type].contraction

    def has_contraction(self, nodes: Iterable[Node]) -> bool:
        return any(map(self.is_contraction, nodes))

    def apply(
        self,
        node: Node,
        inputs: Sequence[Any],
        functions: Mapping[str, Any] = FUNCTIONS,
        attrs: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """The node's outputs, from arrays or symbolic tensors. An absent input is `None`."""
        entry = self.get(node.type)
        if entry is None:
            raise Unsupported(f"npugen has no formula for {node.type}")
        values = entry.arguments(inputs, node.attrs if attrs is None else attrs)
        values["outputs"] = len(node.outputs)
        try:
            with np.errstate(all="ignore"):
                results = formula.run(entry.tree, values, functions)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            raise Misapplied(f"its inputs do not suit it ({str(error).strip()})") from error
        except MemoryError as error:
            raise Unsupported("its result does not fit in memory") from error
        results = results if isinstance(results, list) else [results]
        if any(node.outputs[len(results) :]):
            raise Unsupported(f"npugen knows only {len(results)} of its outputs")
        return [_as_value(result) for result in results[: len(node.outputs)]]


def _as_value(result: Any) -> Any:
    if isinstance(result, Tensor):
        return result
    return np.asarray(result, object if isinstance(result, Sum) else None)


@cache
def read_table(framework: str) -> dict[str, list[dict[str, Any]]]:
    """Each node type's entries, oldest opset first."""
    text = Path(__file__).with_name(f"{framework}.yaml").read_text()
    entries = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {
        name: entry if isinstance(entry, list) else [entry]
        for names, entry in entries.items()
        for name in names.split("|")
    }


@cache
def node_table(framework: str, opset: int) -> NodeTable:
    return NodeTable(framework, opset)
