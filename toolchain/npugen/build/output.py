"""The one writer of an output folder.

Files are named after their content and appear whole, and the manifest is replaced last. So
wherever a build stops, the last good one is still there.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from npugen.build.errors import BuildError
from npugen.runtime.errors import LoadError
from npugen.runtime.manifest import (
    MANIFEST,
    RETIRED,
    Json,
    file_record,
    read_checked,
    read_manifest,
    retired_path,
)

_LOCK = ".lock"
_WORK = ".work"
_FOLDERS = ("kernels", "passes", "onnxruntime", "tensorflow")
_KEY_DIGITS, _CONTENT_DIGITS = 12, 8
_LONGEST_STEM = 100
# A build removes only files that it could have written.
_OURS = re.compile(r".*-[0-9a-f]{20}\.(so|pyx|py|c)|libnpugen_ops(\.\w+)?\.so")


class Output:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.previous = _previous_manifest(path)

    def find(self, stem: str, key: str, suffix: str) -> Json | None:
        """The record of an intact file that `put` wrote under this key."""
        prefix = _prefix(stem, key)
        for path in sorted(self.path.glob(f"{prefix}*{suffix}")):
            relative, content = path.relative_to(self.path).as_posix(), path.read_bytes()
            if relative == _name(prefix, content, suffix):
                return file_record(relative, content)
        return None

    def put(self, stem: str, key: str, suffix: str, content: bytes) -> Json:
        """Store a file. `key` is a hash of what it was made from."""
        relative = _name(_prefix(stem, key), content, suffix)
        self._write(relative, content)
        return file_record(relative, content)

    def holds(self, data: Any) -> bool:
        """Whether all the files that a part of a manifest names are intact."""
        try:
            for record in _records(data):
                read_checked(self.path, record)
        except LoadError:
            return False
        return True

    def new_work_folder(self) -> Path:
        (self.path / _WORK).mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self.path / _WORK))

    def publish(self, manifest: Json, aliases: Mapping[str, Json]) -> None:
        """Make this the folder's build. `aliases` are fixed names for copies of its files."""
        self._write(MANIFEST, json.dumps(manifest, indent=1, allow_nan=False).encode() + b"\n")
        for alias, record in aliases.items():
            self._write(alias, read_checked(self.path, record))
        self._retire_all_but({record["path"] for record in _records(manifest)} | set(aliases))
        if not _is_loaded(self.path):
            shutil.rmtree(self.path / RETIRED, ignore_errors=True)

    def _write(self, relative: str, content: bytes) -> None:
        path = self.path / relative
        with contextlib.suppress(OSError):
            if path.read_bytes() == content:
                return
        draft = self.new_work_folder() / "draft"
        draft.write_bytes(content)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)

    def _retire_all_but(self, wanted: set[str]) -> None:
        for top in _FOLDERS:
            for folder, _, names in os.walk(self.path / top, topdown=False):
                for name in filter(_OURS.fullmatch, names):
                    relative = Path(folder, name).relative_to(self.path).as_posix()
                    if relative not in wanted:
                        self._retire(relative)
                with contextlib.suppress(OSError):
                    Path(folder).rmdir()

    def _retire(self, relative: str) -> None:
        if relative.endswith(".so") and "-" in relative:
            (self.path / RETIRED).mkdir(exist_ok=True)
            (self.path / relative).replace(self.path / retired_path(relative))
        else:
            (self.path / relative).unlink()


@contextlib.contextmanager
def open_output(path: Path) -> Iterator[Output]:
    """Waits for any other build into the same folder."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        _refuse_foreign_manifest(path / MANIFEST)
        with (path / _LOCK).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield Output(path)
            finally:
                shutil.rmtree(path / _WORK, ignore_errors=True)
                # A process that was forked meanwhile would hold the lock on.
                fcntl.flock(lock, fcntl.LOCK_UN)
    except OSError as fault:
        raise BuildError(f"cannot write to {fault.filename or path}: {fault.strerror}") from None


def _prefix(stem: str, key: str) -> str:
    folder, name = stem.rsplit("/", 1)
    return f"{folder}/{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[-_LONGEST_STEM:]}-{key[:_KEY_DIGITS]}"


def _name(prefix: str, content: bytes, suffix: str) -> str:
    return f"{prefix}{hashlib.sha256(content).hexdigest()[:_CONTENT_DIGITS]}{suffix}"


def _records(data: Any) -> Iterator[Json]:
    if isinstance(data, dict) and list(data) == ["path", "size", "sha256"] and _is_ours(data):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _records(item)


def _is_ours(record: Json) -> bool:
    return isinstance(record["path"], str) and bool(_OURS.fullmatch(record["path"]))


def _previous_manifest(path: Path) -> Json:
    try:
        return read_manifest(path)
    except LoadError:
        return {}


def _refuse_foreign_manifest(path: Path) -> None:
    if path.with_name(_LOCK).exists() or not path.is_file():
        return
    if not _may_be_our_manifest(path.read_bytes()):
        raise BuildError(f"{path} is not npugen's; move it, or choose another folder with -o")


def _may_be_our_manifest(content: bytes) -> bool:
    try:
        found = json.loads(content)
    except (ValueError, RecursionError):
        # Ours has this key at its start, so even one that was cut short is known by it.
        return b'"npugen"' in content or not content.strip(b"\0 \r\n")
    return not found or (isinstance(found, dict) and bool({"operators", "checksum"} & set(found)))


def _is_loaded(path: Path) -> bool:
    """Whether a process holds the shared lock that `npugen.load` takes."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    except OSError:
        return True
    finally:
        os.close(descriptor)
    return False
