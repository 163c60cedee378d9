"""Saves an export, in place of nothing but an earlier one that has not been changed.

JSON has no comments to carry a checksum, so that goes into a hidden file beside the export.
An export without one is known by its exact layout.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from npugen.atomic import replacing
from npugen.runtime.errors import NpugenError

_CHECKSUM = re.compile(rb"[0-9a-f]{64}\s*")
_STRING, _CALL = r'"[^"\n]*"', r"\w+\([^\n;]*\)"
_OPDEF_CLASS = rf"""
class \w+ : public OpDef {{
public:
    explicit \w+\(const char \*name\) : OpDef\(name\)
    {{
(        this->(Input|Output)\({_STRING}\)(\n            \.{_CALL})+;
)*(        this->Attr\({_STRING}\)\.{_CALL};
)*        // Still to add: [^\n]*
    }}
}};

OP_ADD\(\w+\);
"""
_OPDEF_FILE = rf"""// Written by `npugen export`[^\n]*
#include <cmath>

#include "register/op_def_registry.h"

namespace ops {{
({_OPDEF_CLASS})*
}}  // namespace ops
"""
_PROTOTYPE_KEYS = "op language( input_desc)? output_desc( attr)?"
_PART_KEYS = "name param_type (format type|type( default_value)?)"


def check_export_path(path: Path) -> None:
    """Raise `NpugenError` if saving would replace a file that `export` did not write."""
    checksum = _checksum_path(path)
    if os.path.lexists(checksum) and not _CHECKSUM.fullmatch(_content(checksum)):
        raise NpugenError(f"{checksum} is not npugen's; move it, or choose another file with -o")
    if os.path.lexists(path) and not _is_export(path):
        raise NpugenError(
            f"{path} has been changed, or is not from export; move it, or choose another file"
            " with -o"
        )


def save_export(path: Path, text: str) -> None:
    check_export_path(path)
    # Were this interrupted, the old checksum would disown the new export.
    _checksum_path(path).unlink(missing_ok=True)
    for file, content in ((path, text.encode()), (_checksum_path(path), _hash(text.encode()))):
        with replacing(file) as stream:
            stream.write(content)


def _checksum_path(path: Path) -> Path:
    return path.parent / f".{path.name}.npugen"


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _content(path: Path) -> bytes:
    """Empty for a link or a device, which no export is. Git may have changed the line ends."""
    is_plain = path.is_file() and not path.is_symlink()
    return path.read_bytes().replace(b"\r\n", b"\n") if is_plain else b""


def _is_export(path: Path) -> bool:
    content = _content(path)
    if checksum := _content(_checksum_path(path)).strip():
        return checksum == _hash(content)
    return bool(re.fullmatch(_OPDEF_FILE.encode(), content)) or _has_prototype_layout(content)


def _has_prototype_layout(content: bytes) -> bool:
    try:
        prototypes = json.loads(content)
    except (ValueError, RecursionError):
        return False
    return (
        content == json.dumps(prototypes, indent=4).encode() + b"\n"
        and _all_have(_PROTOTYPE_KEYS, prototypes)
        and all(_all_have(_PART_KEYS, each[key]) for each in prototypes for key in [*each][2:])
    )


def _all_have(keys: str, items: Any) -> bool:
    return isinstance(items, list) and all(
        isinstance(item, dict) and re.fullmatch(keys, " ".join(item)) for item in items
    )
