"""Finds the places where a `graph` pattern fits, by walking back from each node it could end in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice, takewhile

from npugen.graph.inference import Inference
from npugen.graph.match import Candidate, Findings, Lead, Match, NearMiss
from npugen.graph.matcher import Attempt, Failure, PatternMatcher
from npugen.graph.model import Node
from npugen.graph.prefilter import Outline, Prefilter
from npugen.spec.fusion import ANY, Call, Either, Fusion, Ref, Term, result_names, walk
from npugen.spec.model import Operator

# Commutative operands can fit in many ways, of which only some have the operator's shapes.
_MOST_READINGS = 16
# How many nodes must fit for a failure to be worth telling.
_NEAR = 3


class GraphMatcher:
    def __init__(
        self, inference: Inference, prefilter: Prefilter, fusion: Fusion, operator: Operator
    ) -> None:
        self._inference, self._tree, self._fusion, self._operator = (
            inference,
            prefilter.tree,
            fusion,
            operator,
        )
        self._steps = {name: step for step in fusion.graph for name in step.names if name != ANY}
        self._results = result_names(fusion.graph, list(operator.outputs))
        calls = [t for step in fusion.graph for t in walk(step.term) if isinstance(t, Call)]
        self._size, self._types = len(calls), {call.type for call in calls}
        order = list(self._steps)
        self._last, *self._others = sorted(self._results, key=order.index, reverse=True)
        self._outline = Outline(prefilter, self._steps)

    @cached_property
    def _search(self) -> PatternMatcher:
        return PatternMatcher(self._inference, self._steps, self._operator.attrs, self._outline)

    def find(self, explain: bool) -> Findings:
        findings = Findings()
        if explain:
            findings.near_misses += self._near_misses()
        places = self._outline.places(self._steps[self._last].term).covers
        unseen, follow = self._size if self._others else 0, self._candidate
        findings.candidates += [
            Lead(tensor, node, places[node], unseen, follow)
            for node in sorted(places, key=lambda node: node.position)
            for tensor in sorted(node.outputs)
            if tensor
        ]
        return findings

    def _fits(self, search: PatternMatcher, tensor: str) -> Iterator[Attempt]:
        return self._with_results(search, self._others, search.fits(self._last, tensor))

    def _candidate(self, tensor: str) -> Candidate | None:
        fits = self._fits(self._search, tensor)
        if (first := next(fits, None)) is None:
            return None
        name = _common_scope(first.nodes) or self._operator.name
        readings = partial(self._readings, chain([first], fits))
        return Candidate(tensor, name, set(first.nodes), readings)

    def _near_misses(self) -> Iterator[NearMiss]:
        search = PatternMatcher(self._inference, self._steps, self._operator.attrs, None)
        least = min(_NEAR, max(1, self._size - 1))
        kinds = self._end_types(Ref(self._last))
        for node in (node for kind in kinds for node in self._tree.by_type[kind]):
            for tensor in filter(None, node.outputs):
                search.comparer.nearest = Failure()
                found = next(self._fits(search, tensor), None)
                depth, nodes, reason = search.comparer.nearest
                if not found and depth >= least:
                    yield NearMiss(tensor, reason(), nodes)

    def _end_types(self, term: Term) -> dict[str, None]:
        match term:
            case Call(type=kind):
                return {kind: None}
            case Either(options=options):
                return {kind: None for option in options for kind in self._end_types(option)}
            case Ref(name=name) if name in self._steps:
                return self._end_types(self._steps[name].term)
        return {}

    def _readings(self, fits: Iterator[Attempt]) -> Iterator[Match]:
        operator = self._operator
        for fit in islice(fits, _MOST_READINGS):
            names = fit.names
            attrs = {name: names[name] for name in operator.attrs if name in names}
            inputs = [names.get(name, "") for name in operator.inputs]
            outputs = [names[name] for name in self._results]
            yield Match(set(fit.nodes), inputs, outputs, {**self._fusion.result.attrs, **attrs})

    def _with_results(
        self, search: PatternMatcher, results: list[str], fits: Iterator[Attempt]
    ) -> Iterator[Attempt]:
        """A result that the last does not lead back to is sought downstream of what is bound."""
        if not results:
            return fits
        name, *rest = results
        found = (
            longer
            for fit in fits
            for tensor in ([fit.names[name]] if name in fit.names else self._below(fit))
            for longer in search.fits(name, tensor, fit)
        )
        return self._with_results(search, rest, found)

    def _below(self, fit: Attempt) -> Iterator[str]:
        level = [value for name, value in fit.names.items() if name not in self._operator.attrs]
        taken = {fit.names.get(name) for name in self._results}
        seen: set[Node] = set()
        for _ in range(self._size - len(set(fit.nodes))):
            users = (user for t in level for user in self._inference.graph.consumers.get(t, ()))
            nodes = dict.fromkeys(u for u in users if u.type in self._types and u not in seen)
            seen.update(nodes)
            level = [tensor for node in nodes for tensor in node.outputs if tensor]
            yield from (tensor for tensor in level if tensor not in taken)


def _common_scope(nodes: Sequence[Node]) -> str:
    scopes = {node.scope for node in nodes}
    if len(scopes) == 1:
        return scopes.pop()
    paths = [scope.split("/") for scope in scopes]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return "/".join(names[0] for names in shared)
