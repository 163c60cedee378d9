"""A prefilter for `graph` patterns: the places that have all of a term's node types."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from npugen.graph.inference import Inference
from npugen.graph.model import Node
from npugen.graph.scopes import ScopeTree
from npugen.spec.fusion import Call, Either, Ref, Step, Term

# Each node once. A set would take several times as long to make.
_Cover = tuple[Node, ...]


@dataclass(eq=False)
class Places:
    """For each node that a term may end in, all the nodes that it may then cover.

    If it `is_open`, any other tensor would do too.
    """

    covers: dict[Node, _Cover]
    is_open: bool = False

    def admits(self, producer: Node | None) -> bool:
        return self.is_open or producer in self.covers


ANYWHERE, NOWHERE = Places({}, is_open=True), Places({})


class Prefilter:
    """Terms of one outline share their places, whichever pattern they are in."""

    def __init__(self, tree: ScopeTree, inference: Inference) -> None:
        self.tree, self._table, self._producers = tree, inference.table, inference.graph.producers
        self._sources: dict[tuple[str, int], dict[Node, Node]] = {}
        self._known: dict[Hashable, Places] = {}

    def either(self, options: list[Places]) -> Places:
        options = list(dict.fromkeys(each for each in options if each is not NOWHERE))
        if len(options) <= 1:
            return options[0] if options else NOWHERE
        if (key := frozenset(options)) not in self._known:
            merged: dict[Node, _Cover] = {}
            for covers in (option.covers for option in options):
                both = {n: _union(covers[n], merged[n]) for n in covers.keys() & merged.keys()}
                merged |= covers
                merged |= both
            self._known[key] = Places(merged, any(option.is_open for option in options))
        return self._known[key]

    def call(self, node_type: str, operands: list[Places]) -> Places:
        entry = self._table.get(node_type)
        is_commutative = entry is not None and entry.commutative and len(operands) == 2
        orders = [operands, operands[::-1]] if is_commutative else [operands]
        return self.either([self._ordered(node_type, order) for order in orders])

    def _ordered(self, node_type: str, operands: list[Places]) -> Places:
        inner = [(k, places) for k, places in enumerate(operands) if places is not ANYWHERE]
        if (key := (node_type, *inner)) not in self._known:
            # An operand that rules nodes out goes first, so that few covers are ever made.
            inner.sort(key=lambda pair: pair[1].is_open)
            if inner and not inner[0][1].is_open:
                k, places = inner.pop(0)
                sources, below = self._sources_at(node_type, k), places.covers
                covers = {node: (node, *below[s]) for node, s in sources.items() if s in below}
            else:
                covers = {node: (node,) for node in self.tree.by_type[node_type]}
            for k, places in inner:
                sources, below = self._sources_at(node_type, k), places.covers
                covers = {
                    node: _union(cover, below[source]) if source in below else cover
                    for node, cover in covers.items()
                    if places.admits(source := sources.get(node))
                }
            self._known[key] = Places(covers) if covers else NOWHERE
        return self._known[key]

    def _sources_at(self, node_type: str, port: int) -> dict[Node, Node]:
        """What feeds that input of each node. In a large graph, looking names up is slow."""
        if (key := (node_type, port)) not in self._sources:
            self._sources[key] = {
                node: source
                for node in self.tree.by_type[node_type]
                if port < len(node.inputs) and (source := self._producers.get(node.inputs[port]))
            }
        return self._sources[key]


def _union(ours: _Cover, theirs: _Cover) -> _Cover:
    return ours if ours == theirs else tuple({*ours, *theirs})


class Outline:
    """The places of one pattern's terms."""

    def __init__(self, prefilter: Prefilter, steps: Mapping[str, Step]) -> None:
        self._prefilter, self._steps = prefilter, steps
        self._places: dict[int, Places] = {}
        # In their order, so that no line recurses into those before it.
        for step in steps.values():
            self.places(step.term)

    def places(self, term: Term) -> Places:
        if id(term) not in self._places:
            self._places[id(term)] = self._find(term)
        return self._places[id(term)]

    def _find(self, term: Term) -> Places:
        match term:
            case Ref(name=name) if name in self._steps:
                return self.places(self._steps[name].term)
            case Either(options=options):
                return self._prefilter.either([self.places(option) for option in options])
            case Call(type=node_type, operands=operands):
                if not self._prefilter.tree.by_type[node_type]:
                    return NOWHERE
                # Earlier lines are sieved already, and may rule the whole term out.
                named_first = sorted(operands, key=lambda operand: not isinstance(operand, Ref))
                if any(self.places(operand) is NOWHERE for operand in named_first):
                    return NOWHERE
                return self._prefilter.call(node_type, [self.places(each) for each in operands])
        return ANYWHERE
