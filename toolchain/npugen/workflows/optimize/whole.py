"""Runs a fused model beside the original, since regions that win alone may lose together."""

from __future__ import annotations

import math
import statistics
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx import ModelProto

from npugen.workflows.optimize import agreement
from npugen.workflows.optimize.comparison import Comparison, Effort, compare
from npugen.workflows.optimize.feeds import Feed
from npugen.workflows.optimize.outcome import Outcome
from npugen.workflows.optimize.runner import Host, HostError, IsolatedSession
from npugen.workflows.optimize.survey import Survey

# A smaller speed-up is not worth a custom operator.
EFFORT = Effort(win=1.02, luck=0.005, block=0.1, most_bouts=200, most_seconds=300)
# The outputs may be off by this many roundings, or this many times the host's own error.
_ROUNDINGS, _MOST_ERROR, _OWN_ERRORS = 1000, 0.01, 4


@dataclass(frozen=True)
class Refusal:
    """Why a fused model may not be used. It `is_final` if fewer regions would fare no better."""

    reason: str
    is_final: bool = False


class WholeModel:
    def __init__(self, survey: Survey, host: Host, feed: Feed) -> None:
        self._host, self._feed = host, feed
        self._original = host.open(survey.graph.model)
        self._expected = [(feed, self._original.run(feed))]
        if survey.other_feed:
            with suppress(HostError):
                self._expected.append((survey.other_feed, self._original.run(survey.other_feed)))
        self._own_errors = [0.0] * sum(len(outputs) for _, outputs in self._expected)
        with suppress(HostError):
            errors = self._errors(host.open(survey.graph.model, is_optimized=False))
            # Where the host disagrees with itself outright, that excuses nothing.
            self._own_errors = [error if math.isfinite(error) else 0.0 for error in errors]

    def _errors(self, session: IsolatedSession) -> list[float]:
        """One for each output, on each feed in turn."""
        return [
            agreement.error([found], [wanted], on_average=True)
            for feed, outputs in self._expected
            for found, wanted in zip(session.run(feed), outputs, strict=True)
        ]

    def refusal(self, fused: ModelProto, build: Path, outcome: Outcome) -> Refusal | None:
        """Judges the model with the regions that `outcome` has kept, and puts the figures there."""
        outcome.before = outcome.after = outcome.error = outcome.own_error = None
        saved = sum(row.saved for row in outcome.regions if row.kept)
        most = 1 / (1 - saved) if saved < 1 else math.inf
        if most < EFFORT.win:
            return Refusal(f"the regions saved only {saved:.1%} of the time", is_final=True)
        try:
            session = self._host.open(fused, build)
            if refusal := self._disagreement(session, outcome):
                return refusal
            comparison = compare(
                self._original.stopwatch(self._feed, is_bound=False),
                session.stopwatch(self._feed, is_bound=False),
                EFFORT,
            )
        except HostError as fault:
            return Refusal(str(fault))
        outcome.before = statistics.median(comparison.before)
        outcome.after = outcome.before / min(comparison.speedup, most)
        outcome.is_bounded = comparison.speedup > most
        return _doubt(comparison)

    def _disagreement(self, session: IsolatedSession, outcome: Outcome) -> Refusal | None:
        errors = self._errors(session)
        outputs: list[Any] = self._expected[0][1]
        outcome.error = max(errors[: len(outputs)])
        outcome.own_error = max(self._own_errors[: len(outputs)])
        step = agreement.rounding([each for each in outputs if hasattr(each, "dtype")])
        for error, own_error in zip(errors, self._own_errors, strict=True):
            if not math.isfinite(error):
                return Refusal(f"an output {agreement.MISMATCH}")
            if error > max(min(_ROUNDINGS * step, _MOST_ERROR), _OWN_ERRORS * own_error):
                return Refusal(f"its outputs were off by {error:.1e} of their size")
        return None


def _doubt(comparison: Comparison) -> Refusal | None:
    if comparison.shows_gain(EFFORT.win):
        return None
    if comparison.is_settled(EFFORT.win):
        return Refusal(f"it was {comparison.speedup:.2f}x as fast")
    between = f"between {comparison.low:.2f}x and {comparison.high:.2f}x"
    return Refusal(f"{len(comparison.before)} timings left it {between} as fast", is_final=True)
