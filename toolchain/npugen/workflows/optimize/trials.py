"""Runs each fused node beside the nodes that it replaces, on the tensors that really reach them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from npugen.graph.exact import ExactRegion
from npugen.graph.files.onnx import DOMAIN, write_node
from npugen.graph.match import Region, trace
from npugen.graph.model import Node
from npugen.runtime.dtypes import DType
from npugen.workflows.optimize import agreement
from npugen.workflows.optimize.feeds import Feed
from npugen.workflows.optimize.runner import HostError, Probe, Session, race
from npugen.workflows.optimize.survey import Survey

# How many elements of inner tensors one run of the model is asked for.
_ELEMENTS_A_RUN = 1 << 28
# An error of this many roundings is plainly fine. A larger one is judged against float64.
_ROUNDINGS = 8
_ROUNDS, _BLOCK = 3, 0.02


@dataclass
class Trial:
    """The seconds are one call's. `fault` says why the node may not be used."""

    before: float = 0.0
    after: float = 0.0
    error: float = 0.0
    fault: str = ""


class Trials:
    def __init__(
        self, survey: Survey, probe: Probe, feed: Feed, library: Any, threads: int
    ) -> None:
        self._survey, self._probe, self._feed = survey, probe, feed
        self._library, self._threads = library, threads
        self._times: dict[Hashable, list[float]] = {}

    def run(self, fused: Sequence[Node], progress: Callable[[int, int], None]) -> dict[Node, Trial]:
        trials: dict[Node, Trial] = {}
        for batch in self._batches(fused):
            tensors = dict.fromkeys(tensor for node in batch for tensor in node.inputs if tensor)
            values = self._probe.values(list(tensors), self._feed)
            for node in batch:
                try:
                    trials[node] = self._try(node, {t: values[t] for t in node.inputs if t})
                except HostError as fault:
                    trials[node] = Trial(fault=str(fault))
                progress(len(trials), len(fused))
        return trials

    def _batches(self, nodes: Sequence[Node]) -> Iterator[list[Node]]:
        batch: list[Node] = []
        held = 0
        for node in nodes:
            batch.append(node)
            held += sum(math.prod(self._survey.shapes.get(tensor, ())) for tensor in node.inputs)
            if held > _ELEMENTS_A_RUN or node is nodes[-1]:
                yield batch
                batch, held = [], 0

    def _try(self, node: Node, values: Feed) -> Trial:
        survey = self._survey
        region = trace(survey.facts, survey.live, node.inputs, node.outputs)
        # Weights stay weights, since the host fuses some nodes only around those.
        weights = {t: array for t, array in values.items() if survey.facts.constant(t) is not None}
        feed = {tensor: array for tensor, array in values.items() if tensor not in weights}
        sources = [inner.source for inner in region.nodes]
        theirs = self._session(sources, region, feed, weights | region.constants)
        ours = self._session([write_node(node)], region, feed, weights)
        expected, found = theirs.run(feed), ours.run(feed)
        trial = Trial(error=agreement.error(found, expected))
        if not self._is_accurate(region, values, found, expected, trial.error):
            trial.fault = f"its result is off by {trial.error:.1e}"
        key = node.type, *(array.shape for array in values.values())
        if key not in self._times:
            calls = [theirs.timed_call(feed), ours.timed_call(feed)]
            self._times[key] = race(calls, _ROUNDS, _BLOCK)
        alone, trial.after = self._times[key]
        # Within the model, the host may have fused these nodes better than it does here.
        trial.before = min(alone, survey.seconds(region.nodes) or alone)
        return trial

    def _is_accurate(
        self, region: Region, values: Feed, found: list[Any], expected: list[Any], error: float
    ) -> bool:
        allowed = _ROUNDINGS * agreement.rounding(expected)
        if error <= allowed:
            return True
        dtypes = [DType(array.dtype.name) for array in (*values.values(), *expected)]
        exact = ExactRegion(self._survey.facts.table, region, dtypes).run(values)
        ours, theirs = agreement.error(found, exact), agreement.error(expected, exact)
        return math.isfinite(error) and math.isfinite(ours) and ours <= allowed + 2 * theirs

    def _session(
        self, nodes: Sequence[NodeProto], region: Region, feed: Feed, constants: Feed
    ) -> Session:
        source = self._survey.graph.model
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feed.items()
        ]
        graph = helper.make_graph(
            nodes,
            "region",
            inputs,
            [ValueInfoProto(name=name) for name in region.outputs],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        opsets = [*source.opset_import, helper.make_opsetid(DOMAIN, 1)]
        model = ModelProto(ir_version=max(source.ir_version, 4), opset_import=opsets, graph=graph)
        return Session(model, self._threads, library=self._library)
