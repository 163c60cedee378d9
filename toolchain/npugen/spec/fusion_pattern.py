"""Reads the text of a `graph` pattern."""

from __future__ import annotations

import ast
import math
from contextlib import suppress
from typing import Any

from npugen.spec.code import Code, Located
from npugen.spec.diagnostics import SpecError, error
from npugen.spec.fusion import ANY, Call, Either, Literal, Ref, Step, Term, walk
from npugen.spec.source import Text

# Matching recurses along the pattern.
_MOST_NODES = 150
_NAMED_VALUES = {"inf": math.inf, "nan": math.nan, "pi": math.pi, "true": True, "false": False}
_FORM = "a line is `name = Type(operand, ..., keyword=value)`, and `|` gives alternatives"


def parse_pattern(text: Text) -> tuple[Step, ...]:
    with suppress(RecursionError, MemoryError):
        steps = _Parser(text, _FORM).steps()
        calls = sum(isinstance(term, Call) for step in steps for term in walk(step.term))
        if max(calls, len(steps)) <= _MOST_NODES:
            return steps
    message = f"the pattern has more than {_MOST_NODES} nodes"
    raise error("limit", message, text.place.key_span, "split it into several fusions")


class _Parser(Code):
    def steps(self) -> tuple[Step, ...]:
        if not self.statements:
            raise error("bad-pattern", "the pattern is empty", self.text.place.key_span, _FORM)
        return tuple(map(self._step, self.statements))

    def _refuse(self, node: Located, help: str = _FORM) -> SpecError:
        message = f"a pattern cannot have {self.quote(node)} here"
        return self.error("bad-pattern", message, node, help)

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
        return Step(tuple(names), term, self.span(target))

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(id=name) if name not in _NAMED_VALUES:
                return Ref(name, self.span(node))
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
            case ast.Constant(value=int() as value) if value.bit_length() > 256:
                raise self._refuse(node, "no dtype holds this integer; write it as a float")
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
