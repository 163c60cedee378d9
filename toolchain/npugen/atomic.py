"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from npugen.runtime.errors import NpugenError


def is_one_of(path: Path, others: Iterable[Path]) -> bool:
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


def refuse_overwriting(path: Path, inputs: Iterable[Path]) -> None:
    if is_one_of(path, inputs):
        raise NpugenError(f"{path} is the input, which is never modified; choose another output")
    if path.is_dir():
        raise NpugenError(f"{path} is a folder; give the name of the file to write")


@contextmanager
def replacing(path: Path, *, is_durable: bool = True) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` if the block ends well.

    If it `is_durable`, it is on the disk by then.
    """
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as stream:
                yield stream
                if is_durable:
                    stream.flush()
                    os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise NpugenError(f"cannot write {path}: {error.strerror}") from error


def write_new(path: Path, content: bytes) -> bool:
    """Write a file unless something has its name, and say whether it was written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True
