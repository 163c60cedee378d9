"""A process for each peer. It is stopped between turns, so its threads spin in no other's time."""

import contextlib
import ctypes
import gc
import importlib
import multiprocessing
import os
import signal
from collections.abc import Collection
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import allocator
from benchmarks.inputs import Inputs
from benchmarks.peers import MODULES, UNPOOLED, Prepared
from benchmarks.sample import Sample, sample
from benchmarks.workloads import WORKLOADS, Array, Workload

_CHECKED_VALUES = 100_000
_PR_SET_PDEATHSIG = 1
_THREAD_SETTINGS = ("OMP", "OPENBLAS", "MKL", "NUMBA", "HL")


@dataclass(frozen=True)
class Outcome:
    """One call's results. Of a large result, only values all over it are kept."""

    shapes: list[tuple[int, ...]]
    values: list[Array]
    eps: float
    bytes_read: int
    bytes_written: int

    @classmethod
    def of(cls, prepared: Prepared, workload: Workload, inputs: list[Array]) -> "Outcome":
        results = prepared.call()
        arrays = [
            *map(prepared.to_numpy, results if isinstance(results, tuple | list) else [results])
        ]
        rng = np.random.default_rng(0)
        places = [rng.choice(y.size, min(y.size, _CHECKED_VALUES), replace=False) for y in arrays]
        return cls(
            shapes=[y.shape for y in arrays],
            values=[y.ravel()[at].astype(np.float64) for y, at in zip(arrays, places, strict=True)],
            eps=2.0**-7 if arrays[0].itemsize == 2 else 2.0**-23,
            bytes_read=workload.bytes_read(*inputs),
            bytes_written=sum(y.nbytes for y in arrays),
        )


class Session:
    """The side inside the process."""

    def __init__(self, peer: str, threads: int) -> None:
        self.module = importlib.import_module(f"benchmarks.peers.{MODULES[peer]}")
        self.threads = threads
        self.prepared: Prepared | None = None
        self.inputs: list[Array] = []

    def prepare(self, inputs: Inputs) -> Outcome | None:
        self.prepared, self.inputs = None, []
        # What survived the last case is set aside, so that collecting stays quick.
        gc.collect()
        gc.freeze()
        allocator.release_blocks()
        workload = WORKLOADS[inputs.case]
        self.inputs = inputs.read()
        self.prepared = prepared = self.module.prepare(workload, self.inputs, self.threads)
        return prepared and Outcome.of(prepared, workload, self.inputs)

    def time(self, duration: float) -> Sample:
        assert self.prepared
        # The other peers have had the caches, and this one's threads are asleep.
        first = sample(self.prepared.call, duration / 4)
        return first if first.seconds > 2 * duration else sample(self.prepared.call, duration)


def _serve(connection: Connection, peer: str, threads: int) -> None:
    # A stopped process would never notice that the benchmark is gone.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # The compilers that a peer starts are not timed.
    for name in ("LD_PRELOAD", "GLIBC_TUNABLES"):
        os.environ.pop(name, None)
    session = Session(peer, threads)
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            connection.send(getattr(session, method)(*arguments))


def _environment(peer: str, threads: int, is_bound: bool) -> dict[str, str]:
    return {
        **{f"{name}_NUM_THREADS": str(threads) for name in _THREAD_SETTINGS},
        # Unbound, two OpenMP threads may wake on one core, and spin away each other's time slices.
        "OMP_PROC_BIND": str(is_bound).lower(),
        "TORCHINDUCTOR_CACHE_DIR": str(allocator.GENERATED / "inductor"),
        # Inductor's pool of compiling processes would not be stopped with this one.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        **({} if peer == UNPOOLED else allocator.environment()),
    }


class Worker:
    """The side outside. If bound, the process may use the first `threads` cores, and no others."""

    def __init__(self, peer: str, threads: int, is_bound: bool = True) -> None:
        context, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))
        self.peer, self._cores = peer, cores[:threads] if is_bound else cores
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, peer, threads))
        os.sched_setaffinity(0, self._cores)
        with mock.patch.dict(os.environ, _environment(peer, threads, is_bound)):
            self._process.start()
        os.sched_setaffinity(0, cores)
        theirs.close()
        self._has_prepared = False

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

    def prepare(self, inputs: Inputs) -> Outcome | None:
        """Others prepare at the same time, so a process that has one core may use any meanwhile."""
        is_single = len(self._cores) == 1
        # JAX counts its cores during the first case.
        if is_single and self._has_prepared:
            self._move_to(os.sched_getaffinity(0))
        outcome: Outcome | None = self.ask("prepare", inputs)
        if is_single:
            self._move_to(self._cores)
        self._has_prepared = True
        return outcome

    def _move_to(self, cores: Collection[int]) -> None:
        for thread in Path(f"/proc/{self._process.pid}/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)

    def close(self) -> None:
        self._connection.close()
        if self._process.pid and self._process.is_alive():
            os.kill(self._process.pid, signal.SIGCONT)
        self._process.join(5)
        self._process.kill()
        self._process.join()
