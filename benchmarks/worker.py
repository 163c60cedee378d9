"""A process for each peer. It is stopped between turns, so its threads spin in no other's time."""

import contextlib
import importlib
import multiprocessing
import os
import signal
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.peers import MODULES, Prepared
from benchmarks.workloads import WORKLOADS, Array
from npugen.workflows.timing import median_seconds

_CHECKED_VALUES = 100_000
_THREAD_SETTINGS = ("OMP", "OPENBLAS", "MKL", "NUMBA", "HL")


@dataclass(frozen=True)
class Outcome:
    """One call's inputs and results. Of a large result, only values all over it are kept."""

    input_shapes: list[tuple[int, ...]]
    shapes: list[tuple[int, ...]]
    values: list[Array]
    eps: float
    bytes_read: int
    bytes_written: int


class Session:
    """The side inside the process."""

    def __init__(self, peer: str, threads: int) -> None:
        self.module = importlib.import_module(f"benchmarks.peers.{MODULES[peer]}")
        self.threads = threads
        self.prepared: Prepared | None = None

    def prepare(self, case: str, size: str) -> Outcome | None:
        self.prepared = None
        workload = WORKLOADS[case]
        self.inputs = workload.draw(size)
        self.prepared = prepared = self.module.prepare(workload, self.inputs, self.threads)
        if prepared is None:
            return None
        results = prepared.call()
        arrays = [
            *map(prepared.to_numpy, results if isinstance(results, tuple | list) else [results])
        ]
        rng = np.random.default_rng(0)
        places = [rng.choice(y.size, min(y.size, _CHECKED_VALUES), replace=False) for y in arrays]
        return Outcome(
            input_shapes=[x.shape for x in self.inputs],
            shapes=[y.shape for y in arrays],
            values=[y.ravel()[at].astype(np.float64) for y, at in zip(arrays, places, strict=True)],
            eps=2.0**-7 if arrays[0].itemsize == 2 else 2.0**-23,
            bytes_read=workload.bytes_read(*self.inputs),
            bytes_written=sum(y.nbytes for y in arrays),
        )

    def time(self, duration: float) -> float:
        assert self.prepared
        # The other peers have had the caches, and this one's threads are asleep.
        first = median_seconds(self.prepared.call, duration / 4)
        return first if first > 2 * duration else median_seconds(self.prepared.call, duration)


def _serve(connection: Connection, peer: str, threads: int) -> None:
    session = Session(peer, threads)
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            connection.send(getattr(session, method)(*arguments))


class Worker:
    """The side outside. The process may use the first `threads` cores, and no others."""

    def __init__(self, peer: str, threads: int) -> None:
        os.environ.update({f"{name}_NUM_THREADS": str(threads) for name in _THREAD_SETTINGS})
        # Unbound, two OpenMP threads may wake on one core, and spin away each other's time slices.
        os.environ["OMP_PROC_BIND"] = "true"
        context, cores = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
        self.peer = peer
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, peer, threads))
        os.sched_setaffinity(0, sorted(cores)[:threads])
        self._process.start()
        os.sched_setaffinity(0, cores)
        theirs.close()

    def ask(self, method: str, *arguments: Any) -> Any:
        assert self._process.pid
        os.kill(self._process.pid, signal.SIGCONT)
        try:
            self._connection.send((method, arguments))
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            raise SystemExit(f"{self.peer} failed; the `bench` extra installs the peers") from None
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer

    def close(self) -> None:
        self._connection.close()
        if self._process.pid and self._process.is_alive():
            os.kill(self._process.pid, signal.SIGCONT)
        self._process.join(5)
        self._process.kill()
        self._process.join()
