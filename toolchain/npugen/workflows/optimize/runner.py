"""Runs models in ONNX Runtime. It may abort on one, so `optimize` keeps it in a child process."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import ModelProto, helper

import npugen
from npugen.graph.errors import ModelError
from npugen.graph.files.onnx_data import resolve_links
from npugen.workflows.optimize.comparison import Stopwatch
from npugen.workflows.optimize.feeds import Feed
from npugen.workflows.optimize.worker import Crash, Worker
from npugen.workflows.timing import median_seconds

# A node's best run counts, and on a busy machine few runs leave some nodes without a quiet one.
_PROFILED_RUNS = 5
_LOADING, _RUNNING = "load the model", "run the model on these inputs"
_KERNEL_SUFFIX = "_kernel_time"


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
        prepare: Callable[[Any], None] = lambda options: None,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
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


class _HeldSession(Session):
    """The child's side of an `IsolatedSession`."""

    def __init__(self, model: ModelProto, threads: int, build: Path | None, **options: Any) -> None:
        super().__init__(model, threads, library=build and npugen.load(build), **options)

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
    """The models that it opens keep their external data beside `model_path`."""

    worker: Worker
    model_path: Path
    threads: int

    def open(self, model: ModelProto, build: Path | None = None, **options: Any) -> IsolatedSession:
        """`build` is the folder with the model's fused operators, and `options` are a session's."""
        model, folder = resolve_links(model, self.model_path)
        make = partial(_HeldSession, model, self.threads, build, folder=folder, **options)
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


@dataclass
class Profile:
    """With all optimisations on: the time spent making each tensor, and those that still exist."""

    seconds: dict[str, float]
    present: set[str]

    @property
    def total(self) -> float:
        return sum(self.seconds.values())


def _profile_into(scratch: Path, options: Any) -> None:
    options.enable_profiling, options.profile_file_prefix = True, str(scratch / "profile")
    options.optimized_model_filepath = str(scratch / "optimized.onnx")
    key = "session.optimized_model_external_initializers_file_name"
    options.add_session_config_entry(key, "optimized.data")


def profile(host: Host, model: ModelProto, feed: Feed, scratch: Path) -> Profile:
    named = ModelProto()
    named.CopyFrom(model)
    for k, node in enumerate(named.graph.node):
        node.name = f"node{k}"
    session = host.open(named, prepare=partial(_profile_into, scratch))
    for _ in range(_PROFILED_RUNS):
        session.run(feed)
    events = json.loads(session.end_profiling().read_text(errors="replace"))
    durations = defaultdict(list)
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith(_KERNEL_SUFFIX):
            durations[event["name"].removesuffix(_KERNEL_SUFFIX)].append(event["dur"] * 1e-6)
    graph = onnx.load(scratch / "optimized.onnx", load_external_data=False).graph
    (scratch / "optimized.data").unlink(missing_ok=True)
    original = {tensor for node in model.graph.node for tensor in node.output}
    seconds: dict[str, float] = {}
    for node in graph.node:
        # The time of a tensor that the host made up goes to its first user.
        carried = sum(seconds.pop(t, 0.0) for t in node.input if t not in original)
        seconds[next(filter(None, node.output), "")] = carried + min(
            durations[node.name], default=0
        )
    present = {tensor for node in graph.node for tensor in node.output}
    return Profile(seconds, present | {each.name for each in (*graph.initializer, *graph.input)})


class Probe:
    """Gives the shapes, or the values, of a model's inner tensors."""

    def __init__(self, host: Host, model: ModelProto) -> None:
        self._host, self._model = host, model

    def _session(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> IsolatedSession:
        model = ModelProto()
        model.CopyFrom(self._model)
        model.graph.node.extend(nodes)
        known = {output.name for output in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in outputs if n not in known)
        return self._host.open(model, is_optimized=False)

    def shapes(self, tensors: Sequence[str]) -> Callable[[Feed], Mapping[str, tuple[int, ...]]]:
        names = [f"npugen.shape.{k}" for k in range(len(tensors))]
        nodes = [helper.make_node("Shape", [t], [n]) for t, n in zip(tensors, names, strict=True)]
        session = self._session(nodes, names)
        return lambda feed: {
            tensor: tuple(shape.tolist())
            for tensor, shape in zip(tensors, session.run(feed, names), strict=False)
        }

    def values(self, tensors: Sequence[str], feed: Feed) -> dict[str, NDArray[Any]]:
        inner = [tensor for tensor in tensors if tensor not in feed]
        found = self._session([], inner).run(feed, inner) if inner else []
        return feed | dict(zip(inner, found, strict=True))
