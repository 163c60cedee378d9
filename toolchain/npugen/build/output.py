"""The one writer of an output folder.

Files are named after their content and appear whole, and the manifest is replaced last. So
wherever a build stops, the last good one is still there.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from npugen import cache
from npugen.build import ownership
from npugen.build.errors import BuildError
from npugen.build.ownership import WORK, check_output, content_hash
from npugen.runtime.errors import LoadError
from npugen.runtime.folder import exclusively
from npugen.runtime.manifest import (
    KEY_DIGITS,
    MANIFEST,
    RETIRED,
    Json,
    file_record,
    read_checked,
    records,
    retired_path,
)

_LOCK = ".lock"
_LONGEST_STEM = 100


class Output:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.previous = ownership.last_manifest(path)

    def find_binary(self, stem: str, key: str) -> Json | None:
        """The record of what `put_binary` stored under this key, if it is intact."""
        prefix = _prefix(stem, key)
        for path in sorted(self.path.glob(f"{prefix}*.so")):
            relative, content = path.relative_to(self.path).as_posix(), path.read_bytes()
            if relative == _name(prefix, content, ".so"):
                return file_record(relative, content)
        cached = cache.find(key)
        return None if cached is None else self.put(stem, key, ".so", cached)

    def put(self, stem: str, key: str, suffix: str, content: bytes) -> Json:
        """Store a file. `key` is a hash of what it was made from."""
        relative = _name(_prefix(stem, key), content, suffix)
        self._write(relative, content)
        return file_record(relative, content)

    def put_binary(self, stem: str, key: str, content: bytes) -> Json:
        """Store what a compiler made, here and in the cache."""
        cache.keep(key, content)
        return self.put(stem, key, ".so", content)

    def holds(self, data: Any) -> bool:
        """Whether all the files that a part of a manifest names are intact."""
        try:
            for record in records(data):
                read_checked(self.path, record)
        except LoadError:
            return False
        return True

    def new_work_folder(self) -> Path:
        (self.path / WORK).mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self.path / WORK))

    def publish(self, manifest: Json, aliases: Mapping[str, Json]) -> None:
        """Make this the folder's build. `aliases` are fixed names for copies of its files."""
        # A file may have come into the folder while the kernels were compiled.
        check_output(self.path, manifest["hosts"])
        self._write(MANIFEST, json.dumps(manifest, indent=1, allow_nan=False).encode() + b"\n")
        for alias, record in aliases.items():
            self._write(alias, read_checked(self.path, record))
        wanted = {record["path"] for record in records(manifest)} | set(aliases)
        for path in ownership.stale_files(self.path, wanted, self.previous):
            self._retire(path)
        with contextlib.suppress(BlockingIOError), exclusively(self.path):
            for path in ownership.retired_files(self.path):
                path.unlink()
        for name in (*ownership.FOLDERS, RETIRED):
            _remove_if_empty(self.path / name)

    def _write(self, relative: str, content: bytes) -> None:
        path = self.path / relative
        with contextlib.suppress(OSError):
            if path.read_bytes() == content:
                return
        draft = self.new_work_folder() / "draft"
        draft.write_bytes(content)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)

    def _retire(self, path: Path) -> None:
        if path.suffix == ".so" and ownership.is_intact(path):
            (self.path / RETIRED).mkdir(exist_ok=True)
            path.replace(self.path / retired_path(path.name))
        else:
            path.unlink()


@contextlib.contextmanager
def open_output(path: Path, hosts: Iterable[str] = ()) -> Iterator[Output]:
    """Waits for any other build into the same folder."""
    check_output(path, hosts)
    try:
        path.mkdir(parents=True, exist_ok=True)
        with (path / _LOCK).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield Output(path)
            finally:
                for folder in ownership.work_folders(path):
                    shutil.rmtree(folder, ignore_errors=True)
                _remove_if_empty(path / WORK)
                # A process that was forked meanwhile would hold the lock on.
                fcntl.flock(lock, fcntl.LOCK_UN)
    except OSError as fault:
        raise BuildError(f"cannot write to {fault.filename or path}: {fault.strerror}") from None


def _prefix(stem: str, key: str) -> str:
    folder, name = stem.rsplit("/", 1)
    return f"{folder}/{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[-_LONGEST_STEM:]}-{key[:KEY_DIGITS]}"


def _name(prefix: str, content: bytes, suffix: str) -> str:
    return f"{prefix}{content_hash(content)}{suffix}"


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
