"""Sizes, conditions and statements as a person would type them."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Sequence
from itertools import chain

from npugen.graph.nodes import sizes
from npugen.graph.nodes.sizes import Condition, Size

_WIDTH = 96


def shape_texts(shape: Sequence[Size]) -> list[str | int]:
    return [size if isinstance(size, int) else _tidy(str(size)) for size in shape]


def condition_text(condition: Condition) -> str:
    return _tidy(" or ".join(_equality_text(a, b) for a, b in condition))


def _equality_text(a: Size, b: Size) -> str:
    call = sizes.lone_term(a)
    if isinstance(call, sizes.Call) and call.function is sizes.minimum and call.operands[1] == b:
        return f"{call.operands[0]} >= {b}"
    return f"{a} == {b}"


def _tidy(text: str) -> str:
    return ast.unparse(_Flattener().visit(ast.parse(text)))


class _Flattener(ast.NodeTransformer):
    """Writes `(a and b) and c` with no brackets, and `i >= 0 and i < N` as `0 <= i < N`."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        nested = (
            x.values if isinstance(x, ast.BoolOp) and type(x.op) is type(node.op) else [x]
            for x in node.values
        )
        terms: list[ast.expr] = []
        for term in chain.from_iterable(nested):
            match node.op, terms[-1:], term:
                case ast.And(), [ast.Compare(at, [ast.GtE()], [low])], ast.Compare(
                    same, [ast.Lt()], [high]
                ) if ast.dump(at) == ast.dump(same):
                    terms[-1] = ast.Compare(low, [ast.LtE(), ast.Lt()], [at, high])
                case _:
                    terms.append(term)
        return ast.BoolOp(node.op, terms) if len(terms) > 1 else terms[0]


def statement(target: str, sign: str, value: str) -> str:
    target, value = _tidy(target).strip("()"), _without_double_brackets(_tidy(value))
    line = f"{target} {sign} {value}"
    if len(line) <= _WIDTH:
        return line
    # A long reduction gets a line for its term, one for its axes and one for its filter.
    clauses = r" (for .*?)(?: (if .*))?$"
    text = re.sub(clauses, r"\n\1\n\2", value, count=1) if len(value) > _WIDTH else value
    lines = (
        line
        for part in text.splitlines()
        for line in textwrap.wrap(part, _WIDTH, break_long_words=False, break_on_hyphens=False)
    )
    return f"{target} {sign} (\n{textwrap.indent(chr(10).join(lines), '    ')})"


def _without_double_brackets(text: str) -> str:
    """Python prints `sum((x for k in N))`."""
    tree = ast.parse(text, mode="eval")
    doubled = [
        offset
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and not node.keywords
        if isinstance(inner := node.args[0], ast.GeneratorExp)
        for offset in (inner.col_offset, (inner.end_col_offset or 0) - 1)
    ]
    return "".join(character for offset, character in enumerate(text) if offset not in doubled)
