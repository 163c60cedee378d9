"""Reads the text of a `graph` pattern."""

from __future__ import annotations

import ast
import math
import textwrap
from typing import Any

from npugen.spec.diagnostics import Span, SpecError, error, shown
from npugen.spec.fusion import ANY, Call, Either, Literal, Ref, Step, Term, walk
from npugen.spec.source import Text

# Matching recurses along the pattern.
MOST_NODES = 150
_NAMED_VALUES = {"inf": math.inf, "nan": math.nan, "pi": math.pi, "true": True, "false": False}
_FORM = "a line is `name = Type(operand, ..., keyword=value)`, and `|` gives alternatives"


def parse_pattern(text: Text) -> tuple[Step, ...]:
    try:
        steps = _Parser(text).steps()
        size = sum(isinstance(term, Call) for step in steps for term in walk(step.term))
    except (RecursionError, MemoryError):
        size = MOST_NODES + 1
    if max(size, len(steps) if size <= MOST_NODES else 0) > MOST_NODES:
        message = f"the pattern has more than {MOST_NODES} nodes"
        raise error("limit", message, text.place.key_span, "split it into several fusions")
    return steps


class _Parser:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._source = textwrap.dedent(text.value)
        self._lines = text.value.split("\n")
        first = next((line for line in self._lines if line.strip()), "")
        self._indent = len(first) - len(first.lstrip())

    def steps(self) -> tuple[Step, ...]:
        try:
            statements = ast.parse(self._source).body
        except SyntaxError as fault:
            start = self._offset(fault.lineno or 1, (fault.offset or 1) - 1)
            raise error("syntax", fault.msg, self._text.span(start, start + 1), _FORM) from None
        except ValueError as fault:
            raise error("syntax", str(fault), self._text.place.span, _FORM) from None
        if not statements:
            raise error("bad-pattern", "the pattern is empty", self._text.place.key_span, _FORM)
        return tuple(map(self._step, statements))

    def _offset(self, line: int, column: int) -> int:
        return sum(len(text) + 1 for text in self._lines[: line - 1]) + self._indent + column

    def _span(self, node: ast.expr | ast.stmt | ast.keyword) -> Span | None:
        end = self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return self._text.span(self._offset(node.lineno, node.col_offset), end)

    def _refuse(self, node: ast.expr | ast.stmt | ast.keyword, help: str = _FORM) -> SpecError:
        message = f"a pattern cannot have {shown(ast.unparse(node))} here"
        return error("bad-pattern", message, self._span(node), help)

    def _step(self, statement: ast.stmt) -> Step:
        if not isinstance(statement, ast.Assign) or len(statement.targets) > 1:
            raise self._refuse(statement)
        target = statement.targets[0]
        names = []
        for name in target.elts if isinstance(target, ast.Tuple) else [target]:
            if not isinstance(name, ast.Name):
                raise self._refuse(name)
            names.append(name.id)
        term = self._term(statement.value)
        options = term.options if isinstance(term, Either) else (term,)
        if len(names) > 1 and not all(isinstance(option, Call) for option in options):
            raise self._refuse(statement.value, "several names are the outputs of one node")
        if set(names) <= {ANY}:
            raise self._refuse(target, "give the result a name")
        return Step(tuple(names), term, self._span(target))

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(id=name) if name not in _NAMED_VALUES:
                return Ref(name, self._span(node))
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                sides = (self._term(left), self._term(right))
                groups = (side.options if isinstance(side, Either) else [side] for side in sides)
                return Either(tuple(option for group in groups for option in group))
            case ast.BinOp():
                raise self._refuse(node, "write the node by its type, such as `Add(a, b)`")
            case ast.Call(func=function, args=operands, keywords=given):
                keywords: dict[str, Term] = {}
                for keyword in given:
                    if keyword.arg is None or keyword.arg in keywords:
                        raise self._refuse(keyword, "give each keyword once, by name")
                    keywords[keyword.arg] = self._term(keyword.value)
                return Call(self._type(function), tuple(map(self._term, operands)), keywords)
        return Literal(self._value(node))

    def _type(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._type(node.value)}.{node.attr}"
        if not isinstance(node, ast.Name):
            raise self._refuse(node)
        return node.id

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=None | int() | float() | str() as value):
                return value
            case ast.Name(id=name) if name in _NAMED_VALUES:
                return _NAMED_VALUES[name]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                if isinstance(number := self._value(operand), int | float):
                    return -number
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return tuple(map(self._value, items))
        raise self._refuse(node)
