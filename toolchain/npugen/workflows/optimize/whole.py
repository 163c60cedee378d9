"""Runs a fused model beside the original, since regions that win alone may lose together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnx import ModelProto

from npugen.workflows.optimize import agreement
from npugen.workflows.optimize.feeds import Feed
from npugen.workflows.optimize.outcome import Outcome
from npugen.workflows.optimize.runner import HostError, Session, time_blocks
from npugen.workflows.optimize.survey import Survey

# The least speed-up that is worth a custom operator, and how often luck alone may show one.
_WIN, _LUCK = 1.02, 0.05
# It is timed for about this many seconds, in blocks. Fewer bouts could not rule luck out.
_SECONDS, _BLOCK, _LEAST_BOUTS = 5, 0.1, 5
# The outputs may be off by this many roundings, or this many times the host's own error.
_ROUNDINGS, _MOST_ERROR, _OWN_ERRORS = 1000, 0.01, 4


class WholeModel:
    def __init__(self, survey: Survey, feed: Feed, threads: int) -> None:
        self._folder, self._threads = survey.graph.path.parent, threads
        self._feeds = [feed, *filter(None, [survey.other_feed])]
        bout = 4 * max(_BLOCK, survey.profile.total)
        self._bouts = max(_LEAST_BOUTS, round(_SECONDS / bout))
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
        before, after = time_blocks(calls, 2 * self._bouts, _BLOCK)
        outcome.before, outcome.after = min(before), min(after)
        return _doubt(before, after)


def _doubt(before: Sequence[float], after: Sequence[float]) -> str:
    """Why the blocks show no gain, if they do not. One quiet moment can make a best block.

    A bout is two rounds, in which each model goes first once.
    """
    speedup = min(before) / min(after)
    if speedup < _WIN:
        return f"it was {speedup:.2f}x as fast"
    bouts = len(before) // 2
    wins = sum(min(after[k : k + 2]) < min(before[k : k + 2]) for k in range(0, 2 * bouts, 2))
    if sum(math.comb(bouts, n) for n in range(wins, bouts + 1)) > _LUCK * 2**bouts:
        return f"it was faster in only {wins} of {bouts} timings, which may be noise"
    return ""
