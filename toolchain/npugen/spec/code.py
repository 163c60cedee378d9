"""A spec's text in Python syntax, as trees. The text is parsed and never evaluated."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings
from itertools import accumulate

from npugen.spec.diagnostics import Span, SpecError, error, shown
from npugen.spec.source import Text

Located = ast.expr | ast.stmt | ast.keyword

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]")


class Code:
    """The statements of a text, and the way from each node back to the spec file.

    `form` is the help for a syntax error. Python's parser refuses very deep text with a
    `RecursionError` or a `MemoryError`, which the caller words as a limit of its own.
    """

    def __init__(self, text: Text, form: str) -> None:
        self.text = text
        if found := _UNPRINTABLE.search(text.value):
            message = f"the character U+{ord(found[0]):04X} cannot stand in a formula"
            raise error("syntax", message, text.span(*found.span()), "remove it")
        code = textwrap.dedent(text.value)
        self._lines = code.split("\n")
        self._line_ends = list(accumulate(len(line) + 1 for line in text.value.split("\n")))
        try:
            with warnings.catch_warnings(action="ignore"):
                self.statements = ast.parse(code).body
        except SyntaxError as fault:
            start = self._offset(fault.lineno or 1, max(0, (fault.offset or 1) - 1))
            raise error("syntax", fault.msg, text.span(start, start + 1), form) from None

    def span(self, node: Located) -> Span | None:
        return self.text.span(*self._extent(node))

    def quote(self, node: Located) -> str:
        """A node as it was written, for a message."""
        start, end = self._extent(node)
        return shown(self.text.value[start:end], limit=100)

    def error(self, code: str, message: str, node: Located, help: str) -> SpecError:
        return error(code, message, self.span(node), help)

    def _extent(self, node: Located) -> tuple[int, int]:
        ends = (node.lineno, node.col_offset), (node.end_lineno or 1, node.end_col_offset or 0)
        # `ast` counts columns in UTF-8 bytes.
        start, end = (
            self._offset(line, len(self._lines[line - 1].encode()[:column].decode(errors="ignore")))
            for line, column in ends
        )
        return start, end

    def _offset(self, line: int, column: int) -> int:
        index = min(max(line, 1), len(self._lines)) - 1
        return self._line_ends[index] - 1 - len(self._lines[index]) + column
