"""Where ONNX Runtime spends its time in a model, with all its optimisations on."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import GraphProto, ModelProto, NodeProto

from npugen.workflows.optimize.feeds import Feed
from npugen.workflows.optimize.runner import Host

# A node's best run counts, and on a busy machine few runs leave some nodes without a quiet one.
_RUNS = 5
_KERNEL_SUFFIX = "_kernel_time"


class Step(NamedTuple):
    """A node that the host ran, with the tensor of the original model that it worked towards."""

    kind: str
    tensor: str
    seconds: float


@dataclass
class Profile:
    """`present` has the tensors that still exist as the model names them and lays them out."""

    steps: list[Step]
    present: set[str]

    @cached_property
    def seconds(self) -> dict[str, float]:
        totals = defaultdict[str, float](float)
        for step in self.steps:
            totals[step.tensor] += step.seconds
        return dict(totals)

    @cached_property
    def total(self) -> float:
        return sum(step.seconds for step in self.steps)


def _profile_into(scratch: Path, options: Any) -> None:
    options.enable_profiling, options.profile_file_prefix = True, str(scratch / "profile")
    options.optimized_model_filepath = str(scratch / "optimized.onnx")
    key = "session.optimized_model_external_initializers_file_name"
    options.add_session_config_entry(key, "optimized.data")


def profile(host: Host, model: ModelProto, feeds: Sequence[Feed]) -> list[Profile]:
    named = ModelProto()
    named.CopyFrom(model)
    for k, node in enumerate(named.graph.node):
        node.name = f"npugen{k}"
    host.worker.close()
    session = host.open(named, prepare=partial(_profile_into, host.scratch))
    for feed in feeds:
        for _ in range(_RUNS):
            session.run(feed)
    durations = defaultdict(list)
    for event in json.loads(session.end_profiling().read_text(errors="replace")):
        if event["cat"] == "Node" and event["name"].endswith(_KERNEL_SUFFIX):
            durations[event["name"].removesuffix(_KERNEL_SUFFIX)].append(event["dur"] * 1e-6)
    host.worker.close()
    graph = onnx.load(host.scratch / "optimized.onnx", load_external_data=False).graph
    (host.scratch / "optimized.data").unlink(missing_ok=True)
    present = {tensor for node in graph.node for tensor in node.output}
    present |= {each.name for each in (*graph.initializer, *graph.input)}
    nodes = list(zip(graph.node, _tensors_worked_towards(graph, model.graph), strict=True))

    def best(node: NodeProto, feed: int) -> float:
        return min(durations[node.name][feed * _RUNS : (feed + 1) * _RUNS], default=0.0)

    return [
        Profile([Step(node.op_type, tensor, best(node, k)) for node, tensor in nodes], present)
        for k in range(len(feeds))
    ]


def _tensors_worked_towards(optimized: GraphProto, original: GraphProto) -> list[str]:
    """A node in the host's blocked layout is named after the node or the tensor that it was.

    Any other that makes a tensor of the host's own works towards what its first user does.
    """
    known = {tensor for node in original.node for tensor in node.output if tensor}
    towards: dict[str, str] = {}
    found = []
    for node in reversed(optimized.node):
        number = re.fullmatch(r"npugen(\d+)", node.name)
        choices = [*node.output, re.sub(r"_nchwc(_token_\d+)?$", "", node.name)]
        choices += original.node[int(number[1])].output if number else ()
        choices += (towards.get(tensor, "") for tensor in node.output)
        found.append(next((tensor for tensor in choices if tensor in known), ""))
        towards |= dict.fromkeys(node.input, found[-1])
    return found[::-1]
