"""Registers a build with ONNX Runtime."""

from __future__ import annotations

from typing import Any

from npugen.hosts.columns import NameClashError, host_library, hosted_entries
from npugen.runtime.folder import BuildFolder

# The library notes each operator's digest in the options, under this prefix.
_KEY = "npugen.op."


def register(folder: BuildFolder, options: Any) -> None:
    if not hasattr(options, "register_custom_ops_library"):
        raise TypeError(f"expected onnxruntime.SessionOptions, not {type(options).__name__}")
    entries = hosted_entries(folder.manifest["operators"])
    for entry in entries:
        node_type = entry["origin"]["onnx"]
        known = _setting(options, _KEY + node_type)
        if known and not known.startswith(entry["digest"]):
            raise NameClashError(
                f"these session options already have another {node_type}; give `{entry['name']}`"
                " its own `origin: {onnx: ...}`, or use other options"
            )
    if entries:
        folder.load(host_library(folder, "onnxruntime"), options.register_custom_ops_library)


def _setting(options: Any, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None
