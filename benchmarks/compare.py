"""Checks every peer's results, then times them in interleaved rounds."""

import contextlib
import os
import statistics
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from benchmarks.inputs import draw, file_in_memory
from benchmarks.peers import UNPOOLED
from benchmarks.sample import Sample, median
from benchmarks.worker import Outcome, Worker
from benchmarks.workloads import WORKLOADS
from npugen.workflows.timing import Bandwidth, BandwidthProbe

ROUNDS = {"cache": 21, "memory": 5}
SECONDS_A_ROUND = 0.012
# A peer that takes this many times as long as the fastest gets no more rounds, once it has had
# either so many rounds or so many seconds that a hiccup of the machine cannot be the cause.
_FAR_BEHIND, _SURE_ROUNDS, _SURE_SECONDS = 3, 3, 0.3
# The summary has a figure for each of these, so they get every round.
_REPORTED = {"npugen", UNPOOLED, "torch.compile", "halide"}
_NO_RIVALS = {"npugen", UNPOOLED, "halide"}
_MOST_WARM_UPS = 3


@dataclass(frozen=True)
class Row:
    """`seconds` and `faults` are each peer's medians for a call. `limit` is in bytes a second."""

    case: str
    size: str
    threads: int
    shape: str
    bytes: int
    limit: float | None
    seconds: dict[str, float]
    faults: dict[str, float]
    rounds: dict[str, int]

    @property
    def rival(self) -> str | None:
        """The fastest peer that needs no schedule written for it."""
        return min(self.seconds.keys() - _NO_RIVALS, key=self.seconds.__getitem__, default=None)

    @property
    def faulting(self) -> list[str]:
        """The peers that should reuse their memory, and still fault."""
        samples = {peer: Sample(self.seconds[peer], self.faults[peer]) for peer in self.seconds}
        return [peer for peer, found in samples.items() if found.is_faulting and peer != UNPOOLED]

    def speedup(self, peer: str | None) -> float | None:
        if peer is None or not {peer, "npugen"} <= self.seconds.keys():
            return None
        return self.seconds[peer] / self.seconds["npugen"]


def check(case: str, peer: str, got: Outcome, wanted: Outcome, judge: str = "NumPy") -> None:
    if got.shapes != wanted.shapes:
        raise SystemExit(f"{case}: {peer} gives the shapes {got.shapes}, not {wanted.shapes}")
    for values, right in zip(got.values, wanted.values, strict=True):
        # Results that cancel have the error of their terms. Whole numbers must be equal.
        whole = (right == right.round()).all()
        slack = 0 if whole else 2e-5 * np.abs(right).mean() + max(wanted.eps, 2e-5) * np.abs(right)
        wrong = np.mean(~(np.abs(values - right) <= slack))
        if wrong > WORKLOADS[case].ties:
            raise SystemExit(f"{case}: {wrong:.3%} of {peer}'s results differ from {judge}'s")


def compare(
    cases: Sequence[tuple[str, str]], peers: Sequence[str], threads: int, probe: BandwidthProbe
) -> Generator[Row, None, None]:
    """A row for each pair of a case and a size."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(file_in_memory())
        pool = stack.enter_context(ThreadPoolExecutor(len(os.sched_getaffinity(0))))
        # The slowest to prepare goes first, so that the others fit in beside it.
        workers = {
            peer: stack.enter_context(contextlib.closing(Worker(peer, threads)))
            for peer in sorted({"numpy", *peers}, key=lambda peer: (peer != "torch.compile", peer))
        }
        for case, size in cases:
            inputs = draw(case, size, file)
            started = {peer: pool.submit(w.prepare, inputs) for peer, w in workers.items()}
            outcomes = {peer: future.result() for peer, future in started.items()}
            wanted = outcomes["numpy"]
            assert wanted
            for peer, outcome in outcomes.items():
                if outcome:
                    check(case, peer, outcome, wanted)
            samples, memory = _race({p: workers[p] for p in peers if outcomes[p]}, size, probe)
            limits = [each.limit(wanted.bytes_read, wanted.bytes_written) for each in memory]
            yield Row(
                case=case,
                size=size,
                threads=threads,
                shape="x".join(map(str, inputs.shapes[0])),
                bytes=wanted.bytes_read + wanted.bytes_written,
                limit=statistics.median(limits) if limits else None,
                seconds={peer: median(found).seconds for peer, found in samples.items()},
                faults={peer: median(found).faults for peer, found in samples.items()},
                rounds={peer: len(found) for peer, found in samples.items()},
            )


def contenders(samples: Mapping[str, list[Sample]]) -> list[str]:
    """The peers that are worth another round. Each is judged by its best one so far."""
    rivals = [median(found).seconds for peer, found in samples.items() if peer not in _NO_RIVALS]
    return [
        peer
        for peer, found in samples.items()
        if peer in _REPORTED
        or (len(found) < _SURE_ROUNDS and sum(each.seconds for each in found) < _SURE_SECONDS)
        or min(found).seconds < _FAR_BEHIND * min(rivals)
    ]


def _race(
    workers: Mapping[str, Worker], size: str, probe: BandwidthProbe
) -> tuple[dict[str, list[Sample]], list[Bandwidth]]:
    samples = {peer: [_first_sample(worker)] for peer, worker in workers.items()}
    memory = []
    for _ in range(ROUNDS[size] - 1):
        # The bandwidth drifts on a shared machine, so it takes its turns too.
        if size == "memory":
            memory.append(probe.measure(rounds=1))
        for peer in contenders(samples):
            samples[peer].append(workers[peer].ask("time", SECONDS_A_ROUND))
    return samples, memory


def _first_sample(worker: Worker) -> Sample:
    """Some need several calls to settle: ONNX Runtime lays out its memory anew in the second."""
    for _ in range(_MOST_WARM_UPS):
        found: Sample = worker.ask("time", SECONDS_A_ROUND)
        if not found.is_faulting or worker.peer == UNPOOLED:
            break
    return found
