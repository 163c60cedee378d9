"""Runs each fused node beside the nodes that it replaces, on the tensors that really reach them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import ModelProto, NodeProto, numpy_helper

from npugen.graph.exact import ExactRegion
from npugen.graph.files.onnx import OnnxGraph, write_node
from npugen.graph.files.onnx_data import to_array
from npugen.graph.fuse import Fused, FuseReport, fuse
from npugen.graph.match import Region, trace
from npugen.graph.passes import load_passes
from npugen.runtime.dtypes import DType
from npugen.workflows.optimize import agreement, memory
from npugen.workflows.optimize.comparison import Comparison, Effort, compare
from npugen.workflows.optimize.feeds import Feed
from npugen.workflows.optimize.probes import Replay, as_input, part_of
from npugen.workflows.optimize.runner import Host, HostError, IsolatedSession
from npugen.workflows.optimize.survey import Run, Survey
from npugen.workflows.timing import median_seconds

# How many elements of inner tensors are fetched at a time.
_ELEMENTS_A_BATCH = 1 << 24
# An error of this many roundings is plainly fine. A larger one is judged against float64. Two sums
# of thousands of products, in different orders, are further apart than other results.
_ROUNDINGS, _ROUNDINGS_OF_CONTRACTIONS = 8, 64
# The whole model is timed afterwards, so a region's verdict may be wrong now and then.
EFFORT = Effort(win=1.1, luck=0.05, block=0.02, most_bouts=27, most_seconds=10)
# Contractions take so much of the time that a smaller gain counts.
_EFFORT_FOR_CONTRACTIONS = Effort(win=1.03, luck=0.05, block=0.02, most_bouts=12, most_seconds=4)
# A smaller loss on one feed is noise.
_EVEN = 0.98


@dataclass
class Timing:
    """The seconds of one call on one feed, in which the nodes take `share` of the model's time."""

    before: float
    after: float
    share: float

    @property
    def saved(self) -> float:
        return self.share * (1 - self.after / self.before)


@dataclass(eq=False)
class Trial:
    """`timings` are by the number of the feed. `fault` says why the node may not be used."""

    fused: Fused
    region: Region
    has_contraction: bool
    timings: dict[int, Timing] = field(default_factory=dict)
    error: float = 0.0
    fault: str = ""

    @property
    def effort(self) -> Effort:
        return _EFFORT_FOR_CONTRACTIONS if self.has_contraction else EFFORT

    @property
    def saved(self) -> float:
        return sum(timing.saved for timing in self.timings.values())

    @property
    def wins(self) -> bool:
        """On some feed, and it loses on none."""
        speeds = [timing.before / timing.after for timing in self.timings.values()]
        return not self.fault and max(speeds) > self.effort.win and min(speeds) > _EVEN


class Trials:
    """Of the fusions of a build, less those that are `disabled`, in one surveyed graph."""

    def __init__(self, survey: Survey, host: Host, build: Path, disabled: Collection[str]) -> None:
        self._survey, self._host, self._build = survey, host, build
        graph = OnnxGraph(survey.graph.path, survey.graph.model)
        passes = load_passes(build, graph.framework, disable=disabled)
        self.report: FuseReport = fuse(graph, passes, enters_bodies=False)
        self._nodes = {
            self._trial(fused): graph.producers[fused.outputs[0]]
            for fused in sorted(self.report.fused, key=self._turn)
        }
        narrowed = host.detach(graph.to_proto()).graph.initializer
        self._weights = {each.name: each for each in narrowed} | survey.graph.initializers
        self._timings: dict[Hashable, Comparison] = {}

    def __iter__(self) -> Iterator[Trial]:
        return iter(self._nodes)

    @property
    def count(self) -> int:
        """How often `run` will advance."""
        return len(self._nodes) * len(self._survey.runs)

    def _turn(self, fused: Fused) -> int:
        return self._survey.graph.producers[fused.outputs[-1]].position

    def _trial(self, fused: Fused) -> Trial:
        inference = self._survey.inference
        region = trace(inference, self._survey.live, fused.inputs, fused.outputs)
        return Trial(fused, region, inference.table.has_contraction(region.nodes))

    def run(self, advance: Callable[[], None]) -> None:
        for number, run in self._survey.runs.items():
            replay = Replay(self._host, self._survey.graph, run.feed)
            for batch in self._batches():
                # The child gives little of its memory back.
                self._host.worker.close()
                values, fault = {}, ""
                try:
                    values = replay.values(t for trial in batch for t in trial.region.inputs)
                except HostError as error:
                    fault = str(error)
                self._host.worker.close()
                for trial in batch:
                    trial.fault = trial.fault or fault
                    try:
                        if not trial.fault:
                            trial.timings[number] = self._try(trial, run, values)
                    except HostError as error:
                        trial.fault = str(error)
                    advance()
                memory.release_now()

    def _batches(self) -> Iterator[list[Trial]]:
        batch: list[Trial] = []
        held = 0
        for trial in self:
            batch.append(trial)
            inner = (t for t in trial.region.inputs if t in self._survey.graph.producers)
            if (held := held + sum(map(self._survey.size, inner))) > _ELEMENTS_A_BATCH:
                yield batch
                batch, held = [], 0
        if batch:
            yield batch

    def _try(self, trial: Trial, run: Run, known: Feed) -> Timing:
        survey, region, node = self._survey, trial.region, self._nodes[trial]
        values = {tensor: known[tensor] for tensor in region.inputs if tensor in known}
        # Weights stay weights: the host prepares those, and fuses some nodes only around them.
        feed = {tensor: array for tensor, array in values.items() if tensor not in survey.fixed}
        sources = [inner.source for inner in region.nodes]
        theirs, expected = self._reference(self._model(sources, region, values, feed), feed)
        ours = self._host.open(self._model([write_node(node)], region, values, feed), self._build)
        found = ours.run(feed)
        error = agreement.error(found, expected)
        trial.error = max(trial.error, error)
        if not math.isfinite(error):
            trial.fault = f"its result {agreement.MISMATCH}"
        elif error > agreement.MOST_ERROR or not self._is_accurate(
            trial, values, found, expected, error
        ):
            trial.fault = f"its result is off by {error:.1e}"
        shapes = (values[t].shape if t in values else (*survey.shapes(t),) for t in region.inputs)
        if (key := (node.type, *shapes)) not in self._timings:
            stopwatches = [each.stopwatch(feed, is_bound=True) for each in (theirs, ours)]
            self._timings[key] = compare(stopwatches[0], stopwatches[1], trial.effort)
        after = min(self._timings[key].after)
        before = after * self._timings[key].speedup
        edges = (feed | dict(zip(region.outputs, found, strict=True))).items()
        # Where the host had a tensor in its blocked layout, it now has to copy that.
        copies = [median_seconds(x.copy, 0.002) for t, x in edges if t not in survey.present]
        in_model = run.seconds(region.nodes)
        if copies or not trial.has_contraction:
            # Within the model, the host may have fused these nodes better than it does here.
            before = min(before, in_model or before)
        elif in_model > before and (saved := self._bytes_saved(trial)):
            # Here the weights stay in the cache. In the model, fewer bytes come from memory.
            waiting = in_model - before
            before, after = before + waiting, after + waiting * (1 - saved)
        return Timing(before, after + sum(copies), run.share_of(region.nodes))

    def _bytes_saved(self, trial: Trial) -> float:
        """The share of its inputs' bytes that storing weights in 16 bits saves."""
        sizes = {tensor: self._survey.size(tensor) for tensor in trial.region.inputs if tensor}
        narrowed = sizes.keys() - self._nodes[trial].inputs
        return sum(map(sizes.__getitem__, narrowed)) / 2 / (sum(sizes.values()) or 1)

    def _reference(self, model: ModelProto, feed: Feed) -> tuple[IsolatedSession, list[Any]]:
        """The host's optimiser may fail on nodes by themselves that it takes within the model."""
        try:
            session = self._host.open(model)
            return session, session.run(feed)
        except HostError:
            session = self._host.open(model, is_optimized=False)
            return session, session.run(feed)

    def _is_accurate(
        self, trial: Trial, values: Feed, found: list[Any], expected: list[Any], error: float
    ) -> bool:
        graph, table, region = self._survey.graph, self._survey.inference.table, trial.region
        roundings = _ROUNDINGS_OF_CONTRACTIONS if trial.has_contraction else _ROUNDINGS
        allowed = roundings * agreement.rounding(expected)
        if error <= allowed:
            return True
        weights = (tensor for tensor in region.inputs if tensor and tensor not in values)
        values = values | {t: to_array(graph.initializers[t], graph.path) for t in weights}
        dtypes = [DType(array.dtype.name) for array in (*values.values(), *expected)]
        exact = ExactRegion(table, region, dtypes).run(values)
        ours, theirs = agreement.error(found, exact), agreement.error(expected, exact)
        return math.isfinite(ours) and ours <= allowed + 2 * theirs

    def _model(
        self, nodes: Sequence[NodeProto], region: Region, values: Feed, feed: Feed
    ) -> ModelProto:
        made = {"", *feed, *(tensor for node in nodes for tensor in node.output)}
        read = dict.fromkeys(
            tensor for node in nodes for tensor in node.input if tensor not in made
        )
        arrays = values | region.constants
        weights = (
            numpy_helper.from_array(arrays[t], t) if t in arrays else self._weights[t] for t in read
        )
        inputs = (as_input(*item) for item in feed.items())
        return part_of(self._survey.graph.model, "region", nodes, inputs, region.outputs, weights)
