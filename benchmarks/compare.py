"""Checks every peer's results, then times them in interleaved rounds."""

import contextlib
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.worker import Outcome, Worker
from benchmarks.workloads import WORKLOADS
from npugen.workflows.timing import measure_bandwidth

ROUNDS = {"cache": 21, "memory": 3}
SECONDS_A_ROUND = 0.012


@dataclass(frozen=True)
class Row:
    """`seconds` is each peer's median time for a call. `limit` is in bytes a second."""

    case: str
    size: str
    threads: int
    shape: str
    bytes: int
    limit: float | None
    seconds: dict[str, float]

    @property
    def rival(self) -> str | None:
        """The fastest peer that needs no schedule written for it."""
        rivals = self.seconds.keys() - {"npugen", "halide"}
        return min(rivals, key=self.seconds.__getitem__, default=None)

    def speedup(self, peer: str | None) -> float | None:
        if peer is None or not {peer, "npugen"} <= self.seconds.keys():
            return None
        return self.seconds[peer] / self.seconds["npugen"]


def check(case: str, peer: str, got: Outcome, wanted: Outcome) -> None:
    if got.shapes != wanted.shapes:
        raise SystemExit(f"{case}: {peer} gives the shapes {got.shapes}, not {wanted.shapes}")
    for values, right in zip(got.values, wanted.values, strict=True):
        # Results that cancel have the error of their terms. Whole numbers must be equal.
        whole = (right == right.round()).all()
        slack = 0 if whole else 2e-5 * np.abs(right).mean() + max(wanted.eps, 2e-5) * np.abs(right)
        wrong = np.mean(~(np.abs(values - right) <= slack))
        if wrong > WORKLOADS[case].ties:
            raise SystemExit(f"{case}: {wrong:.3%} of {peer}'s results differ from NumPy's")


def compare(
    cases: Sequence[str], sizes: Sequence[str], peers: Sequence[str], threads: int
) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        workers = {
            peer: stack.enter_context(contextlib.closing(Worker(peer, threads)))
            for peer in dict.fromkeys(["numpy", *peers])
        }
        for size in sizes:
            for case in cases:
                outcomes = {peer: w.ask("prepare", case, size) for peer, w in workers.items()}
                times: dict[str, list[float]] = {peer: [] for peer in peers if outcomes[peer]}
                wanted = outcomes["numpy"]
                for peer in times:
                    check(case, peer, outcomes[peer], wanted)
                limits = []
                for _ in range(ROUNDS[size]):
                    # The bandwidth drifts on a shared machine, so it takes its turns too.
                    if size == "memory":
                        memory = measure_bandwidth(threads)
                        limits.append(memory.limit(wanted.bytes_read, wanted.bytes_written))
                    for peer, found in times.items():
                        found.append(workers[peer].ask("time", SECONDS_A_ROUND))
                yield Row(
                    case=case,
                    size=size,
                    threads=threads,
                    shape="x".join(map(str, wanted.input_shapes[0])),
                    bytes=wanted.bytes_read + wanted.bytes_written,
                    limit=statistics.median(limits) if limits else None,
                    seconds={peer: statistics.median(found) for peer, found in times.items()},
                )
