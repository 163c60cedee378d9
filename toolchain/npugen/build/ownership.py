"""Which files in an output folder a build wrote. No other is ever replaced or deleted."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from npugen.build.errors import BuildError
from npugen.runtime.errors import LoadError
from npugen.runtime.manifest import (
    CONTENT_DIGITS,
    KEY_DIGITS,
    MANIFEST,
    RETIRED,
    STORED,
    Json,
    read_manifest,
    records,
)
from npugen.runtime.targets import TARGETS

WORK = ".work"
_HOST_FOLDERS = ("onnxruntime", "tensorflow")
# Inner folders come first, so that they can be removed in this order.
FOLDERS = (*(f"kernels/{target}" for target in TARGETS), "kernels", "passes", *_HOST_FOLDERS)

_HASHES = f"[0-9a-f]{{{KEY_DIGITS + CONTENT_DIGITS}}}"
_MACHINES = "|".join(sorted({target.machine for target in TARGETS.values()}))
_ALIAS = re.compile(rf"libnpugen_ops(\.({_MACHINES}))?\.so")
_WORK_FOLDER = re.compile(r"tmp[a-z0-9_]{8}")
# A compiler may leave more beside a source, such as `binary.so-binary.i` under `-save-temps`.
_WORK_FILE = re.compile(
    rf"draft|exports\.map|(kernel|tasks|binary|part|npugen_ops)[.-].*|({_MACHINES})-linux-gnu"
)
_MANIFEST_START = re.compile(rb'\{\s*"version": \d+,\s*"npugen": "[^"]*",\s*"targets": ')
_MANIFEST_KEYS = {"npugen", "targets", "operators"}


def check_output(folder: Path, hosts: Iterable[str] = ()) -> None:
    """Raise `BuildError` if a file that npugen did not write is in the way of a build."""
    try:
        for path in _in_the_way(folder, list(hosts)):
            raise BuildError(f"{path} is not npugen's; move it, or choose another folder with -o")
    except OSError as fault:
        raise BuildError(f"cannot read {fault.filename or folder}: {fault.strerror}") from None


def content_hash(content: bytes) -> str:
    """What a stored file's name ends in."""
    return hashlib.sha256(content).hexdigest()[:CONTENT_DIGITS]


def last_manifest(folder: Path) -> Json:
    try:
        return read_manifest(folder)
    except LoadError:
        return {}


def stale_files(folder: Path, wanted: set[str], previous: Json) -> list[Path]:
    """The files of earlier builds. One that `previous` names counts even if it is damaged."""
    listed = {folder / record["path"] for record in records(previous)}
    found = (path for name in FOLDERS for path in _entries(folder / name) if _is_plain(path))
    others = [path for path in found if path.relative_to(folder).as_posix() not in wanted]
    stored = [path for path in others if STORED.fullmatch(path.name)]
    # An alias is known by the library that it copies, so it must go first.
    return [
        *(path for path in others if _ALIAS.fullmatch(path.name) and _is_copy(path, previous)),
        *(path for path in stored if path in listed or is_intact(path)),
    ]


def retired_files(folder: Path) -> list[Path]:
    return [path for path in _entries(folder / RETIRED) if _is_retired(path) and is_intact(path)]


def work_folders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder / WORK) if not any(_strangers_in_work(path))]


def is_intact(stored: Path) -> bool:
    return stored.stem.endswith(content_hash(stored.read_bytes()))


def _in_the_way(folder: Path, hosts: list[str]) -> Iterator[Path]:
    if os.path.lexists(folder / MANIFEST) and not _is_manifest(folder / MANIFEST):
        yield folder / MANIFEST
    for name in (WORK, RETIRED, *(n for n in FOLDERS if n in hosts or n not in _HOST_FOLDERS)):
        path = folder / name
        if path.is_file() or (path.is_symlink() and (name in (WORK, RETIRED) or not path.is_dir())):
            yield path
    for path in _entries(folder / WORK):
        yield from _strangers_in_work(path)
    # Another build may be running, and have removed a file since it was listed.
    yield from (p for p in _entries(folder / RETIRED) if not _is_retired(p) and os.path.lexists(p))
    for path in (path for host in hosts for path in _entries(folder / host)):
        with contextlib.suppress(FileNotFoundError):
            if _ALIAS.fullmatch(path.name) and not _is_copy(path, last_manifest(folder)):
                yield path


def _strangers_in_work(path: Path) -> Iterator[Path]:
    if path.is_symlink() or path.is_file() or not _WORK_FOLDER.fullmatch(path.name):
        yield path
    yield from (inner for inner in _entries(path) if not _WORK_FILE.fullmatch(inner.name))


def _is_manifest(path: Path) -> bool:
    """True also for one that was reformatted or cut short, which building again repairs."""
    if not _is_plain(path):
        return False
    content = path.read_bytes()
    if _MANIFEST_START.match(content):
        return True
    if not content.strip(b"\0"):
        # This is what a power cut leaves of a file.
        return any(STORED.fullmatch(p.name) for n in FOLDERS for p in _entries(path.parent / n))
    try:
        found = json.loads(content)
    except (ValueError, RecursionError):
        return False
    return isinstance(found, dict) and found.keys() >= _MANIFEST_KEYS


def _is_copy(alias: Path, manifest: Json) -> bool:
    """Whether the file holds a host library that a build made, or the start of one."""
    if alias.is_symlink() or alias.is_dir():
        return False
    content = alias.read_bytes()
    if hashlib.sha256(content).hexdigest() in (r["sha256"] for r in records(manifest.get("hosts"))):
        return True
    libraries = [path for path in _entries(alias.parent) if STORED.fullmatch(path.name)]
    libraries += retired_files(alias.parent.parent)
    return any(path.read_bytes().startswith(content) for path in libraries)


def _is_retired(path: Path) -> bool:
    return _is_plain(path) and bool(re.fullmatch(_HASHES, path.name))


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
