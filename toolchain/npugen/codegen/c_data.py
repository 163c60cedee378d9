"""Records, lists and text as C initialisers."""

from __future__ import annotations

import re
import textwrap
from enum import IntEnum
from typing import Any

_WIDTH = 80
_PLAIN = re.compile(rb"[ !#->@-\[\]-~]")  # Printable, but for the quote, `?` and the backslash.


def c_string(text: str) -> str:
    pieces = (bytes([byte]) for byte in text.encode(errors="replace"))
    return '"' + "".join(p.decode() if _PLAIN.match(p) else f"\\{p[0]:03o}" for p in pieces) + '"'


def c_initialiser(value: Any) -> str:
    """A named tuple `SomeName` is an `npg_some_name`. Its fields that are zero are left out."""
    if isinstance(value, IntEnum):
        return f"NPG_{type(value).__name__.upper()}_{value.name}"
    if isinstance(value, int):
        return "INT64_MIN" if value == -(2**63) else str(int(value))
    if isinstance(value, str):
        return c_string(value)
    if isinstance(value, list):
        return f"({_c_type(value[0])}[])" + _braced([c_initialiser(item) for item in value])
    if len(value) <= 2:
        return _braced(list(map(c_initialiser, value)))
    fields = ((name, item) for name, item in value._asdict().items() if _is_written(item))
    return _braced([f".{name} = {c_initialiser(item)}" for name, item in fields])


def _is_written(value: Any) -> bool:
    return bool(value) or isinstance(value, IntEnum | str)


def _c_type(item: Any) -> str:
    if isinstance(item, str | int):
        return "const char *const" if isinstance(item, str) else "const int64_t"
    return "const npg" + re.sub("[A-Z]", lambda m: f"_{m[0].lower()}", type(item).__name__)


def _braced(items: list[str]) -> str:
    line = ", ".join(items)
    if len(line) <= _WIDTH and "\n" not in line:
        return f"{{{line}}}"
    return "{\n" + textwrap.indent(",\n".join(items), "    ") + ",\n}"
