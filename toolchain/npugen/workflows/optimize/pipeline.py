"""The steps of `optimize`. What it leaves is what `build` and `fuse` make of the specs."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import count
from pathlib import Path

import npugen
from npugen.build import BuildError, build
from npugen.build.cython import translator
from npugen.build.pipeline import chosen_targets
from npugen.graph.errors import ModelError
from npugen.graph.files import load_model
from npugen.graph.files.onnx import OnnxGraph
from npugen.graph.files.onnx_data import ROOT
from npugen.graph.fuse import fuse
from npugen.graph.lift import Family, Lifted, fold_repeats
from npugen.graph.passes import load_passes
from npugen.runtime.cpu import usable_targets
from npugen.runtime.targets import own_targets
from npugen.spec import SpecError, Specs
from npugen.spec.fusion_check import fused_operator
from npugen.workflows.optimize import memory
from npugen.workflows.optimize.drafts import Draft, SpecFolder, place_of
from npugen.workflows.optimize.feeds import Feed, read_feed, seeded_feed
from npugen.workflows.optimize.folder import HOST, OutputFolder
from npugen.workflows.optimize.outcome import FeedOutcome, Outcome, Row, time_by_kind
from npugen.workflows.optimize.regions import contraction_regions, light_regions
from npugen.workflows.optimize.runner import Host
from npugen.workflows.optimize.survey import Survey, surveys
from npugen.workflows.optimize.trials import Trial, Trials
from npugen.workflows.optimize.verdicts import judge, settle_overlaps
from npugen.workflows.optimize.whole import WholeModel
from npugen.workflows.optimize.worker import Worker

Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]

# Shares of the model's time below which a kernel is not worth compiling. A lone node rarely wins.
_LEAST_SHARE, _LEAST_LONE_SHARE = 0.003, 0.02
# A contraction gains a small part of its time, and takes long to compile.
_LEAST_SHARE_OF_CONTRACTIONS = 0.01
_MOST_OPERATORS = 32
_MOST_ATTEMPTS = 3


@memory.sparing_the_caller()
def optimize(
    model: Path,
    folder: Path,
    *,
    inputs: Sequence[Path] = (),
    shapes: Sequence[str] = (),
    targets: Sequence[str] = (),
    threads: int | None = None,
    progress: Progress = lambda step: nullcontext(lambda done, total: None),
    profiled: Callable[[Outcome], None] = lambda outcome: None,
) -> Outcome:
    """Leaves `model.onnx`, `ops/`, `generated/` and `report.html` in `folder`.

    `profiled` is called as soon as the outcome says where the time goes.
    """
    targets = [target.name for target in chosen_targets(targets or own_targets())]
    if not (timed := [name for name in usable_targets() if name in targets][:1]):
        raise ModelError(
            f"this CPU must run one of the targets, to time it: add --target {usable_targets()[0]}"
        )
    output = OutputFolder(folder)
    with tempfile.TemporaryDirectory(prefix="npugen-") as scratch, closing(Worker()) as worker:
        host = Host(worker, Path(scratch), threads or npugen.get_num_threads())
        graph = _read(model, output)
        graph = OnnxGraph(ROOT / model.name, host.detach(graph.model, model))
        feeds = [read_feed(graph, path) for path in inputs] or [seeded_feed(graph, shapes)]
        ops = SpecFolder(output.ops)
        search = _Search(graph, feeds, host, ops, timed, progress)
        profiled(search.outcome)
        drafts = search.run()
    # A run takes minutes, in which a file may have come into the folder.
    graph = _read(model, output)
    _build(ops.publish(drafts), output.generated, targets, progress)
    _fused(graph, output.generated, search.lost).save(output.model)
    search.outcome.write_page(output.report)
    return search.outcome


def _read(model: Path, output: OutputFolder) -> OnnxGraph:
    graph = load_model(model, needs_onnx=True)
    assert isinstance(graph, OnnxGraph)
    output.check(graph)
    return graph


def _build(specs: Specs, generated: Path, targets: Sequence[str], progress: Progress) -> None:
    memory.release_now()
    with progress("Building") as update:
        hosts = [HOST] if specs.operators else []
        build(specs, generated, targets=targets, hosts=hosts, gradients=False, progress=update)
    translator.stop()
    memory.release_now()


def _fused(graph: OnnxGraph, generated: Path, disable: Collection[str]) -> OnnxGraph:
    fuse(graph, load_passes(generated, graph.framework, disable=disable))
    return graph


class _Search:
    def __init__(
        self,
        graph: OnnxGraph,
        feeds: Sequence[Feed],
        host: Host,
        ops: SpecFolder,
        targets: Sequence[str],
        progress: Progress,
    ) -> None:
        self._graph, self._host, self._ops = graph, host, ops
        self._targets, self._progress = targets, progress
        self._generated = host.scratch / "trial"
        self._homes: dict[Lifted, Survey] = {}
        numbered = dict(enumerate(feeds))
        with progress("Profiling"):
            self._surveys = list(surveys(host, graph, numbered, dict.fromkeys(numbered, 1.0)))
        shapes = [{name: list(array.shape) for name, array in feed.items()} for feed in feeds]
        each = [FeedOutcome(shapes[k], time_by_kind(self._surveys, k)) for k in numbered]
        self.outcome = Outcome(graph.path.name, shapes[0], host.threads, each)

    def run(self) -> list[Draft]:
        outcome, ops = self.outcome, self._ops
        with self._progress("Finding regions"):
            drafts = ops.drafts(self._families(), self._graph.path.name)
        if drafts or ops.specs.fusions:
            specs = self._build_what_builds(drafts)
            drafts = [draft for draft in drafts if draft.name in specs.fusions]
            self._try_regions(specs, drafts)
        if outcome.fused:
            self._try_model(drafts)
        for row in outcome.regions:
            if (fusion := ops.specs.fusions.get(row.name)) is not None:
                is_as_written = row.kept or not fusion.enabled
                row.verdict += (
                    " (your spec)" if is_as_written else f" (your spec: --disable {row.name})"
                )
        self._disable_losers(drafts)
        outcome.disabled = [draft.name for draft in drafts if draft.loss]
        return drafts

    @property
    def lost(self) -> set[str]:
        """The user's fusions that are not kept."""
        return self._ops.specs.fusions.keys() - {x.name for x in self.outcome.regions if x.kept}

    def _share(self, family: Family) -> float:
        """On the feed where it is most."""
        members = [(self._homes[member].runs, member.nodes) for member in family.members]
        return max(
            sum(runs[k].share_of(nodes) for runs, nodes in members if k in runs)
            for k in range(len(self.outcome.feeds))
        )

    def _is_worthy(self, family: Family) -> bool:
        nodes, least = family.members[0].nodes, _LEAST_SHARE
        if family.inference.table.has_contraction(nodes):
            least = _LEAST_SHARE_OF_CONTRACTIONS
        return self._share(family) >= max(least, _LEAST_LONE_SHARE * (len(nodes) == 1))

    def _families(self) -> list[Family]:
        claimed = {place for each in self._ops.specs.fusions.values() for place in each.only or ()}
        for survey in self._surveys:
            found = (*light_regions(survey), *contraction_regions(survey))
            self._homes |= {each: survey for each in found if place_of(each) not in claimed}
        families = fold_repeats(self._homes)
        ranked = sorted(filter(self._is_worthy, families), key=self._share, reverse=True)
        worthy = ranked[:_MOST_OPERATORS]
        self.outcome.untried = len(families) - len(worthy)
        # In the graph's order, so that names do not change with the timings.
        return [family for family in families if family in worthy]

    def _build(self, drafts: Sequence[Draft]) -> Specs:
        # The child's memory is better spent on compilers. It starts again when it is needed.
        self._host.worker.close()
        specs = self._ops.with_drafts(drafts, self._host.scratch / "ops")
        _build(specs, self._generated, self._targets, self._progress)
        return specs

    def _build_what_builds(self, drafts: list[Draft]) -> Specs:
        """One operator that the compiler refuses does not stop the others."""
        try:
            return self._build(drafts)
        except (SpecError, BuildError):
            specs = self._build([])
        accepted: list[Draft] = []
        for draft in drafts:
            try:
                specs = self._build([*accepted, draft])
            except (SpecError, BuildError) as fault:
                row = self._draft_row(draft)
                row.verdict = f"it does not build: {str(fault).splitlines()[0]}"
                self.outcome.regions.append(row)
            else:
                accepted.append(draft)
        return specs

    def _draft_row(self, draft: Draft) -> Row:
        types = [node.type for node in draft.family.members[0].nodes]
        formula = draft.family.operator_spec(draft.name, draft.doc)
        return Row(draft.name, types, draft.places, formula, self._share(draft.family))

    def _try_regions(self, specs: Specs, drafts: Sequence[Draft]) -> None:
        """Adds the rows, and leaves each draft only the places where it wins."""
        heavy = {draft.name for draft in drafts if draft.has_contraction}
        with self._progress("Checking and timing regions") as progress:
            layers = [
                [Trials(survey, self._host, self._generated, off) for survey in self._surveys]
                for off in (specs.fusions.keys() - heavy, heavy)
            ]
            every = [trials for layer in layers for trials in layer]
            done, total = count(1), sum(trials.count for trials in every)
            for trials in every:
                trials.run(lambda: progress(next(done), total))
        larger, smaller = ([trial for trials in layer for trial in trials] for layer in layers)
        settle_overlaps(larger, smaller, set(self._ops.specs.fusions))
        ours = {draft.name: draft for draft in drafts}
        for name, fusion in specs.fusions.items():
            tried = [trial for trial in (*larger, *smaller) if trial.fused.fusion == name]
            left = (each for trials in every for each in trials.report.left_alone)
            reasons = [each.reason for each in left if each.fusion == name]
            if not fusion.enabled:
                reasons.append("disabled")
            if name in ours:
                row = self._draft_row(ours[name])
                ours[name].places = judge(row, tried, reasons, is_divisible=True) or row.places
            elif fusion.framework == self._graph.framework:
                row = _users_row(name, specs, tried)
                judge(row, tried, reasons, is_divisible=False)
            else:
                continue
            self.outcome.regions.append(row)
        self.outcome.regions.sort(key=lambda row: -row.share)

    def _try_model(self, drafts: Sequence[Draft]) -> None:
        """If it fails with all the winners, it is tried with the better or the more exact half."""
        outcome, whole = self.outcome, WholeModel(self._surveys[0], self._host)
        for attempts_left in reversed(range(_MOST_ATTEMPTS)):
            self._disable_losers(drafts)
            self._build(drafts)
            graph = _fused(
                OnnxGraph(self._graph.path, self._graph.model), self._generated, self.lost
            )
            with self._progress("Running the whole model"):
                refusal = whole.refusal(graph.to_proto(), self._generated, outcome)
            if refusal is None:
                return
            winners = sorted((row for row in outcome.regions if row.kept), key=lambda r: -r.saved)
            if refusal.is_about_values:
                winners.sort(key=lambda row: row.error or 0)
            spared = len(winners) // 2 if attempts_left and not refusal.is_final else 0
            for row in winners[spared:]:
                row.kept, row.verdict = 0, f"with it in the whole model, {refusal.reason}"
            if not spared:
                return

    def _disable_losers(self, drafts: Sequence[Draft]) -> None:
        losses = {row.name: row.verdict for row in self.outcome.regions if not row.kept}
        for draft in drafts:
            draft.loss = losses.get(draft.name, "")


def _users_row(name: str, specs: Specs, trials: Sequence[Trial]) -> Row:
    operator = fused_operator(specs.fusions[name], specs.operators.values())
    types = [node.type for trial in trials[:1] for node in trial.region.nodes]
    share = sum(max((x.share for x in trial.timings.values()), default=0) for trial in trials)
    places = [trial.fused.place for trial in trials]
    return Row(name, types, places, operator.compute.value if operator else "", share)
