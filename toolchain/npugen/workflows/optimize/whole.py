"""Runs a fused model beside the original, since regions that win alone may lose together."""

from __future__ import annotations

import math
import statistics
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from onnx import ModelProto

from npugen.workflows.optimize import agreement
from npugen.workflows.optimize.comparison import Comparison, Effort, compare
from npugen.workflows.optimize.outcome import Outcome
from npugen.workflows.optimize.runner import Host, HostError, frugal
from npugen.workflows.optimize.survey import Survey

# A smaller speed-up is not worth a custom operator.
EFFORT = Effort(win=1.02, luck=0.005, block=0.1, most_bouts=200, most_seconds=300)
# A smaller loss on one of several feeds is noise.
_EVEN = 0.99
# The outputs may be off by this many roundings, or this many times the host's own error.
_ROUNDINGS, _OWN_ERRORS = 1000, 4


@dataclass(frozen=True)
class Refusal:
    """Why a fused model may not be used. It `is_final` if fewer regions would fare no better."""

    reason: str
    is_final: bool = False
    is_about_values: bool = False


class WholeModel:
    def __init__(self, survey: Survey, host: Host) -> None:
        self._host, self._feeds = host, [run.feed for run in survey.runs.values()]
        self._original = survey.graph.model
        session = host.open(self._original, prepare=frugal)
        self._expected = [(feed, session.run(feed)) for feed in self._feeds]
        for feed in survey.other_feeds:
            with suppress(HostError):
                self._expected.append((feed, session.run(feed)))
        del session
        self._own_errors = [[0.0] * len(outputs) for _, outputs in self._expected]
        with suppress(HostError):
            errors = self._errors(self._original, is_optimized=False)
            # Where the host disagrees with itself outright, that excuses nothing.
            self._own_errors = [[x if math.isfinite(x) else 0.0 for x in row] for row in errors]

    def _errors(self, model: ModelProto, **options: Any) -> list[list[float]]:
        """For each feed, one for each output."""
        session = self._host.open(model, prepare=frugal, **options)
        return [
            [
                agreement.error([found], [wanted], on_average=True)
                for found, wanted in zip(session.run(feed), outputs, strict=True)
            ]
            for feed, outputs in self._expected
        ]

    def refusal(self, fused: ModelProto, build: Path, outcome: Outcome) -> Refusal | None:
        """Judges the model with the regions that `outcome` has kept, and puts the figures there."""
        outcome.error = outcome.own_error = None
        kept = [row for row in outcome.regions if row.kept]
        saved = [sum(row.saved_by_feed.get(k, 0) for row in kept) for k in range(len(self._feeds))]
        if max(map(_speedup_of, saved)) < EFFORT.win:
            return Refusal(f"the regions saved only {max(saved):.1%} of the time", is_final=True)
        try:
            fused = self._host.detach(fused)
            if refusal := self._disagreement(self._errors(fused, build=build), outcome):
                return refusal
            self._host.worker.close()
            original, session = self._host.open(self._original), self._host.open(fused, build)
            comparisons = [
                compare(
                    original.stopwatch(feed, is_bound=False),
                    session.stopwatch(feed, is_bound=False),
                    EFFORT,
                )
                for feed in self._feeds
            ]
        except HostError as fault:
            return Refusal(str(fault))
        for figures, comparison, share in zip(outcome.feeds, comparisons, saved, strict=True):
            figures.before = statistics.median(comparison.before)
            figures.after = figures.before / min(comparison.speedup, _speedup_of(share))
            figures.is_bounded = comparison.speedup > _speedup_of(share)
        if (worst := min(comparisons, key=lambda x: x.speedup)).speedup < _EVEN:
            return Refusal(f"it was {worst.speedup:.2f}x as fast")
        return _doubt(max(comparisons, key=lambda x: (x.shows_gain(EFFORT.win), x.speedup)))

    def _disagreement(self, errors: list[list[float]], outcome: Outcome) -> Refusal | None:
        given = len(self._feeds)
        outcome.error = max(chain(*errors[:given]))
        outcome.own_error = max(chain(*self._own_errors[:given]))
        outputs: list[Any] = self._expected[0][1]
        step = agreement.rounding([each for each in outputs if hasattr(each, "dtype")])
        for error, own_error in zip(chain(*errors), chain(*self._own_errors), strict=True):
            if not math.isfinite(error):
                return Refusal(f"an output {agreement.MISMATCH}", is_about_values=True)
            if error > max(min(_ROUNDINGS * step, agreement.MOST_ERROR), _OWN_ERRORS * own_error):
                return Refusal(
                    f"its outputs were off by {error:.1e} of their size", is_about_values=True
                )
        return None


def _speedup_of(saved: float) -> float:
    return 1 / (1 - saved) if saved < 1 else math.inf


def _doubt(comparison: Comparison) -> Refusal | None:
    if comparison.shows_gain(EFFORT.win):
        return None
    if comparison.is_settled(EFFORT.win):
        return Refusal(f"it was {comparison.speedup:.2f}x as fast")
    between = f"between {comparison.low:.2f}x and {comparison.high:.2f}x"
    return Refusal(f"{len(comparison.before)} timings left it {between} as fast", is_final=True)
