"""The user's cache folder, which all commands and processes share.

It holds items under the hash of what they were made from, and the folders that `npugen.compile`
loads. Whatever was used longest ago goes first.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from npugen.atomic import replacing
from npugen.runtime.errors import NpugenError
from npugen.runtime.folder import exclusively

_DEFAULT_MEGABYTES = 2000
# Nothing under another name is ever removed, as the folder may be one with the user's files.
_OWN_NAME = re.compile(r"\.?[0-9a-f]{64}(\.[0-9a-f]+)?")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("NPUGEN_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "npugen").expanduser().absolute()


def limit() -> int:
    """In bytes."""
    text = os.environ.get("NPUGEN_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not text.strip().isdecimal():
        raise NpugenError(f"NPUGEN_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) * 1_000_000


def build_folder(key: str) -> Path:
    return folder() / "builds" / key


def find(key: str) -> bytes | None:
    """An item, if it is there and whole."""
    path = folder() / "items" / key
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    mark_used(path)
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def keep(key: str, content: bytes) -> None:
    """A cache that cannot be written only makes builds slower."""
    path = folder() / "items" / key
    with contextlib.suppress(NpugenError), replacing(path, is_durable=False) as stream:
        stream.write(hashlib.sha256(content).digest() + content)


def remembered(key: str, make: Callable[[], bytes]) -> bytes:
    if (content := find(key)) is None:
        keep(key, content := make())
    return content


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


@dataclass(frozen=True, order=True)
class _Entry:
    used: float
    size: int
    path: Path


def _entries() -> Iterator[_Entry]:
    for path in (*folder().glob("items/*"), *folder().glob("builds/*")):
        # Another process may be trimming too.
        with contextlib.suppress(OSError):
            if _OWN_NAME.fullmatch(path.name):
                files = path.rglob("*") if path.is_dir() else [path]
                yield _Entry(path.stat().st_mtime, sum(x.stat().st_size for x in files), path)


def size() -> int:
    return sum(entry.size for entry in _entries())


def trim(most: int) -> None:
    """Removes entries until `most` bytes are left. A build that a process holds open stays."""
    entries = sorted(_entries())
    excess = sum(entry.size for entry in entries) - most
    for entry in entries:
        if excess <= 0:
            break
        with contextlib.suppress(OSError):
            _remove(entry.path)
            excess -= entry.size


def _remove(path: Path) -> None:
    if not path.is_dir():
        path.unlink()
        return
    with exclusively(path):
        shutil.rmtree(path)
