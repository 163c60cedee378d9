"""A checksum at the end of a model or a report, by which npugen knows that it may replace the file.

A seal is written so that the file's own readers skip it.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from npugen.runtime.errors import NpugenError

_LABEL = b"Written by npugen, and never overwritten once you change it. Checksum: "
_DIGITS = 16
_AT_END = re.compile(re.escape(_LABEL) + rb"([0-9a-f]{%d})( -->)?\n\Z" % _DIGITS)
_LONGEST = 128
_ATTRIBUTE = "user.npugen.checksum"
_PIECE = 1 << 24


class Seal(NamedTuple):
    opening: bytes
    closing: bytes = b"\n"

    def append(self, stream: BinaryIO) -> None:
        stream.write(self.opening + _LABEL)
        stream.write(_checksum_so_far(stream) + self.closing)

    def strip(self, content: bytes) -> bytes:
        found = _AT_END.search(content[-_LONGEST:])
        return content[: -len(found[0])].removesuffix(self.opening) if found else content


# The tag of the string field 50000, which an ONNX model does not have, and its length.
ONNX = Seal(b"\x82\xb5\x18" + bytes([len(_LABEL) + _DIGITS + 1]))
TEXT = Seal(b"# ")
HTML = Seal(b"<!-- ", b" -->\n")


def seal_outside(stream: BinaryIO) -> None:
    """For a file to which nothing may be added, the checksum goes into an extended attribute."""
    # Where the file system has none, the file is still recognised by what it holds.
    with suppress(OSError):
        os.setxattr(stream.fileno(), _ATTRIBUTE, _checksum_so_far(stream))


def was_sealed(content: bytes) -> bool:
    return _LABEL in content


def refuse_replacing(path: Path, is_recognised: Callable[[], bool]) -> None:
    """Raise if `path` holds something that npugen did not write, or that has changed since.

    Release 0.1 sealed nothing, so `is_recognised` is asked about a file that has no seal.
    """
    if not os.path.lexists(path):
        return
    if path.is_symlink() or not path.is_file() or not _is_replaceable(path, is_recognised):
        raise NpugenError(
            f"{path} is not npugen's, or has changed since npugen wrote it; "
            "move it, or choose another output with -o"
        )


def _is_replaceable(path: Path, is_recognised: Callable[[], bool]) -> bool:
    size = path.stat().st_size
    if not size:
        return True
    with path.open("rb") as stream:
        start = stream.seek(max(size - _LONGEST, 0))
        if found := _AT_END.search(stream.read()):
            return found[1] == _checksum(path, start + found.start(1))
    with suppress(OSError):
        return os.getxattr(path, _ATTRIBUTE) == _checksum(path, size)
    return is_recognised()


def _checksum_so_far(stream: BinaryIO) -> bytes:
    stream.flush()
    return _checksum(Path(stream.name), stream.tell())


def _checksum(path: Path, length: int) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        for done in range(0, length, _PIECE):
            digest.update(stream.read(min(_PIECE, length - done)))
    return digest.hexdigest()[:_DIGITS].encode()
