"""A sieve for `graph` patterns: where a term's node types are all in place, whatever else holds."""

from __future__ import annotations

from collections.abc import Mapping

from npugen.graph.model import Node
from npugen.graph.nodes.table import NodeTable
from npugen.graph.scopes import ScopeTree
from npugen.spec.fusion import Call, Either, Ref, Step, Term

# For each tensor that a term may stand for, all the nodes that it may then cover.
Places = dict[str, frozenset[Node]]


class Outline:
    def __init__(self, tree: ScopeTree, table: NodeTable, steps: Mapping[str, Step]) -> None:
        self._by_type, self._table, self._steps = tree.by_type, table, steps
        self._sieved: dict[int, tuple[Places, bool]] = {}

    def places(self, term: Term) -> Places:
        return self._sieve(term)[0]

    def admits(self, term: Term, tensor: str) -> bool:
        places, is_open = self._sieved.get(id(term)) or self._sieve(term)
        return is_open or tensor in places

    def _sieve(self, term: Term) -> tuple[Places, bool]:
        """The term's places, and whether any other tensor would do too."""
        if isinstance(term, Ref) and term.name in self._steps:
            found = self._sieved.get(id(term)) or self._sieve(self._steps[term.name].term)
        elif id(term) in self._sieved:
            found = self._sieved[id(term)]
        elif isinstance(term, Call):
            found = self._call(term), False
        elif isinstance(term, Either):
            found = self._either(term)
        else:
            found = {}, True
        self._sieved[id(term)] = found
        return found

    def _either(self, either: Either) -> tuple[Places, bool]:
        options = [self._sieve(option) for option in either.options]
        merged: Places = {}
        for places, _ in options:
            merged |= {
                t: nodes | merged[t] if t in merged else nodes for t, nodes in places.items()
            }
        return merged, any(is_open for _, is_open in options)

    def _call(self, call: Call) -> Places:
        nodes = self._by_type.get(call.type, ())
        operands = [self._sieve(operand) for operand in call.operands] if nodes else []
        if not all(places or is_open for places, is_open in operands):
            return {}
        entry = self._table.get(call.type)
        orders = [operands]
        if entry and entry.commutative and len(operands) == 2:
            orders.append(operands[::-1])
        found: Places = {}
        for order in orders:
            fitting = nodes
            for k, (places, is_open) in enumerate(order):
                if not is_open:
                    fitting = [n for n in fitting if k < len(n.inputs) and n.inputs[k] in places]
            for node in fitting:
                covered = found.get(node.outputs[0]) or frozenset((node,))
                for (places, _), tensor in zip(order, node.inputs, strict=False):
                    if tensor in places:
                        covered |= places[tensor]
                for tensor in node.outputs:
                    found[tensor] = covered
        return found
