"""A sieve for `graph` patterns: where a term's node types are all in place, whatever else holds."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from npugen.graph.model import Node
from npugen.graph.nodes.table import NodeTable
from npugen.graph.scopes import ScopeTree
from npugen.spec.fusion import Call, Either, Ref, Step, Term


@dataclass(eq=False)
class Places:
    """For each tensor that a term may stand for, all the nodes that it may then cover.

    If it `is_open`, any other tensor would do too.
    """

    covers: dict[str, frozenset[Node]]
    is_open: bool = False


_ANYWHERE, _NOWHERE = Places({}, is_open=True), Places({})


class Sieve:
    """Terms of one outline share their places, whichever pattern they are in."""

    def __init__(self, tree: ScopeTree, table: NodeTable) -> None:
        self.tree, self._table = tree, table
        self._known: dict[Hashable, Places] = {}

    def either(self, options: list[Places]) -> Places:
        options = list(dict.fromkeys(each for each in options if each is not _NOWHERE))
        if len(options) <= 1:
            return options[0] if options else _NOWHERE
        if (key := frozenset(options)) not in self._known:
            merged: dict[str, frozenset[Node]] = {}
            for covers in (option.covers for option in options):
                merged |= covers | {t: covers[t] | merged[t] for t in covers.keys() & merged.keys()}
            self._known[key] = Places(merged, any(option.is_open for option in options))
        return self._known[key]

    def call(self, node_type: str, operands: list[Places]) -> Places:
        entry = self._table.get(node_type)
        is_commutative = entry is not None and entry.commutative and len(operands) == 2
        orders = [operands, operands[::-1]] if is_commutative else [operands]
        return self.either([self._ordered(node_type, order) for order in orders])

    def _ordered(self, node_type: str, operands: list[Places]) -> Places:
        inner = [(k, places) for k, places in enumerate(operands) if places is not _ANYWHERE]
        if (key := (node_type, *inner)) not in self._known:
            nodes = self.tree.by_type[node_type]
            for k, places in inner:
                if not places.is_open:
                    nodes = [n for n in nodes if k < len(n.inputs) and n.inputs[k] in places.covers]
            covers = {}
            for node in nodes:
                covered = frozenset((node,))
                for k, places in inner:
                    if k < len(node.inputs) and node.inputs[k] in places.covers:
                        covered |= places.covers[node.inputs[k]]
                for tensor in node.outputs:
                    covers[tensor] = covered
            self._known[key] = Places(covers) if covers else _NOWHERE
        return self._known[key]


class Outline:
    """The places of one pattern's terms."""

    def __init__(self, sieve: Sieve, steps: Mapping[str, Step]) -> None:
        self._sieve, self._steps = sieve, steps
        self._places: dict[int, Places] = {}

    def admits(self, term: Term, tensor: str) -> bool:
        places = self._places.get(id(term)) or self.places(term)
        return places.is_open or tensor in places.covers

    def places(self, term: Term) -> Places:
        if id(term) not in self._places:
            self._places[id(term)] = self._find(term)
        return self._places[id(term)]

    def _find(self, term: Term) -> Places:
        match term:
            case Ref(name=name) if name in self._steps:
                return self.places(self._steps[name].term)
            case Either(options=options):
                return self._sieve.either([self.places(option) for option in options])
            case Call(type=node_type, operands=operands):
                if not self._sieve.tree.by_type[node_type]:
                    return _NOWHERE
                # Earlier lines are mostly sieved already, and may rule the whole term out.
                named_first = sorted(operands, key=lambda operand: not isinstance(operand, Ref))
                if any(self.places(operand) is _NOWHERE for operand in named_first):
                    return _NOWHERE
                return self._sieve.call(node_type, [self.places(each) for each in operands])
        return _ANYWHERE
