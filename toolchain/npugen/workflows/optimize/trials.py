"""Runs each fused node beside the nodes that it replaces, on the tensors that really reach them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from npugen.graph.exact import ExactRegion
from npugen.graph.files.onnx import write_node
from npugen.graph.files.onnx_output import DOMAIN
from npugen.graph.match import Region, trace
from npugen.graph.model import Node
from npugen.runtime.dtypes import DType
from npugen.workflows.optimize import agreement
from npugen.workflows.optimize.comparison import Comparison, Effort, compare
from npugen.workflows.optimize.feeds import Feed
from npugen.workflows.optimize.runner import Host, HostError, IsolatedSession, Probe
from npugen.workflows.optimize.survey import Survey

# How many elements of inner tensors one run of the model is asked for.
_ELEMENTS_A_RUN = 1 << 28
# An error of this many roundings is plainly fine. A larger one is judged against float64.
_ROUNDINGS = 8
# The whole model is timed afterwards, so a region's verdict may be wrong now and then.
EFFORT = Effort(win=1.1, luck=0.05, block=0.02, most_bouts=27, most_seconds=10)


@dataclass
class Trial:
    """The seconds are one call's. `fault` says why the node may not be used."""

    before: float = 0.0
    after: float = 0.0
    error: float = 0.0
    share: float = 0.0
    fault: str = ""

    @property
    def saved(self) -> float:
        """As a share of the model's time, of which the nodes take `share`."""
        return self.share * (1 - self.after / self.before)


class Trials:
    def __init__(self, survey: Survey, host: Host, feed: Feed, build: Path) -> None:
        self._survey, self._host, self._feed, self._build = survey, host, feed, build
        self._probe = Probe(host, survey.graph.model)
        self._timings: dict[Hashable, Comparison] = {}

    def run(self, fused: Sequence[Node], progress: Callable[[int, int], None]) -> dict[Node, Trial]:
        trials: dict[Node, Trial] = {}
        for batch in self._batches(fused):
            tensors = dict.fromkeys(tensor for node in batch for tensor in node.inputs if tensor)
            try:
                values = self._probe.values(list(tensors), self._feed)
            except HostError as fault:
                trials |= dict.fromkeys(batch, Trial(fault=str(fault)))
                continue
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
        region = trace(survey.inference, survey.live, node.inputs, node.outputs)
        # Weights stay weights, since the host fuses some nodes only around those.
        weights = {
            t: array for t, array in values.items() if survey.inference.constant(t) is not None
        }
        feed = {tensor: array for tensor, array in values.items() if tensor not in weights}
        sources = [inner.source for inner in region.nodes]
        theirs, expected = self._reference(
            self._model(sources, region, feed, weights | region.constants), feed
        )
        ours = self._host.open(self._model([write_node(node)], region, feed, weights), self._build)
        found = ours.run(feed)
        trial = Trial(error=agreement.error(found, expected), share=survey.share(region.nodes))
        if not math.isfinite(trial.error):
            trial.fault = f"its result {agreement.MISMATCH}"
        elif not self._is_accurate(region, values, found, expected, trial.error):
            trial.fault = f"its result is off by {trial.error:.1e}"
        key = node.type, *(array.shape for array in values.values())
        if key not in self._timings:
            stopwatches = [each.stopwatch(feed, is_bound=True) for each in (theirs, ours)]
            self._timings[key] = compare(stopwatches[0], stopwatches[1], EFFORT)
        trial.after = min(self._timings[key].after)
        alone = trial.after * self._timings[key].speedup
        # Within the model, the host may have fused these nodes better than it does here.
        trial.before = min(alone, survey.seconds(region.nodes) or alone)
        return trial

    def _reference(self, model: ModelProto, feed: Feed) -> tuple[IsolatedSession, list[Any]]:
        """The host's optimiser may fail on nodes by themselves that it takes within the model."""
        try:
            session = self._host.open(model)
            return session, session.run(feed)
        except HostError:
            session = self._host.open(model, is_optimized=False)
            return session, session.run(feed)

    def _is_accurate(
        self, region: Region, values: Feed, found: list[Any], expected: list[Any], error: float
    ) -> bool:
        allowed = _ROUNDINGS * agreement.rounding(expected)
        if error <= allowed:
            return True
        dtypes = [DType(array.dtype.name) for array in (*values.values(), *expected)]
        exact = ExactRegion(self._survey.inference.table, region, dtypes).run(values)
        ours, theirs = agreement.error(found, exact), agreement.error(expected, exact)
        return math.isfinite(ours) and ours <= allowed + 2 * theirs

    def _model(
        self, nodes: Sequence[NodeProto], region: Region, feed: Feed, constants: Feed
    ) -> ModelProto:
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
        return ModelProto(ir_version=max(source.ir_version, 4), opset_import=opsets, graph=graph)
