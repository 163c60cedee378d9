"""Runs passes over a graph: find, settle overlaps, check, rewrite."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npugen.graph.constraints import Constraint, new_constraints
from npugen.graph.errors import Miss
from npugen.graph.inference import Inference
from npugen.graph.match import Candidate, Lead, Match, NearMiss, Region, trace
from npugen.graph.match_graph import GraphMatcher
from npugen.graph.match_scopes import ScopeMatcher
from npugen.graph.model import Graph, Node, TensorType, collector_paused
from npugen.graph.passes import Pass
from npugen.graph.prefilter import Prefilter
from npugen.graph.rewrite import Rewriter
from npugen.graph.scopes import ScopeTree
from npugen.graph.verify import Verdict, Verifier
from npugen.hosts.columns import SOURCES_ATTR, bits_attrs, tensorflow_type_attrs
from npugen.runtime.dtypes import DType


@dataclass(frozen=True)
class Fused:
    """`place` is a scope, or the tensor that a `graph` pattern ends in.

    `constraints` are what the node asks of the sizes, and the nodes that it replaces did not.
    """

    fusion: str
    place: str
    name: str
    type: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]
    removed: int
    assumed: tuple[str, ...]
    constraints: tuple[str, ...]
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
    graph: Graph,
    passes: Sequence[Pass],
    *,
    explain: bool = False,
    verify: bool = True,
    enters_bodies: bool = True,
) -> FuseReport:
    """Rewrite `graph` in place. Without `verify`, nodes that cannot be evaluated are trusted."""
    report = FuseReport()

    def run(graph: Graph) -> None:
        for body in graph.bodies() if enters_bodies and passes else ():
            run(body)
            if body.is_changed:
                body.put_back()
        _Run(graph, report, explain, verify).run(passes)

    with collector_paused():
        run(graph)
    return report


# The rank, a number that settles ties, and what was found by which pass.
_Turn = tuple[tuple[int, int, str], int, Pass, Candidate | Lead]


class _Run:
    def __init__(self, graph: Graph, report: FuseReport, explain: bool, verify: bool) -> None:
        self._graph, self._inference, self._explain = graph, Inference(graph), explain
        self._verifier = Verifier(self._inference, verify)
        self._rewriter = Rewriter(graph, self._inference.table)
        self._report = report
        self._put_off: list[_Turn] = []
        self._makers: dict[Node, Pass] = {}
        self._refused: set[Node] = set()
        self._searched: dict[int, list[Constraint] | str] = {}

    def run(self, passes: Sequence[Pass]) -> None:
        if any(each.fusion.only for each in passes):
            # Such fusions were mostly lifted, from the graph as it is before any is applied.
            self._inference.sizes  # noqa: B018
        tree = ScopeTree(self._graph)
        prefilter = Prefilter(tree, self._inference)
        turns: list[_Turn] = []
        near_misses: list[tuple[Pass, NearMiss]] = []
        for each in passes:
            matcher = (
                GraphMatcher(self._inference, prefilter, each.fusion, each.operator)
                if each.fusion.graph
                else ScopeMatcher(self._inference, tree, each.fusion, each.operator)
            )
            findings = matcher.find(self._explain)
            only = None if each.fusion.only is None else set(each.fusion.only)
            for found in findings.candidates:
                if only is None or found.place in only:
                    turns.append((_rank(each, found), len(turns), each, found))
            for near in findings.near_misses:
                if only is None or near.place in only:
                    near_misses.append((each, near))
        for turn in sorted(turns):
            while self._put_off and self._put_off[0] < turn:
                self._take(*heapq.heappop(self._put_off))
            self._take(*turn)
        for turn in sorted(self._put_off):
            self._take(*turn)
        for each, near in near_misses:
            if not self._overlap(near):
                self._note(each, near.place, near.reason)

    def _take(
        self, rank: tuple[int, int, str], number: int, fusing: Pass, found: Candidate | Lead
    ) -> None:
        if isinstance(found, Candidate):
            self._settle(fusing, found)
        elif found.end in self._graph.nodes and (candidate := found.follow(found.place)):
            # Its turn stands if it is as large as it might have been.
            if (true_rank := _rank(fusing, candidate)) <= rank:
                self._settle(fusing, candidate)
            else:
                heapq.heappush(self._put_off, (true_rank, number, fusing, candidate))
        elif self._explain:
            self._is_overlapped(fusing, found)

    def _settle(self, fusing: Pass, candidate: Candidate) -> None:
        if self._is_overlapped(fusing, candidate):
            return
        try:
            self._makers[self._apply_first(fusing, candidate)] = fusing
        except Miss as miss:
            # A part of what was refused mostly fails for the same reason.
            if fusing.fusion.graph and self._refused.issuperset(candidate.nodes):
                self._note(fusing, candidate.place, str(miss))
            else:
                left = LeftAlone(fusing.fusion.name, candidate.place, str(miss))
                self._report.left_alone.append(left)
            self._refused.update(candidate.nodes)

    def _note(self, fusing: Pass, place: str, reason: str) -> None:
        if self._explain:
            self._report.near_misses.append(LeftAlone(fusing.fusion.name, place, reason))

    def _is_overlapped(self, fusing: Pass, found: Candidate | Lead) -> bool:
        winner = self._overlap(found)
        if winner and (maker := self._makers[winner]) is not fusing:
            reason = f"it overlaps '{winner.name}', which {maker.fusion.name} fused"
            self._note(fusing, found.place, reason)
        return winner is not None

    def _overlap(self, found: Candidate | Lead | NearMiss) -> Node | None:
        replaced = self._rewriter.replaced_by
        winners = [replaced[node] for node in found.nodes if node in replaced and node.inputs]
        return min(winners, key=lambda node: node.position, default=None)

    def _apply_first(self, fusing: Pass, candidate: Candidate) -> Node:
        misses = []
        for match in candidate.readings():
            try:
                return self._apply(fusing, candidate, match)
            except Miss as miss:
                misses.append(miss)
        raise misses[0]

    def _apply(self, fusing: Pass, candidate: Candidate, match: Match) -> Node:
        fusion, inference = fusing.fusion, self._inference
        region = trace(inference, match.nodes, match.inputs, match.outputs)
        narrowed = self._narrowed(fusing, region)
        verdict = self._verifier.check(fusing, region, match.attrs, narrowed)
        constraints = self._constraints(fusing, region, verdict) if verdict.assumed else []
        tensors = dict(zip(fusing.operator.inputs, region.inputs, strict=True))
        worded = dict.fromkeys(each.worded(inference, tensors) for each in constraints)
        attrs = self._attrs(fusing, match, verdict)
        if any(each.stretches for each in constraints):
            attrs[SOURCES_ATTR] = np.array(region.sources(), np.int64).ravel()
        node = self._rewriter.draft(region, self._graph.node_type(fusion.result.type), attrs)
        node.description = fusion.result.description
        node.inputs = [
            self._graph.narrow(t, narrowed[t]) if t in narrowed else t for t in node.inputs
        ]
        types = [
            TensorType(verdict.column.dtypes[name], inference.type(tensor).shape)
            for name, tensor in zip(fusing.operator.outputs, match.outputs, strict=True)
        ]
        self._rewriter.name(node, fusion.result.name or candidate.name)
        self._graph.define(node, region, narrowed)
        removed = self._rewriter.commit(node, types)
        self._report.fused.append(
            Fused(
                fusion.name,
                candidate.place,
                node.name,
                fusion.result.type,
                match.inputs,
                match.outputs,
                verdict.attrs,
                removed,
                verdict.assumed,
                tuple(filter(None, worded)),
                verdict.unverified,
            )
        )
        return node

    def _narrowed(self, fusing: Pass, region: Region) -> dict[str, DType]:
        """The float32 weights that the operator takes only in 16 bits, and that lose nothing so."""
        found = {}
        for name, tensor in zip(fusing.operator.inputs, region.inputs, strict=True):
            taken = dict.fromkeys(column.dtypes[name] for column in fusing.operator.columns)
            is_float32 = tensor and self._inference.type(tensor).dtype is DType.FLOAT32
            if is_float32 and DType.FLOAT32 not in taken:
                halves = (dtype for dtype in taken if dtype.wide is DType.FLOAT32)
                if exact := [x for x in halves if self._graph.holds_exactly(tensor, x)]:
                    found[tensor] = exact[0]
        return found

    def _constraints(self, fusing: Pass, region: Region, verdict: Verdict) -> list[Constraint]:
        """Repeats of a region share their verdict, and so are searched once."""
        if id(verdict) not in self._searched:
            try:
                self._searched[id(verdict)] = new_constraints(
                    self._inference, fusing, region, verdict.column, verdict.attrs
                )
            except Miss as miss:
                self._searched[id(verdict)] = str(miss)
        if isinstance(found := self._searched[id(verdict)], str):
            raise Miss(found)
        return found

    def _attrs(self, fusing: Pass, match: Match, verdict: Verdict) -> dict[str, Any]:
        operator, attrs = fusing.operator, dict(verdict.attrs)
        for name, attribute in operator.attrs.items():
            if attribute.type.is_list:
                attrs[name] = np.array(attrs[name], attribute.type.dtype.numpy)
        if DType.FLOAT64 in verdict.column.dtypes.values():
            exact = bits_attrs(fusing.entry, verdict.attrs)
            attrs |= {name: np.array(bits, np.int64) for name, bits in exact.items()}
        if self._graph.framework == "tensorflow":
            given = zip(operator.inputs, match.inputs, strict=True)
            dtypes = [verdict.column.dtypes[name] if tensor else None for name, tensor in given]
            attrs |= tensorflow_type_attrs(fusing.entry, dtypes)
        return attrs


def _rank(fusing: Pass, found: Candidate | Lead) -> tuple[int, int, str]:
    """Priority, then size, then name. Constants do not count towards the size."""
    if isinstance(found, Lead):
        size = len(found.nodes) + found.unseen
    else:
        size = len([node for node in found.nodes if node.inputs])
    return -fusing.fusion.priority, -size, fusing.fusion.name
