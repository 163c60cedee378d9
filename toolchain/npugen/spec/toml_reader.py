"""TOML text as plain data with positions.

`tomllib` gives the values but not where they stand, so the text it has accepted is scanned again.
"""

from __future__ import annotations

import re
import tomllib
from dataclasses import dataclass, field
from typing import Any

from npugen.spec import limits
from npugen.spec.diagnostics import error
from npugen.spec.source import Document, Place, Source

_TOKEN = re.compile(
    r"""\#.*
    | "{3} (?: \\[\s\S] | [^\\] )*? "{3,5} | '{3} [\s\S]*? '{3,5}
    | " (?: \\. | [^"\\\n] )*+ " | ' [^'\n]*+ '
    | [][{},=.\n] | [^][{},=.\#"'\s]+ | ["'].*""",
    re.VERBOSE,
)
# Python reads any integer in these bases, but refuses to print one of thousands of digits.
_HUGE_INTEGER = re.compile(r"0[xob]\w{1000}")


def read_toml(source: Source) -> list[Document]:
    tokens = _tokens(source)
    try:
        data = tomllib.loads(source.text)
    except ValueError as fault:
        problem, _, where = str(fault).partition(" (at ")
        numbers = [int(number) for number in re.findall(r"\d+", where)]
        span = source.span_at(*numbers) if numbers else source.span(len(source.text) - 1, 0)
        help = 'quote every string, sizes too: `shape = ["N", 4]`; and give each key once'
        raise error("toml-syntax", f"this is not valid TOML: {problem}", span, help) from None
    return [Document(data, _Scanner(tokens).document().place(source))] if data else []


def _tokens(source: Source) -> list[re.Match[str]]:
    """Also holds the text to the limits, before `tomllib` recurses into it."""
    tokens: list[re.Match[str]] = []
    depth = dots = 0
    for token in _TOKEN.finditer(source.text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        dots = 0 if token[0] in ",=\n" else dots + (token[0] == ".")
        if max(depth, dots) > limits.NESTING or len(tokens) > 4 * limits.VALUES:
            message = f"values nest more than {limits.NESTING} deep, or are over {limits.VALUES}"
            raise error("limit", message, source.span(*token.span()), "make the spec smaller")
        if _HUGE_INTEGER.match(token[0]):
            message = "this integer is far too large for any dtype"
            raise error("limit", message, source.span(*token.span()), "write it as a float")
        if token[0][0] != "#":
            tokens.append(token)
    return tokens


@dataclass
class _Node:
    value: tuple[int, int]
    key: tuple[int, int] | None = None
    parts: dict[Any, _Node] = field(default_factory=dict)

    def place(self, source: Source) -> Place:
        parts = {name: part.place(source) for name, part in self.parts.items()}
        return Place(source, *self.value, parts, Place(source, *self.key) if self.key else None)

    def append(self, span: tuple[int, int]) -> _Node:
        return self.parts.setdefault(len(self.parts), _Node(span))


class _Scanner:
    def __init__(self, tokens: list[re.Match[str]]) -> None:
        self.pending = tokens[::-1]

    def at(self, *texts: str) -> bool:
        return not self.pending or self.pending[-1][0] in texts

    def skip(self, *texts: str) -> int:
        before = len(self.pending)
        while self.pending and self.at(*texts):
            self.pending.pop()
        return before - len(self.pending)

    def document(self) -> _Node:
        self.skip("\n")
        table = root = _Node(self.pending[-1].span())
        while self.pending:
            if brackets := self.skip("["):
                table = self.key(root)
                if brackets == 2:
                    table = table.append(table.value)
            else:
                self.value(self.key(table))
            self.skip("]", "\n")
        return root

    def key(self, node: _Node) -> _Node:
        while not self.at("=", "]"):
            token = self.pending.pop()
            name = tomllib.loads(f"key = {token[0]}")["key"] if token[0][0] in "\"'" else token[0]
            if 0 in node.parts:
                node = node.parts[len(node.parts) - 1]
            node = node.parts.setdefault(name, _Node(token.span(), token.span()))
            self.skip(".")
        self.skip("=")
        return node

    def value(self, node: _Node) -> None:
        first = last = self.pending.pop()
        if first[0] in "[{":
            self.skip("\n")
            while not self.at("]", "}"):
                self.value(self.key(node) if first[0] == "{" else node.append(first.span()))
                self.skip(",", "\n")
            last = self.pending.pop()
        else:
            while not self.at(",", "]", "}", "\n"):
                last = self.pending.pop()
        node.value = (first.start(), last.end())
