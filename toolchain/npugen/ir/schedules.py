"""Reads the text of a schedule."""

from __future__ import annotations

import ast

from npugen.ir.program import Directive, Schedule
from npugen.ir.syntax import Formula, integer_literal, is_ellipsis
from npugen.runtime.targets import TARGETS
from npugen.spec.diagnostics import Report
from npugen.spec.source import Text

_DIRECTIVE_FORM = "write it as in `t.compute_at(y, i)`, or start a block with `with variant(main):`"


def read_schedule(text: Text, report: Report) -> tuple[tuple[Directive, ...], tuple[Schedule, ...]]:
    """The directives for every variant, and the blocks that each describe one."""
    directives: list[Directive] = []
    variants: list[Schedule] = []
    with report.catching():
        formula = Formula(text)
        for statement in formula.statements:
            with report.catching():
                if isinstance(statement, ast.With):
                    variants.append(_variant(formula, statement, variants))
                else:
                    directives += _chain(formula, statement)
    return tuple(directives), tuple(variants)


def _variant(formula: Formula, block: ast.With, earlier: list[Schedule]) -> Schedule:
    head = block.items[0].context_expr
    match block.items:
        case [ast.withitem(ast.Call(ast.Name("variant"), [ast.Name(name)], keywords), None)]:
            where = {x.arg: getattr(x.value, "value", None) for x in keywords}
        case _:
            where = {"": None}
    target, column = where.pop("target", ""), where.pop("column", 0)
    digest = where.pop("formula", "")
    if where or target not in ("", *TARGETS) or (type(column), type(digest)) != (int, str):
        example = f'variant(main, target="{max(TARGETS)}", column=1)'
        help = f"write `with {example}:`, where the target and the column are optional"
        raise formula.error("bad-statement", "this does not name a variant", head, help)
    place = name, target or None, column or None, digest or None
    if place in [(x.variant, x.target, x.column, x.formula) for x in earlier]:
        raise formula.error("bad-statement", f"`{name}` is written twice", head, "keep one block")
    lines = (x for x in block.body if not isinstance(x, ast.Pass))
    directives = tuple(x for line in lines for x in _line(formula, line))
    return Schedule(name, directives, *place[1:], formula.span(head))


def _line(formula: Formula, statement: ast.stmt) -> list[Directive]:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name), args, keywords) as call):
            options = tuple((x.arg or "", _value(x.value)) for x in keywords)
            return [Directive("", name, tuple(map(_value, args)), formula.span(call), options)]
    return _chain(formula, statement)


def _value(node: ast.expr) -> str | int:
    if isinstance(node, ast.Constant) and isinstance(node.value, bool):
        return node.value
    return ast.unparse(node) if (number := integer_literal(node)) is None else number


def _chain(formula: Formula, statement: ast.stmt) -> list[Directive]:
    """The directives of one line. `y.split(...).vectorize(...)` is two."""
    calls = []
    node = statement.value if isinstance(statement, ast.Expr) else None
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and not node.keywords:
        calls.append((node.func.attr, node))
        node = node.func.value
    if not calls or not isinstance(node, ast.Name):
        message = "each line of a schedule calls a directive, with positional arguments"
        raise formula.error("bad-statement", message, statement, _DIRECTIVE_FORM)
    return [
        Directive(
            node.id, name, tuple(_argument(formula, a) for a in call.args), formula.span(call)
        )
        for name, call in reversed(calls)
    ]


def _argument(formula: Formula, node: ast.expr) -> str | int:
    if isinstance(node, ast.Name):
        return node.id
    if is_ellipsis(node):
        return "..."
    if (number := integer_literal(node)) is not None and abs(number) < 2**63:
        return number
    message = "a directive takes names and integers"
    raise formula.error("arguments", message, node, "write the name bare, as in `y.vectorize(j)`")
