"""The steps of `optimize`. What it leaves is what `build` and `fuse` make of the specs."""

from __future__ import annotations

import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path

import npugen
from npugen.build import BuildError, build
from npugen.graph.files import load_model
from npugen.graph.files.onnx import OnnxGraph
from npugen.graph.fuse import FuseReport, fuse
from npugen.graph.lift import Family, fold_repeats
from npugen.graph.match import trace
from npugen.graph.model import Node
from npugen.graph.passes import load_passes
from npugen.spec import SpecError, Specs
from npugen.spec.fusion_check import fused_operator
from npugen.workflows.optimize.drafts import Draft, SpecFolder, place_of
from npugen.workflows.optimize.feeds import Feed, read_feed, seeded_feed
from npugen.workflows.optimize.folder import HOST, OutputFolder, share_binaries
from npugen.workflows.optimize.outcome import Outcome, Row
from npugen.workflows.optimize.runner import Host, Probe, profile
from npugen.workflows.optimize.survey import Survey
from npugen.workflows.optimize.trials import EFFORT, Trial, Trials
from npugen.workflows.optimize.whole import WholeModel
from npugen.workflows.optimize.worker import Worker

Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]

# Shares of the model's time below which a kernel is not worth compiling. A lone node rarely wins.
_LEAST_SHARE, _LEAST_LONE_SHARE = 0.003, 0.02
_MOST_OPERATORS = 24
_MOST_ATTEMPTS = 3


def optimize(
    model: Path,
    folder: Path,
    *,
    inputs: Path | None = None,
    shapes: Sequence[str] = (),
    threads: int | None = None,
    progress: Progress = lambda step: nullcontext(lambda done, total: None),
) -> Outcome:
    """Leaves `model.onnx`, `ops/`, `generated/` and `report.html` in `folder`."""
    graph = load_model(model, needs_onnx=True)
    assert isinstance(graph, OnnxGraph)
    output = OutputFolder(folder)
    output.check(graph)
    feed = read_feed(graph, inputs) if inputs else seeded_feed(graph, shapes)
    with tempfile.TemporaryDirectory(prefix="npugen-") as scratch, closing(Worker()) as worker:
        host = Host(worker, model, threads or npugen.get_num_threads())
        return _Run(graph, feed, host, Path(scratch), progress).run(output)


class _Run:
    def __init__(
        self, graph: OnnxGraph, feed: Feed, host: Host, scratch: Path, progress: Progress
    ) -> None:
        self._graph, self._feed, self._host = graph, feed, host
        self._scratch, self._progress = scratch, progress
        sizes = {name: list(array.shape) for name, array in feed.items()}
        self._outcome = Outcome(graph.path.name, sizes, host.threads)

    def run(self, folder: OutputFolder) -> Outcome:
        outcome, ops, generated = self._outcome, SpecFolder(folder.ops), self._scratch / "trial"
        graph, host = self._graph, self._host
        with self._progress("Profiling"):
            profiled = profile(host, graph.model, self._feed, self._scratch)
            self._survey = Survey(graph, Probe(host, graph.model), self._feed, profiled)
        with self._progress("Finding regions"):
            drafts = ops.drafts(self._families(ops.specs), graph.path.name)
        if drafts or ops.specs.fusions:
            share_binaries(folder.generated, generated)
            specs = self._build_what_builds(ops, drafts, generated)
            drafts = [draft for draft in drafts if draft.name in specs.fusions]
            self._try_regions(specs, drafts, generated)
        if outcome.fused:
            self._try_model(ops, drafts, generated)
        for row in outcome.regions:
            if (fusion := ops.specs.fusions.get(row.name)) is not None:
                is_as_written = row.kept or not fusion.enabled
                row.verdict += (
                    " (your spec)" if is_as_written else f" (your spec: --disable {row.name})"
                )
        self._disable_losers(drafts)
        outcome.disabled = [draft.name for draft in drafts if draft.loss]
        # A run takes minutes, in which a file may have come into the folder.
        folder.check(graph)
        share_binaries(generated, folder.generated)
        self._build(ops.publish(drafts), folder.generated)
        self._fuse(folder.generated, self._lost(ops))[0].save(folder.model)
        outcome.write_page(folder.report)
        return outcome

    def _family_share(self, family: Family) -> float:
        return self._survey.share(node for member in family.members for node in member.nodes)

    def _families(self, users: Specs) -> list[Family]:
        claimed = {place for fusion in users.fusions.values() for place in fusion.only or ()}
        regions = (each for each in self._survey.regions() if place_of(each) not in claimed)
        families = fold_repeats(self._survey.inference, regions)
        worthy = [
            family
            for family in sorted(families, key=self._family_share, reverse=True)
            if self._family_share(family)
            >= (_LEAST_SHARE if len(family.members[0].nodes) > 1 else _LEAST_LONE_SHARE)
        ][:_MOST_OPERATORS]
        self._outcome.untried = len(families) - len(worthy)
        # In the graph's order, so that names do not change with the timings.
        return [family for family in families if family in worthy]

    def _build(self, specs: Specs, generated: Path) -> None:
        with self._progress("Building") as progress:
            hosts = [HOST] if specs.operators else []
            build(specs, generated, hosts=hosts, gradients=False, progress=progress)

    def _build_what_builds(self, ops: SpecFolder, drafts: list[Draft], generated: Path) -> Specs:
        """One operator that the compiler refuses does not stop the others."""
        try:
            self._build(specs := ops.with_drafts(drafts, self._scratch / "ops"), generated)
            return specs
        except (SpecError, BuildError):
            self._build(specs := ops.specs, generated)
        accepted: list[Draft] = []
        for draft in drafts:
            try:
                self._build(
                    more := ops.with_drafts([*accepted, draft], self._scratch / "ops"), generated
                )
            except (SpecError, BuildError) as fault:
                row = self._draft_row(draft)
                row.verdict = f"it does not build: {str(fault).splitlines()[0]}"
                self._outcome.regions.append(row)
            else:
                specs = more
                accepted.append(draft)
        return specs

    def _draft_row(self, draft: Draft) -> Row:
        types = [node.type for node in draft.family.members[0].nodes]
        formula = draft.family.operator_spec(draft.name, draft.doc)
        return Row(draft.name, types, draft.places, formula, self._family_share(draft.family))

    def _fuse(self, generated: Path, disable: Collection[str]) -> tuple[OnnxGraph, FuseReport]:
        graph = OnnxGraph(self._graph.path, self._graph.model)
        return graph, fuse(graph, load_passes(generated, graph.framework, disable=disable))

    def _try_regions(self, specs: Specs, drafts: Sequence[Draft], generated: Path) -> None:
        """Adds the rows, and leaves each draft only the places where it wins."""
        graph, report = self._fuse(generated, ())
        nodes = {fused.name: graph.producers[fused.outputs[0]] for fused in report.fused}
        with self._progress("Checking and timing regions") as progress:
            trials = Trials(self._survey, self._host, self._feed, generated)
            results = trials.run(list(nodes.values()), progress)
        by_fusion: defaultdict[str, dict[str, Node]] = defaultdict(dict)
        for fused in report.fused:
            by_fusion[fused.fusion][fused.place] = nodes[fused.name]
        ours = {draft.name: draft for draft in drafts}
        for name, fusion in specs.fusions.items():
            places = by_fusion[name]
            tried = {place: results[node] for place, node in places.items()}
            reasons = [left.reason for left in report.left_alone if left.fusion == name]
            if not fusion.enabled:
                reasons.append("disabled")
            if name in ours:
                row = self._draft_row(ours[name])
                ours[name].places = _judge(row, tried, reasons, is_divisible=True) or row.places
            elif fusion.framework == graph.framework:
                row = self._users_row(name, specs, places)
                _judge(row, tried, reasons, is_divisible=False)
            else:
                continue
            self._outcome.regions.append(row)
        self._outcome.regions.sort(key=lambda row: -row.share)

    def _users_row(self, name: str, specs: Specs, places: dict[str, Node]) -> Row:
        survey = self._survey
        regions = [
            trace(survey.inference, survey.live, n.inputs, n.outputs) for n in places.values()
        ]
        operator = fused_operator(specs.fusions[name], specs.operators.values())
        types = [node.type for region in regions[:1] for node in region.nodes]
        share = self._survey.share(node for region in regions for node in region.nodes)
        return Row(name, types, list(places), operator.compute.value if operator else "", share)

    def _try_model(self, ops: SpecFolder, drafts: Sequence[Draft], generated: Path) -> None:
        """If it fails with all the winners, it is tried with the better half of them, and so on."""
        outcome, whole = self._outcome, WholeModel(self._survey, self._host, self._feed)
        for attempts_left in reversed(range(_MOST_ATTEMPTS)):
            self._disable_losers(drafts)
            self._build(ops.with_drafts(drafts, self._scratch / "ops"), generated)
            fused = self._fuse(generated, self._lost(ops))[0].to_proto()
            with self._progress("Running the whole model"):
                refusal = whole.refusal(fused, generated, outcome)
            if refusal is None:
                return
            winners = sorted((row for row in outcome.regions if row.kept), key=lambda r: -r.saved)
            spared = len(winners) // 2 if attempts_left and not refusal.is_final else 0
            for row in winners[spared:]:
                row.kept, row.verdict = 0, f"with it in the whole model, {refusal.reason}"
            if not spared:
                return

    def _disable_losers(self, drafts: Sequence[Draft]) -> None:
        losses = {row.name: row.verdict for row in self._outcome.regions if not row.kept}
        for draft in drafts:
            draft.loss = losses.get(draft.name, "")

    def _lost(self, ops: SpecFolder) -> set[str]:
        return ops.specs.fusions.keys() - {row.name for row in self._outcome.regions if row.kept}


def _judge(row: Row, trials: dict[str, Trial], reasons: list[str], is_divisible: bool) -> list[str]:
    """Fills in the row, and returns the places that win. If not divisible, all do or none."""
    faults = [trial.fault for trial in trials.values() if trial.fault]
    timed = [trial for trial in trials.values() if trial.after]
    if timed:
        row.before, row.after = sum(t.before for t in timed), sum(t.after for t in timed)
        row.error = max(trial.error for trial in timed)
    winners = [p for p, t in trials.items() if not t.fault and t.before > t.after * EFFORT.win]
    if not is_divisible:
        is_faster = (row.before or 0) > (row.after or math.inf) * EFFORT.win
        winners = list(trials) if is_faster and not faults else []
    row.kept, row.saved = len(winners), sum(trials[place].saved for place in winners)
    why = [*faults, *reasons, "not faster" if trials else "it matches nowhere"][0]
    if not winners:
        row.verdict = why
    else:
        row.verdict = "kept" if row.kept == len(row.places) else f"kept {row.kept}; otherwise {why}"
    return winners
