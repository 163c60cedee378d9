"""Runs a fused model beside the original, since regions that win alone may lose together."""

from __future__ import annotations

from typing import Any

from onnx import ModelProto

from npugen.workflows.optimize import agreement
from npugen.workflows.optimize.feeds import Feed
from npugen.workflows.optimize.outcome import Outcome
from npugen.workflows.optimize.runner import HostError, Session, race
from npugen.workflows.optimize.survey import Survey

# The least speed-up that counts as more than noise.
_WIN = 1.02
# It is timed for about this many seconds, in blocks, and for at least a few rounds.
_SECONDS, _BLOCK, _LEAST_ROUNDS = 5, 0.1, 5
# The outputs may be off by this many roundings, or this many times the host's own error.
_ROUNDINGS, _MOST_ERROR, _OWN_ERRORS = 1000, 0.01, 4


class WholeModel:
    def __init__(self, survey: Survey, feed: Feed, threads: int) -> None:
        self._folder, self._threads = survey.graph.path.parent, threads
        self._feeds = [feed, *filter(None, [survey.other_feed])]
        turn = 2 * max(_BLOCK, survey.profile.total)
        self._rounds = max(_LEAST_ROUNDS, round(_SECONDS / turn))
        model = survey.graph.model
        self._original = Session(model, threads, folder=self._folder)
        self._expected = [self._original.run(each) for each in self._feeds]
        self._own_errors = self._errors(
            Session(model, threads, folder=self._folder, is_optimized=False)
        )

    def _errors(self, session: Session) -> list[float]:
        pairs = zip(self._feeds, self._expected, strict=True)
        return [
            agreement.error(session.run(feed), wanted, on_average=True) for feed, wanted in pairs
        ]

    def refusal(self, fused: ModelProto, library: Any, outcome: Outcome) -> str:
        """Why the fused model may not be used, if it may not. The figures go to `outcome`."""
        try:
            session = Session(fused, self._threads, folder=self._folder, library=library)
            errors = self._errors(session)
        except HostError as fault:
            return str(fault)
        outcome.error, outcome.own_error = errors[0], self._own_errors[0]
        step = agreement.rounding([each for each in self._expected[0] if hasattr(each, "dtype")])
        for error, own_error in zip(errors, self._own_errors, strict=True):
            if error > max(min(_ROUNDINGS * step, _MOST_ERROR), _OWN_ERRORS * own_error):
                return f"its outputs were off by {error:.1e} of their size"
        feed = self._feeds[0]
        calls = [lambda: self._original.run(feed), lambda: session.run(feed)]
        outcome.before, outcome.after = race(calls, self._rounds, _BLOCK)
        speedup = outcome.before / outcome.after
        return "" if speedup >= _WIN else f"it was {speedup:.2f}x as fast"
