"""Saves an export, in place of nothing but an earlier one that has not been changed.

JSON has no comments to carry a checksum, so that goes into a hidden file beside the export.
"""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

from npugen.atomic import replacing
from npugen.runtime.errors import NpugenError

_CHECKSUM = re.compile(rb"[0-9a-f]{64}\s*")


def save_export(path: Path, text: str) -> None:
    """Raises `NpugenError`, and writes nothing, if that would lose what a file holds."""
    checksum, content = _checksum_path(path), text.encode()
    if os.path.lexists(checksum) and not _CHECKSUM.fullmatch(_content(checksum)):
        raise NpugenError(f"{checksum} is not npugen's; move it, or choose another file with -o")
    replaceable = _content(checksum).strip(), _hash(content)
    if os.path.lexists(path) and _hash(_content(path)) not in replaceable:
        raise NpugenError(
            f"{path} has been changed, or is not from export; move it, or choose another file"
            " with -o"
        )
    for file, written in ((path, content), (checksum, _hash(content))):
        with replacing(file) as stream:
            stream.write(written)


def _checksum_path(path: Path) -> Path:
    return path.parent / f".{path.name}.npugen"


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _content(path: Path) -> bytes:
    """Empty for a link or a device, which no export is. Git may have changed the line ends."""
    is_plain = path.is_file() and not path.is_symlink()
    return path.read_bytes().replace(b"\r\n", b"\n") if is_plain else b""
