"""The manifest of a build, and the files that it vouches for.

`schemas/manifest.schema.json` describes it. Reading relies on the checksum instead of the schema,
which is faster and catches more.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from npugen.runtime.errors import LoadError

MANIFEST = "manifest.json"
VERSION = 3
# Where a build leaves the libraries that a running process may still want.
RETIRED = ".retired"

# The name of a file of a build ends in a hash of what it was made from, and one of its content.
KEY_DIGITS, CONTENT_DIGITS = 12, 8
STORED = re.compile(rf".*-[0-9a-f]{{{KEY_DIGITS + CONTENT_DIGITS}}}\.(so|pyx|py|c)")

Json = dict[str, Any]


def digest(data: object) -> str:
    """A hash of JSON data, in which the order of keys counts."""
    return hashlib.sha256(json.dumps(data, separators=(",", ":")).encode()).hexdigest()


def sealed(content: Json) -> Json:
    """The manifest, at the oldest version whose readers understand all of it."""
    manifest = {"version": max(map(_version, content["operators"].values()), default=1), **content}
    return {**manifest, "checksum": digest(manifest)}


def _version(entry: Json) -> int:
    is_new = any(attr["type"] in ("string", "axis") for attr in entry["attrs"])
    if is_new or any("presence" in binary["signature"] for binary in entry["binaries"].values()):
        return 3
    return 2 if any("broadcast" in spec for spec in entry["inputs"]) else 1


def read_manifest(folder: str | os.PathLike[str]) -> Json:
    path = Path(folder, MANIFEST)
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["version"]
        if version > VERSION:
            raise LoadError(
                f"{path} has format version {version}, and this npugen reads up to version"
                f" {VERSION}; upgrade npugen, or run `npugen build` again with this one"
            )
        if manifest.pop("checksum") != digest(manifest):
            raise _damaged(path, "it was edited or reordered, as its checksum does not match")
    except FileNotFoundError:
        raise LoadError(f"{path} is missing; run `npugen build` to write it") from None
    except OSError as fault:
        raise LoadError(f"cannot read {path}: {fault.strerror}") from None
    except (ValueError, RecursionError) as fault:
        raise _damaged(path, f"it is not valid JSON ({fault})") from None
    except (LookupError, TypeError):
        raise _damaged(path, "it lacks a version or a checksum") from None
    return dict(manifest)


def file_record(path: str, content: bytes) -> Json:
    """What the manifest holds of a file. `path` is relative to the folder."""
    return {"path": path, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def records(data: Any) -> Iterator[Json]:
    """The files that a part of a manifest names. A spec's tensors may have the same three names."""
    if isinstance(data, dict) and list(data) == ["path", "size", "sha256"]:
        if isinstance(data["path"], str) and STORED.fullmatch(data["path"]):
            yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from records(item)


def retired_path(path: str) -> str:
    """Where a library goes once it is stale. It keeps only the hash that ends its name."""
    return f"{RETIRED}/{path.removesuffix('.so').rpartition('-')[2]}"


def read_checked(folder: str | os.PathLike[str], record: Json) -> bytes:
    """The content of a file of the build, if it is what was built."""
    path = Path(folder, record["path"])
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise LoadError(f"{path} is missing; run `npugen build` again") from None
    except OSError as fault:
        raise LoadError(f"cannot read {path}: {fault.strerror}") from None
    if len(content) < record["size"]:
        raise _damaged(path, f"it is truncated to {len(content)} of {record['size']} bytes")
    if hashlib.sha256(content).hexdigest() != record["sha256"]:
        raise _damaged(path, "it was altered, as its checksum does not match")
    return content


def _damaged(path: Path, why: str) -> LoadError:
    return LoadError(f"{path} is damaged: {why}; run `npugen build` again")
