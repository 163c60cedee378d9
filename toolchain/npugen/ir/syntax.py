"""Formula text as syntax trees, held to the limits."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from npugen.spec import limits
from npugen.spec.code import Code
from npugen.spec.diagnostics import Span, SpecError, error, shown
from npugen.spec.source import Text

_Node = TypeVar("_Node", bound=ast.AST)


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
        nested = (x for statement in self.statements for x in ast.walk(statement))
        if sum(isinstance(x, ast.stmt) for x in nested) > limits.STATEMENTS:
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


def is_ellipsis(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is Ellipsis


def standing_at(place: ast.AST, new: _Node) -> _Node:
    """A tree that the compiler made, whose faults are shown at `place`."""
    return ast.fix_missing_locations(ast.copy_location(new, place))


def element_node(place: ast.AST, tensor: str, indices: Sequence[str]) -> ast.expr:
    subscripts = [ast.Constant(...) if x == "..." else ast.Name(x) for x in indices]
    name = ast.Name(tensor)
    return standing_at(place, ast.Subscript(name, ast.Tuple([*subscripts])) if indices else name)


def as_assignment(statement: ast.stmt) -> ast.stmt:
    """`a += b` as `a = a + b`."""
    if not isinstance(statement, ast.AugAssign):
        return statement
    value = ast.BinOp(statement.target, statement.op, statement.value)
    return standing_at(statement, ast.Assign([statement.target], value))


def split_target(node: ast.expr) -> tuple[str | None, list[ast.expr]]:
    match node:
        case ast.Name(name):
            return name, []
        case ast.Subscript(ast.Name(name), subscripts):
            return name, items(subscripts)
    return None, []


def assigned_names(statement: ast.stmt) -> list[tuple[str, ast.expr]]:
    """The tensors that it or the statements inside it assign, each with its target."""
    if isinstance(statement, ast.For | ast.If):
        return [x for inner in statement.body + statement.orelse for x in assigned_names(inner)]
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    nodes = [node for target in targets if target for node in items(target)]
    return [(name, node) for node in nodes if (name := split_target(node)[0])]


def names_in(*nodes: ast.AST) -> set[str]:
    return {x.id for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name)}


def bare_names(node: ast.AST, bound: frozenset[str] = frozenset()) -> Iterator[ast.Name]:
    """The names that stand for a number, less those that a generator inside binds."""
    match node:
        case ast.Name() if node.id not in bound:
            yield node
        case ast.Call(ast.Name("len")) | ast.Compare(_, [ast.Is() | ast.IsNot()]):
            pass
        case _:
            if isinstance(node, ast.GeneratorExp):
                bound |= names_in(*(clause.target for clause in node.generators))
            head = node.value if isinstance(node, ast.Subscript) else getattr(node, "func", None)
            for child in ast.iter_child_nodes(node):
                if not (child is head and isinstance(child, ast.Name)):
                    yield from bare_names(child, bound)


def is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def at_every_node(place: ast.AST, tree: _Node) -> _Node:
    """For a tree that was parsed from another text."""
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    return tree
