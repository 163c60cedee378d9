"""What `optimize` found, for the terminal, for JSON and for the page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from npugen import seals
from npugen.atomic import replacing
from npugen.codegen.rendering import render
from npugen.workflows.optimize.survey import Survey


@dataclass
class Row:
    """One operator. Times are seconds, summed over the repeats that ran, each by itself.

    `saved` is the share of the model's time that it saves where it wins, on the best feed.
    """

    name: str
    node_types: list[str]
    places: list[str]
    formula: str
    share: float
    kept: int = 0
    saved: float = 0.0
    before: float | None = None
    after: float | None = None
    error: float | None = None
    verdict: str = ""
    saved_by_feed: dict[int, float] = field(default_factory=dict)

    @property
    def cells(self) -> list[str]:
        error = "" if self.error is None else f"{self.error:.1e}" if self.error else "0"
        counts = [str(len(self.node_types)), str(len(self.places)), f"{self.share:.1%}"]
        return [
            self.name,
            *counts,
            duration(self.before),
            duration(self.after),
            error,
            self.verdict,
        ]


HEADINGS = ["Region", "Nodes", "Repeats", "Share", "Before", "After", "Error", "Verdict"]


@dataclass
class Kind:
    """The nodes of one type that the host runs. `addressed` is the part that formulas cover."""

    name: str
    count: int = 0
    seconds: float = 0.0
    addressed: float = 0.0


def time_by_kind(surveys: Sequence[Survey], feed: int) -> list[Kind]:
    """The nodes of a body that was surveyed stand in place of those that run it."""
    reached = [survey for survey in surveys if feed in survey.runs]
    callers = {node for survey in reached[1:] for node in getattr(survey.graph, "callers", ())}
    kinds: dict[str, Kind] = {}
    for survey in reached:
        run = survey.runs[feed]
        scale = run.share * reached[0].runs[feed].profile.total / (run.profile.total or 1)
        for step in run.profile.steps:
            if (node := survey.graph.producers.get(step.tensor)) not in callers:
                kind = kinds.setdefault(step.kind, Kind(step.kind))
                kind.count += 1
                kind.seconds += step.seconds * scale
                kind.addressed += step.seconds * scale * (node in survey.liftable)
    return sorted(kinds.values(), key=lambda kind: -kind.seconds)


KIND_HEADINGS = ["Kind of node", "Count", "Time", "Share", "With a formula"]
# Kinds that take less of the time than this share one row.
_LEAST_SHOWN = 0.01


@dataclass
class FeedOutcome:
    """`after` claims no more than the regions saved. It `is_bounded` if timings showed more."""

    inputs: dict[str, list[int]]
    profile: list[Kind]
    before: float | None = None
    after: float | None = None
    is_bounded: bool = False

    @property
    def total(self) -> float:
        return sum(kind.seconds for kind in self.profile) or 1e-9

    @property
    def addressed(self) -> float:
        return sum(kind.addressed for kind in self.profile) / self.total

    @property
    def table(self) -> list[list[str]]:
        shown = [kind for kind in self.profile if kind.seconds >= _LEAST_SHOWN * self.total]
        if rest := self.profile[len(shown) :]:
            sums = (sum(getattr(x, key) for x in rest) for key in ("count", "seconds", "addressed"))
            shown.append(Kind("Others", *sums))
        return [
            [
                x.name,
                str(x.count),
                duration(x.seconds),
                *(f"{n / self.total:.1%}" for n in (x.seconds, x.addressed)),
            ]
            for x in shown
        ]

    @property
    def reach(self) -> str:
        return f"npugen has formulas for {self.addressed:.0%} of the {duration(self.total)}."


@dataclass
class Outcome:
    """`inputs` are the first feed's. `disabled` names the specs that lost.

    `error` is the whole output's, and `own_error` the host's with its optimisations off.
    """

    model: str
    inputs: dict[str, list[int]]
    threads: int
    feeds: list[FeedOutcome]
    regions: list[Row] = field(default_factory=list)
    untried: int = 0
    disabled: list[str] = field(default_factory=list)
    error: float | None = None
    own_error: float | None = None

    @property
    def fused(self) -> int:
        return sum(row.kept for row in self.regions)

    def to_json(self) -> dict[str, Any]:
        """With the first feed's times at the top too."""
        first = {key: getattr(self.feeds[0], key) for key in ("before", "after", "is_bounded")}
        return {"fused": self.fused, **asdict(self), **first}

    @property
    def summary(self) -> list[str]:
        rest = [f"Regions that take too little of the time to try: {self.untried}."]
        rest *= self.untried > 0
        if self.disabled:
            rest.append(f"Specs that lost are in ops, disabled: {', '.join(self.disabled)}.")
        if not self.fused:
            return ["Nothing wins, so the model is left as it was.", *self._why_not(), *rest]
        return [
            *(line for number in range(len(self.feeds)) for line in self._gain(number)),
            f"Its outputs are off by {self.error:.1e} of their size, and by {self.own_error:.1e} "
            "when ONNX Runtime merely turns its own optimisations off.",
            *rest,
        ]

    def _gain(self, number: int) -> Iterator[str]:
        feed = self.feeds[number]
        subject = f"On feed {number + 1}, the" if len(self.feeds) > 1 else "The"
        if feed.before and feed.after:
            yield (
                f"{subject} whole model takes {duration(feed.after)} in place of "
                f"{duration(feed.before)}: {feed.before / feed.after:.2f}x as fast, "
                f"with {self.fused} fused."
            )
        if feed.is_bounded:
            yield "It was timed as faster still, but that is all its regions saved."

    def _why_not(self) -> Iterator[str]:
        feed = max(self.feeds, key=lambda feed: feed.addressed)
        beyond = sorted(feed.profile, key=lambda kind: kind.addressed - kind.seconds)
        if names := [x.name for x in beyond if x.seconds - x.addressed > 0.05 * feed.total][:3]:
            share, listed = f"{1 - feed.addressed:.0%}", ", ".join(names)
            yield f"{share} of its time is in nodes with no formula, above all {listed}."
        verdicts = Counter(row.verdict for row in self.regions)
        for verdict, count in verdicts.most_common(3):
            yield f"Of {len(self.regions)} operators tried, {count} lost: {verdict}."

    def write_page(self, path: Path) -> None:
        timed = [row for row in self.regions if row.before and row.after]
        page = render(
            "report.html.j2",
            outcome=self,
            headings=HEADINGS,
            kind_headings=KIND_HEADINGS,
            timed=timed,
            longest=max((max(row.before or 0, row.after or 0) for row in timed), default=1),
            duration=duration,
        )
        with replacing(path) as stream:
            stream.write(page.encode(errors="replace"))
            seals.HTML.append(stream)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} us"
    return f"{seconds * 1e3:.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"
