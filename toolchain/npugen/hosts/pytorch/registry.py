"""Registers a build with PyTorch, as `torch.ops.NAMESPACE.NAME`."""

from __future__ import annotations

import threading
from typing import Any

import torch

from npugen.hosts.columns import NameClashError, hosted_entries
from npugen.hosts.pytorch.autograd import Gradient
from npugen.hosts.pytorch.compile_cache import FINGERPRINTS, forget_compiled_graphs
from npugen.hosts.pytorch.kernel import Kernel
from npugen.hosts.pytorch.operators import Functional, InPlace, Partial, TorchOperator
from npugen.runtime.folder import BuildFolder
from npugen.runtime.manifest import Json

_lock = threading.Lock()
_namespaces: dict[str, _Namespace] = {}


def register(folder: BuildFolder, namespace: str) -> Any:
    if not (isinstance(namespace, str) and namespace.isascii() and namespace.isidentifier()):
        raise ValueError(f"a namespace is a name such as 'mine', and not {namespace!r}")
    if not isinstance(getattr(torch.ops, namespace, None), type(torch.ops.aten)):
        raise NameClashError(f"torch.ops.{namespace} is PyTorch's own; choose another namespace")
    with _lock:
        _namespaces.setdefault(namespace, _Namespace(namespace)).register(folder)
    return getattr(torch.ops, namespace)


class _Namespace:
    def __init__(self, name: str) -> None:
        self._name = name
        self._operators: dict[str, TorchOperator] = {}

    def register(self, folder: BuildFolder) -> None:
        whole = folder.manifest["operators"]
        entries = {entry["name"]: whole[entry["name"]] for entry in hosted_entries(whole)}
        new = [entry for entry in entries.values() if not self._has(entry)]
        self._check_names(new)
        is_stale = any(entry["name"] in self._operators for entry in new)
        for entry in new:
            self._define(Kernel(folder, entry))
        for name, entry in entries.items():
            if (link := entry.get("grad")) and link["op"] in entries:
                operator, partial = self._operators[name], self._partial(link["op"])
                # One that was traced with no gradient must be traced anew too.
                is_stale |= operator.gradient is None and entry not in new
                operator.gradient = Gradient(operator.kernel, link, partial.kernel, partial.op)
        if is_stale:
            forget_compiled_graphs()

    def _has(self, entry: Json) -> bool:
        known = self._operators.get(entry["name"])
        return isinstance(known, Functional) and known.kernel.entry["digest"] == entry["digest"]

    def _check_names(self, entries: list[Json]) -> None:
        wanted = [(entry["name"], entry["name"]) for entry in entries]
        wanted += [(f"{entry['name']}_", entry["name"]) for entry in entries if _updates(entry)]
        names = [name for name, _ in wanted]
        for name, owner in wanted:
            is_ours = name in self._operators and self._operators[name].kernel.name == owner
            is_taken = not is_ours and hasattr(getattr(torch.ops, self._name), name)
            if is_taken or names.count(name) > 1:
                raise NameClashError(
                    f"PyTorch already has another torch.ops.{self._name}.{name}; rename the"
                    " operator, or give register_torch another namespace"
                )

    def _define(self, kernel: Kernel) -> None:
        name = kernel.name
        self._put(Functional(kernel, self._name, name))
        if _updates(kernel.entry):
            self._put(InPlace(kernel, self._name, f"{name}_"))
        elif isinstance(self._operators.get(f"{name}_"), InPlace):
            self._operators.pop(f"{name}_").undefine()
        FINGERPRINTS[f"{self._name}::{name}"] = kernel.entry["fingerprint"]

    def _put(self, operator: TorchOperator) -> None:
        """Where the schema stays, so does the definition, and who holds it gets the new kernel."""
        old = self._operators.get(operator.name)
        if old is not None and old.schema() == operator.schema():
            old.rebind(operator.kernel)
            return
        if old is not None:
            old.undefine()
        operator.define()
        self._operators[operator.name] = operator

    def _partial(self, name: str) -> TorchOperator:
        """It is never replaced, as a result from before an edit may yet ask for its gradient."""
        whole = self._operators[name]
        own = f"_part_of_{name}_{whole.kernel.entry['fingerprint'][:8]}"
        if own not in self._operators:
            self._put(Partial(whole.kernel, self._name, own))
        return self._operators[own]


def _updates(entry: Json) -> bool:
    return any("updates" in spec for spec in entry["outputs"])
