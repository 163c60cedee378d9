"""A build on disk, as it was when it was opened."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from npugen.runtime.cpu import best_target
from npugen.runtime.errors import LoadError
from npugen.runtime.manifest import MANIFEST, Json, read_checked, read_manifest, retired_path

_Loaded = TypeVar("_Loaded")


def hold(path: Path) -> int:
    """Marks a build as in use, until the descriptor that this returns is closed."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


@contextlib.contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Keeps others from opening a build. Raises `OSError` if a process has it open."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        # A process that was forked meanwhile would hold the lock on.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


class BuildFolder:
    """Holds a shared lock, which tells a later build to retire files and not delete them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        if self.path.name == MANIFEST and not self.path.is_dir():
            self.path = self.path.parent
        # Without the lock all still works, up to the next build.
        with contextlib.suppress(OSError):
            weakref.finalize(self, os.close, hold(self.path))
        self.manifest = read_manifest(self.path)
        self.target = best_target(self.manifest["targets"], self.path)

    def load(self, record: Json, loader: Callable[[str], _Loaded]) -> _Loaded:
        """Check a shared library of the build, and only then hand its path to `loader`."""
        retired = {**record, "path": retired_path(record["path"])}
        try:
            return self._load(record, loader)
        except LoadError:
            if (self.path / record["path"]).exists() or not (self.path / retired["path"]).exists():
                raise
        return self._load(retired, loader)

    def kernel_address(self, record: Json, name: str = "npugen_kernel") -> int:
        """0 if the binary has no such entry."""
        kernel = getattr(self.load(record, ctypes.CDLL), name, None)
        return ctypes.c_size_t.from_address(ctypes.addressof(kernel)).value if kernel else 0

    def _load(self, record: Json, loader: Callable[[str], _Loaded]) -> _Loaded:
        read_checked(self.path, record)
        path = os.fspath(self.path / record["path"])
        try:
            return loader(path)
        except OSError as fault:
            raise LoadError(f"the system cannot load {path}: {fault}") from None
