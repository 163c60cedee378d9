"""The time and the page faults of a call."""

import resource
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

# Clearing a huge page takes about 100 us, so fewer faults than this cost under 1% of the time.
_HARMLESS_FAULTS_A_SECOND = 100
_SECONDS_A_TURN, _LEAST_ROUNDS = 0.003, 4


class Sample(NamedTuple):
    seconds: float
    faults: float

    @property
    def is_faulting(self) -> bool:
        return self.faults > _HARMLESS_FAULTS_A_SECOND * self.seconds


def sample(call: Callable[[], object], duration: float) -> Sample:
    """The median time of the calls that fit into `duration`, and their faults in all threads."""
    times: list[float] = []
    faults, end = _faults(), time.perf_counter() + duration
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    faults = _faults() - faults
    return Sample(statistics.median(times), faults / len(times))


def take_turns(
    calls: Sequence[Callable[[], object]], duration: float, turn: float = _SECONDS_A_TURN
) -> list[list[float]]:
    """Each call's seconds in each round. The order reverses from one round to the next."""
    found: list[list[float]] = [[] for _ in calls]
    turns, end = [*zip(calls, found, strict=True)], time.perf_counter() + duration
    while len(found[0]) < _LEAST_ROUNDS or time.perf_counter() < end:
        for call, seconds in turns:
            seconds.append(sample(call, turn).seconds)
        turns.reverse()
    return found


def median(samples: Iterable[Sample]) -> Sample:
    return Sample(*map(statistics.median, zip(*samples, strict=True)))


def _faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
