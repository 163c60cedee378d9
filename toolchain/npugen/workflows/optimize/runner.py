"""Runs models in ONNX Runtime. It may abort on one, so `optimize` keeps it in a child process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from secrets import token_hex
from typing import Any

import onnxruntime
from onnx import ModelProto

import npugen
from npugen.graph.errors import ModelError
from npugen.graph.files.onnx_data import ROOT, detached
from npugen.workflows.optimize import memory
from npugen.workflows.optimize.comparison import Stopwatch
from npugen.workflows.optimize.feeds import Feed
from npugen.workflows.optimize.worker import Crash, Worker
from npugen.workflows.timing import median_seconds

_LOADING, _RUNNING = "load the model", "run the model on these inputs"


class HostError(ModelError):
    """ONNX Runtime refused a model or its inputs, or crashed on them."""


@contextmanager
def _host_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as fault:  # Its exceptions share no narrower base.
        raise HostError(f"ONNX Runtime cannot {doing}: {str(fault).strip()}") from None


@contextmanager
def _host_crashes(doing: str) -> Iterator[None]:
    try:
        yield
    except Crash as crash:
        raise HostError(f"ONNX Runtime cannot {doing}: it crashed ({crash})") from None


class Session:
    """`folder` holds the model's external data, and `library` is a loaded build."""

    def __init__(
        self,
        model: ModelProto,
        threads: int,
        *,
        folder: Path | None = None,
        library: Any = None,
        is_optimized: bool = True,
        shares_pool: bool = False,
        prepare: Callable[[Any], None] = lambda options: None,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        if shares_pool:
            options.use_per_session_threads = False
        if not is_optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if folder is not None:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(folder.absolute()))
        if library is not None:
            library.register_onnxruntime(options)
        prepare(options)
        # The random nodes of two sessions then draw the same numbers.
        onnxruntime.set_seed(0)
        with _host_errors(_LOADING):
            self.host = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )

    def run(self, feed: Feed, names: Sequence[str] | None = None) -> list[Any]:
        with _host_errors(_RUNNING):
            return list(self.host.run(names, feed))

    def timed_call(self, feed: Feed) -> Callable[[], object]:
        """A call with its tensors bound beforehand, so that Python adds next to nothing."""
        binding = self.host.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        for output in self.host.get_outputs():
            binding.bind_output(output.name)
        return lambda: self.host.run_with_iobinding(binding)


@cache
def _pool(threads: int) -> bool:
    """Makes the threads that sessions share, if this release of ONNX Runtime can.

    A session's own threads spin long after its run, and would slow the one that is timed next.
    """
    if can_share := hasattr(onnxruntime, "set_global_thread_pool_sizes"):
        onnxruntime.set_global_thread_pool_sizes(threads, 1)
    return can_share


def frugal(options: Any) -> None:
    """For a session that is not timed, in a process that will time none."""
    memory.release_always()
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    # In the usual order, tensors live far longer than need be.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED


class _HeldSession(Session):
    """The child's side of an `IsolatedSession`."""

    def __init__(self, model: ModelProto, threads: int, build: Path | None, **options: Any) -> None:
        library = build and npugen.load(build)
        super().__init__(model, threads, library=library, shares_pool=_pool(threads), **options)

    def start_timing(self, feed: Feed, is_bound: bool) -> None:
        with _host_errors(_RUNNING):
            self._call = self.timed_call(feed) if is_bound else partial(self.host.run, None, feed)

    def seconds(self, block: float) -> float:
        with _host_errors(_RUNNING):
            return median_seconds(self._call, block)

    def end_profiling(self) -> str:
        return str(self.host.end_profiling())


@dataclass
class Host:
    """The models that it opens name their external data from the root, as `detached` ones do."""

    worker: Worker
    scratch: Path
    threads: int

    def detach(self, model: ModelProto, path: Path = ROOT / "model") -> ModelProto:
        """Weights would otherwise be copied with each model that is sent to the child."""
        return detached(model, path, self.scratch / f"{token_hex(8)}.data")

    def open(self, model: ModelProto, build: Path | None = None, **options: Any) -> IsolatedSession:
        """`build` is the folder with the model's fused operators, and `options` are a session's."""
        make = partial(
            _HeldSession, self.detach(model), self.threads, build, folder=ROOT, **options
        )
        with _host_crashes(_LOADING):
            return IsolatedSession(self.worker.hold(make), build)


@dataclass
class IsolatedSession:
    """A session in the child process."""

    _held: Callable[..., Any]
    build: Path | None

    def run(self, feed: Feed, names: Sequence[str] | None = None) -> list[Any]:
        return list(self._call("run", feed, names))

    def stopwatch(self, feed: Feed, *, is_bound: bool) -> Stopwatch:
        """Binding the tensors beforehand suits a short call, but not every kind of input."""
        self._call("start_timing", feed, is_bound)
        return partial(self._call, "seconds")

    def end_profiling(self) -> Path:
        return Path(self._call("end_profiling"))

    def _call(self, method: str, *arguments: Any) -> Any:
        with _host_crashes(_RUNNING):
            return self._held(method, *arguments)
