"""Writes how a fusion finds lifted nodes again: by their dataflow, or by their scope."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from npugen.graph.lift.names import Namer, node_name
from npugen.graph.lift.record import Lifted
from npugen.graph.model import Node
from npugen.graph.nodes.symbolic import Tensor
from npugen.graph.scopes import Scope

# A node that reads longer than this gets a line of its own.
_LONGEST_NESTED = 44


def graph_pattern(lifted: Lifted, named: Mapping[Tensor, str], plain: bool) -> str:
    """`named` has the inputs, the outputs and the numbers that are attributes."""
    namer = Namer(plain, named.values())
    results = {tensor: named[value] for tensor, value in lifted.outputs.items()}
    terms = {tensor: named[value] for tensor, value in lifted.inputs.items()}
    uses = Counter(tensor for node in lifted.nodes for tensor in node.inputs)
    lines = []

    def operand(node: Node, key: int | str, otherwise: Any) -> str:
        if number := lifted.numbers.get((node, key)):
            return named.get(number) or _literal(number.value)
        if isinstance(key, int) and node.inputs[key]:
            return terms.get(node.inputs[key]) or _literal(lifted.constants[node.inputs[key]])
        return _literal(otherwise)

    for node in lifted.nodes:
        entry = lifted.inference.table.get(node.type)
        assert entry is not None
        ports = entry.port_names(len(node.inputs))
        arguments = []
        for k, port in enumerate(ports):
            is_keyword = set(ports[k:]) <= set(entry.static) and k > 0
            if node.inputs[k] or not is_keyword:
                arguments.append(f"{port}=" * is_keyword + operand(node, k, None))
        for name, value in {**entry.attrs, **node.attrs}.items():
            is_told = name in node.attrs and name in (*entry.attrs, *entry.inputs)
            if (node, name) in lifted.numbers or (is_told and isinstance(value, int | str | tuple)):
                arguments.append(f"{name}={operand(node, name, value)}")
        call = f"{node.type}({', '.join(arguments)})"
        first, *others = node.outputs
        is_nested = uses[first] == 1 and len(call) <= _LONGEST_NESTED and first not in results
        if is_nested and not others:
            terms[first] = call
            continue
        for tensor in node.outputs:
            is_used = uses[tensor] and tensor
            terms[tensor] = results.get(tensor) or (namer(node_name(node)) if is_used else "_")
        lines.append(f"{', '.join(terms[tensor] for tensor in node.outputs)} = {call}\n")
    return "".join(lines)


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return repr(str(value) if isinstance(value, str) else value)


def scope_pattern(
    lifted: Lifted, named: Mapping[Tensor, str], scope: Scope
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The scope's features, and the ports and attributes of the result."""
    nodes = [
        node for node in scope.all_nodes() if not lifted.inference.graph.is_literal(node.outputs[0])
    ]
    counted = {node.type for node in lifted.nodes}
    counts = Counter(node.type for node in nodes if node.type in counted)
    result: dict[str, Any] = {"inputs": {}, "outputs": {}}
    for side, tensors in (("inputs", lifted.inputs), ("outputs", lifted.outputs)):
        numbers = {tensor: port for port, tensor in enumerate(tensors)}
        for node in lifted.nodes:
            ports = [numbers.pop(tensor, "skip") for tensor in getattr(node, side)]
            if set(ports) != {"skip"}:
                result[side][scope.relative_name(node)] = ports
    for (node, key), number in lifted.numbers.items():
        if number in named:
            where = {"attr" if isinstance(key, str) else "constant_input": key}
            source = {"node": scope.relative_name(node), **where}
            result.setdefault("attrs", {}).setdefault(named[number], source)
    return {"ops": dict(counts.most_common())}, result
