"""Specs that npugen writes. Each carries a checksum, so that an edit is never overwritten."""

from __future__ import annotations

import hashlib
from pathlib import Path

from npugen.atomic import replacing

_HEADER = "# Written by npugen {}, and never overwritten once you change it. Checksum: {}\n"


def _header(command: str, body: str) -> str:
    return _HEADER.format(command, hashlib.sha256(body.encode()).hexdigest()[:12])


def spec_pair(folder: Path, name: str) -> tuple[Path, Path]:
    """Those of an operator and of its fusion."""
    return folder / f"{name}.yaml", folder / f"{name}.fusion.yaml"


def is_users(path: Path, command: str) -> bool:
    """Whether the file exists, and is not as this command wrote it."""
    if path.is_symlink() or path.is_dir():
        return True
    if not path.exists():
        return False
    first, newline, body = path.read_text("utf-8", "replace").partition("\n")
    return first + newline != _header(command, body)


def write_spec(path: Path, command: str, body: str) -> None:
    with replacing(path) as stream:
        stream.write((_header(command, body) + body).encode())
