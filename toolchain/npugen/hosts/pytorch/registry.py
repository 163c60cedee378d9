"""Registers a build with PyTorch, as `torch.ops.npugen.NAME`."""

from __future__ import annotations

import threading
from typing import Any

import torch

from npugen.hosts.columns import NameClashError, hosted_entries
from npugen.hosts.pytorch.autograd import Gradient
from npugen.hosts.pytorch.kernel import Kernel
from npugen.hosts.pytorch.library import FINGERPRINTS
from npugen.hosts.pytorch.operators import Functional, InPlace, Partial
from npugen.runtime.folder import BuildFolder
from npugen.runtime.manifest import Json

_lock = threading.Lock()
_operators: dict[str, Functional] = {}
_partials: dict[str, Partial] = {}


def register(folder: BuildFolder) -> Any:
    with _lock:
        whole = folder.manifest["operators"]
        entries = {entry["name"]: whole[entry["name"]] for entry in hosted_entries(whole)}
        new = [entry for entry in entries.values() if not _is_registered(entry)]
        _check_names(new)
        for entry in new:
            name, kernel = entry["name"], Kernel(folder, entry)
            _operators[name] = Functional(kernel, name)
            _operators[name].define()
            if _updates(entry):
                InPlace(kernel, f"{name}_").define()
            FINGERPRINTS[name] = entry["fingerprint"]
        for name, entry in entries.items():
            if (link := entry.get("grad")) and link["op"] in entries:
                partial = _partial(link["op"])
                _operators[name].gradient = Gradient(
                    _operators[name].kernel, link, partial.kernel, partial.op
                )
    return torch.ops.npugen


def _is_registered(entry: Json) -> bool:
    known = _operators.get(entry["name"])
    return known is not None and known.kernel.entry["digest"] == entry["digest"]


def _check_names(entries: list[Json]) -> None:
    names = [entry["name"] for entry in entries]
    names += [f"{entry['name']}_" for entry in entries if _updates(entry)]
    for name in names:
        if hasattr(torch.ops.npugen, name) or names.count(name) > 1:
            raise NameClashError(
                f"PyTorch already has another torch.ops.npugen.{name}; rename the operator,"
                " or start a new process if it is an older build of it"
            )


def _updates(entry: Json) -> bool:
    return any("updates" in spec for spec in entry["outputs"])


def _partial(name: str) -> Partial:
    if name not in _partials:
        _partials[name] = Partial(_operators[name].kernel, f"_part_of_{name}")
        _partials[name].define()
    return _partials[name]
