"""Formula text as syntax trees, held to the limits."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from npugen.spec import limits
from npugen.spec.code import Code
from npugen.spec.diagnostics import Span, SpecError, error, shown
from npugen.spec.source import Text


class Formula(Code):
    """`names` holds every name that the text uses."""

    def __init__(self, text: Text) -> None:
        if len(text.value) > limits.FORMULA_CHARACTERS:
            message = f"the formula is longer than {limits.FORMULA_CHARACTERS} characters"
            raise error("limit", message, text.place.span, "split it into several operators")
        form = "a formula is Python syntax, with one assignment a line"
        if any(line.count("] = ") > 1 for line in text.value.split("\n")):
            form = "YAML joined these lines: start the formula with `|`, which keeps them apart"
        try:
            super().__init__(text, form)
        except (RecursionError, MemoryError):
            raise too_deep(text.place.span) from None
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

    @contextmanager
    def pointing_at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Give the block's errors that have no position that of `node`."""
        try:
            yield
        except SpecError as fault:
            placed = (replace(d, span=d.span or self.span(node)) for d in fault.diagnostics)
            raise SpecError(*placed) from None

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
