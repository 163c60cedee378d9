"""A spec file's text, and where each value stands in it."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from npugen.spec import limits
from npugen.spec.diagnostics import Diagnostic, Span, error

_LEFTOVERS = {
    "a no-break or invisible space": r"^ *+[\w.-]*+ ?[:=]? ?([\xa0\u200b\u202f\u3000\ufeff])",
    "a Markdown code fence": r"^(```.*)",
    "the marker of a merge conflict": r"^(<{7}.*)",
}
_VISIBLE = re.compile(r"\S")
_VISIBLE_OR_ESCAPE = re.compile(r"\\[nrt\s]|(\\(?:x..|u....|U........|.)|\S)")


@dataclass(frozen=True, eq=False)
class Source:
    path: Path
    text: str = field(repr=False)

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self._lines), initial=0))

    def span(self, start: int, end: int) -> Span:
        """The characters from `start` to `end`, as far as they lie on one line."""
        start = min(start, len(self.text))
        line = bisect_right(self._line_starts, start)
        first, last = self._line_starts[line - 1], self._line_starts[line] - 1
        length = max(1, min(end, last) - start)
        return Span(self.path, line, start - first + 1, length, self._lines[line - 1])

    def span_at(self, line: int, column: int) -> Span:
        start = self._line_starts[min(line, len(self._line_starts)) - 1] + column - 1
        return self.span(start, start + 1)


def read_source(path: Path) -> Source:
    """The text of a file in any Unicode encoding, with plain line ends."""
    top = Source(path, "").span(0, 0)
    try:
        with path.open("rb") as file:
            raw = file.read(limits.FILE_BYTES + 1)
    except OSError as fault:
        raise error(
            "unreadable-file", f"cannot read {path}: {fault.strerror}", None, "check the path"
        ) from None
    if len(raw) > limits.FILE_BYTES:
        message = f"the file is larger than {limits.FILE_BYTES // 2**20} MiB"
        raise error("limit", message, top, "split it into several files")
    encoding = json.detect_encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as fault:
        before = len(raw[: fault.start].decode(encoding, "replace"))
        span = Source(path, raw.decode(encoding, "replace")).span(before, before + 1)
        message = f"byte 0x{fault.object[fault.start]:02x} is not valid {fault.encoding.upper()}"
        raise error("encoding", message, span, "save the file as UTF-8") from None
    return Source(path, text.replace("\r\n", "\n").replace("\r", "\n"))


def leftovers(source: Source) -> Iterator[Diagnostic]:
    """What pasting or merging left in a file, which explains the errors that it has."""
    for what, pattern in _LEFTOVERS.items():
        if found := re.search(pattern, source.text, re.MULTILINE):
            span = source.span(*found.span(1))
            yield Diagnostic("encoding", f"the file holds {what}", span, "remove it")


@dataclass(frozen=True, eq=False)
class Place:
    """Where a value stands. `place[key]` is the place of a part, or this one if there is none."""

    source: Source | None = None
    start: int = 0
    end: int = 0
    parts: Mapping[Any, Place] = field(default_factory=dict, repr=False)
    key: Place | None = field(default=None, repr=False)

    def __getitem__(self, key: object) -> Place:
        return self.parts.get(key, self)

    @property
    def span(self) -> Span | None:
        return self.source.span(self.start, self.end) if self.source else None

    @property
    def key_span(self) -> Span | None:
        """The span of the key that the value stands under, if there is one."""
        return (self.key or self).span

    def visible_characters(self) -> list[int]:
        """For a string, the offset in the file of each of its characters but the blanks."""
        if self.source is None:
            return []
        text = self.source.text
        opening = _OPENING.match(text, self.start, self.end)
        start = opening.end() if opening else self.start
        if text[self.start : start].endswith('"'):
            found = _VISIBLE_OR_ESCAPE.finditer(text, start, self.end)
            return [match.start() for match in found if match[1]]
        return [match.start() for match in _VISIBLE.finditer(text, start, self.end)]


# What comes before a string's content: an anchor or a tag, then a block's header or the quotes.
_OPENING = re.compile(r"""(?:[&!]\S*\s+)*(?:[|>].*|"{3}|'{3}|["'])?""")


@dataclass(frozen=True)
class Text:
    """A string of a spec, such as a formula, that can point at its own characters."""

    value: str
    place: Place = field(default=Place(), compare=False, repr=False)

    @cached_property
    def _offsets(self) -> list[tuple[int, int]]:
        # However a string is quoted, folded or indented, its visible characters keep their order.
        inside = (match.start() for match in _VISIBLE.finditer(self.value))
        return list(zip(inside, self.place.visible_characters(), strict=False))

    def span(self, start: int, end: int) -> Span | None:
        """Where `value[start:end]` stands in the file."""
        if self.place.source is None or not self._offsets:
            return self.place.span
        first = min(bisect_right(self._offsets, (start, -1)), len(self._offsets) - 1)
        last = max(bisect_right(self._offsets, (end, -1)) - 1, first)
        return self.place.source.span(self._offsets[first][1], self._offsets[last][1] + 1)


@dataclass(frozen=True)
class Document:
    """One spec as plain data."""

    data: Any
    place: Place = field(default=Place(), compare=False, repr=False)
