"""Tells whether an operator's formula is the one that a region lifts to, whatever its names."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from npugen.graph.inference import Inference
from npugen.graph.lift.names import Namer
from npugen.graph.lift.record import Unliftable, lift
from npugen.graph.lift.specs import operator_keys, plain_names
from npugen.graph.match import Region
from npugen.spec import Operator, to_data
from npugen.spec.callees import reducers_named

_CONSTANTS = ("inf", "nan", "pi")


def is_lifted_from(
    inference: Inference, region: Region, operator: Operator, attrs: Mapping[str, Any]
) -> bool:
    """`attrs` are the values that the fused node would give the operator's attributes."""
    pairs = zip(region.inputs, operator.inputs.values(), strict=True)
    ranks = {tensor: len(spec.shape or ()) for tensor, spec in pairs if not spec.batched}
    try:
        lifted = lift(inference, region.nodes, region.outputs, ranks)
    except Unliftable:
        return False
    # The formula's calls must mean the built-in functions and reducers.
    has_own_reducers = operator.neighbours and reducers_named(
        operator, operator.neighbours.reducers
    )
    if has_own_reducers or sorted(lifted.inputs) != sorted(region.inputs):
        return False
    named = plain_names(lifted)
    ours = operator_keys(lifted, named, Namer(True, named.values()))
    ports = (named[lifted.inputs[tensor]] for tensor in region.inputs)
    ours["inputs"] = {port: ours["inputs"][port] for port in ports}
    numbers = {named[number]: number.value for number in lifted.numbers.values()}
    return _canonical(ours, numbers) == _canonical(to_data(operator), attrs)


def _canonical(spec: Mapping[str, Any], attrs: Mapping[str, Any]) -> str:
    """The shapes, the requirements and the formula, as one text with numbered names."""
    lines = []
    for side in ("inputs", "outputs", "locals"):
        for name, tensor in spec.get(side, {}).items():
            flags = sorted(tensor.keys() - {"shape", "dtype", "doc"})
            shape = ", ".join(map(str, tensor.get("shape", ())))
            lines.append(f"{side}({name}, [{shape}], {[(key, tensor[key]) for key in flags]})")
    lines += [*spec.get("requires", ()), spec["compute"]]
    return ast.unparse(_Canonical(attrs).visit(ast.parse("\n".join(map(str, lines)))))


class _Canonical(ast.NodeTransformer):
    def __init__(self, attrs: Mapping[str, Any]) -> None:
        self._attrs = attrs
        self._numbers: dict[str, int] = {}

    def visit_Call(self, node: ast.Call) -> ast.Call:
        return ast.Call(node.func, list(map(self.visit, node.args)), node.keywords)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._attrs:
            return self.visit(ast.parse(repr(self._attrs[node.id]), mode="eval").body)  # type: ignore[no-any-return]
        if node.id in _CONSTANTS:
            return node
        return ast.Name(f"_{self._numbers.setdefault(node.id, len(self._numbers))}")

    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        """Beside floats, a whole number is written with no point."""
        value = node.value
        return ast.Constant(int(value)) if isinstance(value, float) and value.is_integer() else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """A factor of 1 is left out."""
        self.generic_visit(node)
        for one, other in ((node.left, node.right), (node.right, node.left)):
            if isinstance(node.op, ast.Mult) and isinstance(one, ast.Constant) and one.value == 1:
                return other
        return node
