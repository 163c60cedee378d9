"""What `optimize` knows of one graph: which nodes have formulas, their shapes and their time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from npugen.graph.files.onnx import OnnxGraph
from npugen.graph.files.onnx_bodies import Body, Subgraph, bodies_of
from npugen.graph.inference import Inference
from npugen.graph.lift import Lifted, Unliftable, lift
from npugen.graph.model import Node
from npugen.runtime.dtypes import DType
from npugen.workflows.optimize.feeds import Feed, doubled
from npugen.workflows.optimize.probes import Replay, shapes_of
from npugen.workflows.optimize.profiles import Profile, profile
from npugen.workflows.optimize.runner import Host, HostError

# A body that takes less of the time than this is not searched.
_LEAST_SHARE = 0.01


@dataclass
class Run:
    """A graph on what one of the model's feeds leads to. It takes `share` of the model's time."""

    feed: Feed
    profile: Profile
    share: float = 1.0

    def seconds(self, nodes: Iterable[Node]) -> float:
        return sum(self.profile.seconds.get(t, 0) for node in nodes for t in node.outputs if t)

    def share_of(self, nodes: Iterable[Node]) -> float:
        return self.share * self.seconds(nodes) / (self.profile.total or 1)


class Survey:
    """`runs` are by the number of the model's feed, for those that reach the graph.

    `live` has the nodes that are not done once and for all, and `liftable` those with a formula.
    `other_feeds` have other sizes, if the graph has dynamic ones and runs at them.
    """

    def __init__(self, graph: OnnxGraph, host: Host, runs: Mapping[int, Run]) -> None:
        self.graph, self.inference, self.runs = graph, Inference(graph), runs
        self.present = next(iter(runs.values())).profile.present
        self.fixed = self._fixed_tensors()
        self.live = {x: None for x in graph.sorted_nodes() if not self.fixed.issuperset(x.outputs)}
        nodes = [node for node in self.live if self._has_formula(node)]
        tensors = dict.fromkeys(t for node in nodes for t in (*node.inputs, *node.outputs) if t)
        shapes_at = shapes_of(host, graph.model, list(tensors))
        self._shapes = [shapes_at(run.feed) for run in runs.values()]
        self.other_feeds: list[Feed] = []
        for feed in (run.feed for run in runs.values()):
            for other in (doubled(graph, feed, only_ones) for only_ones in (False, True)):
                with suppress(HostError):
                    if any(other[name].shape != feed[name].shape for name in feed):
                        shapes_at(other)
                        self.other_feeds.append(other)
                        break
        varying = self._of_varying_rank()
        self._ranks = {t: len(shape) for t, shape in self._shapes[0].items() if t not in varying}
        self.liftable = {node: None for node in nodes if self._lifts_alone(node)}

    def shapes(self, tensor: str) -> list[tuple[int, ...]]:
        return [shapes.get(tensor, ()) for shapes in self._shapes]

    def size(self, tensor: str) -> int:
        return max(map(math.prod, self.shapes(tensor)))

    def lift(self, nodes: Sequence[Node], outputs: Sequence[str]) -> Lifted:
        return lift(self.inference, nodes, outputs, self._ranks)

    def _fixed_tensors(self) -> set[str]:
        """Weights, constants, and what the host computes from those when it loads the model."""
        graph, computed = self.graph, next(iter(self.runs.values())).profile.seconds
        fixed = {"", *filter(graph.is_literal, graph.initializers)}
        for node in graph.sorted_nodes():
            is_folded = fixed.issuperset(node.needs) and computed.keys().isdisjoint(node.outputs)
            is_folded &= node.type == "Constant" or bool(self.inference.table.get(node.type))
            fixed.update(
                t for t in node.outputs if is_folded or self.inference.constant(t) is not None
            )
        return fixed

    def _has_formula(self, node: Node) -> bool:
        entry = self.inference.table.get(node.type)
        if entry is None or entry.shape_only:
            return False
        return all(self.inference.type(t).dtype for t in (*node.inputs, *node.outputs) if t)

    def _of_varying_rank(self) -> set[str]:
        """The tensors whose rank in one run says nothing of another, and the shapes of those.

        It starts at an input of any rank, a subgraph, and a `Squeeze` of whichever axes are 1.
        """
        inference = self.inference

        def is_open(tensor: str) -> bool:
            dtype, shape = inference.type(tensor)
            return shape is None or (shape == (None,) and dtype is DType.INT64)

        varying = {name for name in self.graph.inputs if is_open(name)}
        for node in self.live:
            is_blind = node.type == "Squeeze" and not self._has_axes(node)
            if is_blind or node.captures or not varying.isdisjoint(node.inputs):
                varying.update(filter(is_open, filter(None, node.outputs)))
        return varying

    def _has_axes(self, node: Node) -> bool:
        given = [self.inference.type(tensor).shape != (0,) for tensor in node.inputs[1:] if tensor]
        return any(given) or bool(node.attrs.get("axes"))

    def _lifts_alone(self, node: Node) -> bool:
        try:
            self.lift([node], [tensor for tensor in node.outputs if tensor])
        except Unliftable:
            return False
        return True


def surveys(
    host: Host, graph: OnnxGraph, feeds: Mapping[int, Feed], shares: Mapping[int, float]
) -> Iterator[Survey]:
    """Of the graph, and then of each body in it that the feeds spend time in."""
    profiles = zip(feeds, profile(host, graph.model, list(feeds.values())), strict=True)
    runs = {k: Run(feeds[k], each, shares[k]) for k, each in profiles}
    yield Survey(graph, host, runs)
    for body in bodies_of(graph):
        inner = {k: run.share_of(body.callers) for k, run in runs.items()}
        # ONNX Runtime runs no body by itself that takes a sequence, for one.
        with suppress(HostError):
            reaching = (k for k in runs if inner[k] >= _LEAST_SHARE)
            entries = {k: _entry(body, Replay(host, graph, feeds[k])) for k in reaching}
            if entered := {k: feed for k, feed in entries.items() if feed is not None}:
                yield from surveys(host, body, entered, inner)


def _entry(body: Body, replay: Replay) -> Feed | None:
    """The body's inputs in its first call or turn, unless it is a branch that is not taken."""
    caller, outer = body.callers[0], body.outer
    values = replay.values(caller.needs)
    weights = (
        t for t in caller.needs if t not in values and (t in caller.inputs or t in body.inputs)
    )
    values |= {t: x for t in weights if (x := outer.literal(t, 1 << 62)) is not None}
    given = [values.get(tensor) for tensor in caller.inputs]
    if isinstance(body, Subgraph) and caller.type == "If":
        if bool(given.pop()) != (body.attribute == "then_branch"):
            return None
    elif isinstance(body, Subgraph) and caller.type == "Loop":
        given[:2] = np.array(0), np.array(True)
    elif isinstance(body, Subgraph):
        return None
    feed = {t: values.get(t) for t in body.inputs} | dict(zip(body.inputs, given, strict=False))
    arrays = {name: x for name, x in feed.items() if isinstance(x, np.ndarray)}
    return arrays if len(arrays) == len(feed) else None
