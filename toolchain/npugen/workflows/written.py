"""Specs that npugen writes. Each carries a checksum, so that an edit is never overwritten."""

from __future__ import annotations

import hashlib
from pathlib import Path

from npugen.graph.files.atomic import replacing

_HEADER = "# Written by npugen, which will not overwrite it once you change it. Checksum: {}\n"


def _header(body: str) -> str:
    return _HEADER.format(hashlib.sha256(body.encode()).hexdigest()[:12])


def spec_paths(folder: Path, name: str) -> tuple[Path, Path]:
    """Those of an operator and of its fusion."""
    return folder / f"{name}.yaml", folder / f"{name}.fusion.yaml"


def is_users(path: Path) -> bool:
    """Whether the file exists, and is not as npugen wrote it."""
    if not path.exists():
        return False
    first, newline, body = path.read_text("utf-8", "replace").partition("\n")
    return first + newline != _header(body)


def write_spec(path: Path, body: str) -> None:
    with replacing(path) as stream:
        stream.write((_header(body) + body).encode())
