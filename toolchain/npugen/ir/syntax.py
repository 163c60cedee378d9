"""Formula text as Python syntax trees. The text is parsed and never evaluated."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate

from npugen.spec import limits
from npugen.spec.diagnostics import Span, SpecError, error, shown
from npugen.spec.source import Text

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]")


class Formula:
    """The statements of a text, and the way from each node back to the spec file."""

    def __init__(self, text: Text) -> None:
        self.text = text
        if len(text.value) > limits.FORMULA_CHARACTERS:
            message = f"the formula is longer than {limits.FORMULA_CHARACTERS} characters"
            raise error("limit", message, text.place.span, "split it into several operators")
        if found := _UNPRINTABLE.search(text.value):
            message = f"the character U+{ord(found[0]):04X} cannot stand in a formula"
            raise error("syntax", message, text.span(*found.span()), "remove it")
        code = textwrap.dedent(text.value)
        self._lines = code.split("\n")
        self._line_ends = list(accumulate(len(line) + 1 for line in text.value.split("\n")))
        self.statements = self._parse(code)
        if len(self.statements) > limits.STATEMENTS:
            message = f"the formula has more than {limits.STATEMENTS} statements"
            raise error("limit", message, text.place.span, "split it into several operators")
        self.names: set[str] = set()
        for statement in self.statements:
            self._survey(statement)

    def expressions(self) -> list[ast.expr]:
        """The statements, where each must be a bare expression."""
        for statement in self.statements:
            if not isinstance(statement, ast.Expr):
                help = "write an expression; `==` compares"
                raise self.error("syntax", "a statement cannot stand here", statement, help)
        return [each.value for each in self.statements if isinstance(each, ast.Expr)]

    def expression(self) -> ast.expr:
        if len(found := self.expressions()) != 1:
            span = self.text.place.span
            raise error("syntax", "expected one expression", span, "write one, such as `N + 1`")
        return found[0]

    def span(self, node: ast.expr | ast.stmt) -> Span | None:
        return self.text.span(*self._extent(node))

    def quote(self, node: ast.expr | ast.stmt) -> str:
        """A node as it was written, for a message."""
        start, end = self._extent(node)
        return shown(self.text.value[start:end], limit=100)

    def error(self, code: str, message: str, node: ast.expr | ast.stmt, help: str) -> SpecError:
        return error(code, message, self.span(node), help)

    @contextmanager
    def pointing_at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Give the block's errors that have no position that of `node`."""
        try:
            yield
        except SpecError as fault:
            placed = (replace(d, span=d.span or self.span(node)) for d in fault.diagnostics)
            raise SpecError(*placed) from None

    def _extent(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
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

    def _parse(self, code: str) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(code).body
        except SyntaxError as fault:
            start = self._offset(fault.lineno or 1, max(0, (fault.offset or 1) - 1))
            help = "a formula is Python syntax, with one assignment a line"
            if any(line.count("] = ") > 1 for line in self._lines):
                help = "YAML joined these lines: start the formula with `|`, which keeps them apart"
            raise error("syntax", fault.msg, self.text.span(start, start + 1), help) from None
        except (RecursionError, MemoryError):
            raise too_deep(self.text.place.span) from None

    def _survey(self, statement: ast.stmt) -> None:
        level: list[ast.AST] = [statement]
        for _ in range(limits.EXPRESSION_DEPTH + 3):
            for node in level:
                if isinstance(node, ast.Name):
                    self._note_name(node)
            if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
                return
        raise too_deep(self.span(statement))

    def _note_name(self, node: ast.Name) -> None:
        if not node.id.isascii() or len(node.id) > limits.NAME_CHARACTERS:
            help = f"use at most {limits.NAME_CHARACTERS} ASCII letters, digits and underscores"
            raise self.error("bad-name", f"{shown(node.id)} cannot be a name", node, help)
        self.names.add(node.id)


def too_deep(span: Span | None) -> SpecError:
    message = f"the expression nests more than {limits.EXPRESSION_DEPTH} levels deep"
    return error("limit", message, span, "give parts of it names, as stages of their own")


def items(node: ast.expr) -> list[ast.expr]:
    """The members of a tuple, or else the node alone."""
    return node.elts if isinstance(node, ast.Tuple) else [node]


def integer_literal(node: ast.expr) -> int | None:
    match node:
        case ast.Constant(int(number)) if not isinstance(number, bool):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return -number
    return None


def is_ellipsis(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is Ellipsis
