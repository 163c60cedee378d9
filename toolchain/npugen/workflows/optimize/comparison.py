"""Tells whether one call is faster than another, also on a machine that is busy with other work.

The two are timed in turns, in bouts that each give one ratio. Load that comes and goes spoils
some bouts, so the speed-up is estimated by ranks (Hodges and Lehmann), with Wilcoxon's interval.
Bouts are added until the interval settles the question.
"""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

# Repeats a call for about this many seconds, and gives the median seconds of one.
Stopwatch = Callable[[float], float]

# Each look at the interval is one more chance to be misled, so looks get rarer.
_GROWTH = 1.5
# How often luck may decide the last look. It is the only one that is this lenient.
_LAST_LUCK = 0.025


@dataclass(frozen=True)
class Effort:
    """`win` is the least speed-up that counts, and `luck` how often chance may decide a look."""

    win: float
    luck: float
    block: float
    most_bouts: int
    most_seconds: float


@dataclass(frozen=True)
class Comparison:
    """The true speed-up lies between `low` and `high`. The lists hold each bout's seconds."""

    speedup: float
    low: float
    high: float
    before: Sequence[float]
    after: Sequence[float]

    def shows_gain(self, win: float) -> bool:
        return self.low > 1 and self.speedup >= win

    def is_settled(self, win: float) -> bool:
        return self.shows_gain(win) or self.high < win


def compare(original: Stopwatch, fused: Stopwatch, effort: Effort) -> Comparison:
    # A fixed order could fall in step with a load that has a period.
    coin = random.Random(0)
    before: list[float] = []
    after: list[float] = []
    bouts, spent = math.ceil(-math.log2(effort.luck)), 0.0
    while True:
        while len(before) < bouts:
            turns = [(original, before), (fused, after)][:: coin.choice((1, -1))]
            blocks = [stopwatch(effort.block) for stopwatch, _ in turns * 2]
            # Other work only ever adds time, so the better of a call's two blocks counts.
            for k, (_, times) in enumerate(turns):
                times.append(min(blocks[k::2]))
            spent += sum(max(seconds, effort.block) for seconds in blocks)
        comparison = _estimate(before, after, effort.luck)
        if comparison.is_settled(effort.win):
            return comparison
        if bouts >= effort.most_bouts or spent >= effort.most_seconds:
            return _estimate(before, after, max(effort.luck, _LAST_LUCK))
        bouts = min(round(bouts * _GROWTH), effort.most_bouts)


def _estimate(before: Sequence[float], after: Sequence[float], luck: float) -> Comparison:
    ratios = [a / b for a, b in zip(before, after, strict=True)]
    means = sorted(math.sqrt(a * b) for k, a in enumerate(ratios) for b in ratios[k:])
    outside = _critical_rank_sum(len(ratios), luck)
    return Comparison(statistics.median(means), means[outside], means[-1 - outside], before, after)


@cache
def _critical_rank_sum(count: int, luck: float) -> int:
    """The largest sum of ranks, each taken on the toss of a coin, that is as unlikely as `luck`."""
    chances = np.ones(1)
    for rank in range(1, count + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    return int(np.searchsorted(chances.cumsum(), luck, side="right")) - 1
