"""Runs passes over a graph: find, settle overlaps, check, rewrite."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npugen.graph.errors import Miss
from npugen.graph.facts import Facts
from npugen.graph.match import Candidate, Match, NearMiss, trace
from npugen.graph.match_graph import GraphMatcher
from npugen.graph.match_scopes import ScopeMatcher
from npugen.graph.model import Graph, Node, TensorType
from npugen.graph.passes import Pass
from npugen.graph.rewrite import Rewriter
from npugen.graph.scopes import ScopeTree
from npugen.graph.verify import Verdict, Verifier
from npugen.hosts.columns import tensorflow_type_attrs


@dataclass(frozen=True)
class Fused:
    """`place` is a scope, or the tensor that a `graph` pattern ends in."""

    fusion: str
    place: str
    name: str
    type: str
    attrs: dict[str, Any]
    removed: int
    assumed: tuple[str, ...]
    unverified: str


@dataclass(frozen=True)
class LeftAlone:
    fusion: str
    place: str
    reason: str


@dataclass
class FuseReport:
    """`left_alone` has matches that were refused, and `near_misses` places that did not match."""

    fused: list[Fused] = field(default_factory=list)
    left_alone: list[LeftAlone] = field(default_factory=list)
    near_misses: list[LeftAlone] = field(default_factory=list)


def fuse(
    graph: Graph, passes: Sequence[Pass], *, explain: bool = False, verify: bool = True
) -> FuseReport:
    """Rewrite `graph` in place. Without `verify`, nodes that cannot be evaluated are trusted."""
    return _Run(graph, verify).run(passes, explain)


class _Run:
    def __init__(self, graph: Graph, verify: bool) -> None:
        self._graph, self._facts = graph, Facts(graph)
        self._verifier, self._rewriter = Verifier(self._facts, verify), Rewriter(graph)
        self._report = FuseReport()

    def run(self, passes: Sequence[Pass], explain: bool) -> FuseReport:
        tree = ScopeTree(self._graph)
        candidates: list[tuple[Pass, Candidate]] = []
        near_misses: list[tuple[Pass, NearMiss]] = []
        for each in passes:
            matcher = GraphMatcher if each.fusion.graph else ScopeMatcher
            findings = matcher(self._facts, tree, each.fusion, each.operator).find(explain)
            only = None if each.fusion.only is None else set(each.fusion.only)
            candidates += [
                (each, c) for c in findings.candidates if only is None or c.place in only
            ]
            near_misses += [(each, miss) for miss in findings.near_misses if explain]
        candidates.sort(key=_precedence)
        makers: dict[Node, Pass] = {}
        refused: set[Node] = set()
        for each, candidate in candidates:
            if winner := self._overlap(candidate):
                if explain and makers[winner] is not each:
                    reason = (
                        f"it overlaps '{winner.name}', which {makers[winner].fusion.name} fused"
                    )
                    self._report.near_misses.append(_left(each, candidate.place, reason))
                continue
            try:
                makers[self._apply_first(each, candidate)] = each
            except Miss as miss:
                # A part of what was refused mostly fails for the same reason.
                is_part = each.fusion.graph and refused.issuperset(candidate.nodes)
                listed = self._report.near_misses if is_part else self._report.left_alone
                listed += [_left(each, candidate.place, str(miss))] * (explain or not is_part)
                refused.update(candidate.nodes)
        for each, near in near_misses:
            if not self._overlap(near):
                self._report.near_misses.append(_left(each, near.place, near.reason))
        return self._report

    def _overlap(self, found: Candidate | NearMiss) -> Node | None:
        replaced = self._rewriter.replaced_by
        return next((replaced[n] for n in found.nodes if n in replaced and n.inputs), None)

    def _apply_first(self, fusing: Pass, candidate: Candidate) -> Node:
        misses = []
        for match in candidate.readings():
            try:
                return self._apply(fusing, candidate, match)
            except Miss as miss:
                misses.append(miss)
        raise misses[0]

    def _apply(self, fusing: Pass, candidate: Candidate, match: Match) -> Node:
        fusion, facts = fusing.fusion, self._facts
        region = trace(facts, match.nodes, match.inputs, match.outputs)
        verdict = self._verifier.check(fusing, region, match.attrs)
        node_type = self._graph.node_type(fusion.result.type)
        node = self._rewriter.draft(region, node_type, self._attrs(fusing, match, verdict))
        node.description = fusion.result.description
        types = [
            TensorType(verdict.column.dtypes[name], facts.type(tensor).shape)
            for name, tensor in zip(fusing.operator.outputs, match.outputs, strict=True)
        ]
        removed = self._rewriter.commit(node, fusion.result.name or candidate.name, types)
        self._report.fused.append(
            Fused(
                fusion.name,
                candidate.place,
                node.name,
                fusion.result.type,
                verdict.attrs,
                removed,
                verdict.assumed,
                verdict.unverified,
            )
        )
        return node

    def _attrs(self, fusing: Pass, match: Match, verdict: Verdict) -> dict[str, Any]:
        operator, attrs = fusing.operator, dict(verdict.attrs)
        for name, attribute in operator.attrs.items():
            if attribute.type.is_list:
                attrs[name] = np.array(attrs[name], attribute.type.dtype.numpy)
        if self._graph.framework == "tensorflow":
            given = zip(operator.inputs, match.inputs, strict=True)
            dtypes = [verdict.column.dtypes[name] if tensor else None for name, tensor in given]
            attrs |= tensorflow_type_attrs(fusing.entry, dtypes)
        return attrs


def _precedence(found: tuple[Pass, Candidate]) -> tuple[int, int, str]:
    """Equals stay in the order of the file."""
    fusion, candidate = found[0].fusion, found[1]
    return -fusion.priority, -sum(bool(node.inputs) for node in candidate.nodes), fusion.name


def _left(fusing: Pass, place: str, reason: str) -> LeftAlone:
    return LeftAlone(fusing.fusion.name, place, reason)
