"""Python expressions as typed values: the part of the language that needs no tensors."""

from __future__ import annotations

import ast
import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from npugen.ir import numbers
from npugen.ir.expr import Call, Const, Expr, walk
from npugen.ir.functions import FUNCTIONS, help_for
from npugen.ir.numbers import Value
from npugen.ir.operations import OPERATIONS
from npugen.ir.rules import Rules
from npugen.ir.syntax import Formula, as_assignment, integer_literal, items, too_deep
from npugen.runtime.dtypes import DType
from npugen.spec import limits
from npugen.spec.diagnostics import Span, SpecError, error, suggest

CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.USub: "neg",
    ast.BitAnd: "bitand",
    ast.BitOr: "bitor",
    ast.BitXor: "bitxor",
    ast.LShift: "shl",
    ast.RShift: "shr",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
}
_HELP_BY_SYNTAX = {
    ast.Slice: "name each element with an index, as in `x[i + 1]`",
    ast.Attribute: "call functions by their bare names, as in `exp(x)`; shapes name the sizes",
    ast.GeneratorExp: "pass the generator to a reducer, as in `sum(x[k] for k in N)`",
    ast.ListComp: "drop the square brackets, as in `sum(x[k] for k in N)`",
    ast.List: "give a list as an attribute of type `list_int` or `list_float`",
    ast.BinOp: "write a matrix product as `sum(a[i, k] * b[k, j] for k in K)`",
    ast.Compare: "compare with `==`, `!=`, `<`, `<=`, `>` or `>=`",
}


class Translator:
    """Subclasses say what names, subscripts and reductions mean.

    `guards` holds the conditions under which the node being translated is evaluated.
    """

    def __init__(self, formula: Formula, rules: Rules) -> None:
        self.formula = formula
        self.rules = rules
        self.guards: list[Expr] = []

    def value(self, node: ast.expr) -> Value:
        found = self.values(node)
        if len(found) != 1:
            message = f"this gives {len(found)} values where one is needed"
            help = "assign them together, as in `a[i], b[i] = ...`; `_` discards one"
            raise self.formula.error("value-count", message, node, help)
        return found[0]

    def values(self, node: ast.expr) -> tuple[Value, ...]:
        with self.formula.pointing_at(node):
            match node:
                case ast.Tuple(members):
                    return tuple(self.value(member) for member in members)
                case ast.IfExp():
                    return self._conditional(node)
                case ast.Call(ast.Name(name), [ast.GeneratorExp() as generator]):
                    return self.reduction(node, name, generator)
                case ast.Call(ast.Name(name)):
                    return self.function(node, name)
                case ast.Subscript(ast.Call() | ast.Subscript(ast.Call())):
                    return self.member(node)
            return (self._single(node),)

    def name(self, node: ast.Name) -> Value:
        raise NotImplementedError

    def element(self, node: ast.Subscript | ast.Attribute) -> Value:
        raise self.unsupported(node)

    def reduction(self, node: ast.Call, name: str, over: ast.GeneratorExp) -> tuple[Value, ...]:
        raise NotImplementedError

    def constant(self, node: ast.Name, known: Iterable[str], otherwise: str) -> Value:
        """The meaning of a name that the spec does not define."""
        if node.id in CONSTANTS:
            return numbers.literal(CONSTANTS[node.id])
        spellings = {x.lower(): x for x in (*CONSTANTS, "True", "False")} | {"infinity": "inf"}
        same = spellings.get(node.id.lower())
        help = f"did you mean `{same}`?" if same else suggest(node.id, known, otherwise)
        raise self.formula.error("unknown-name", f"unknown name `{node.id}`", node, help)

    def function(self, node: ast.Call, name: str, own: Collection[str] = ()) -> tuple[Value, ...]:
        """`own` has the names of the spec's own functions, for the help."""
        if name not in FUNCTIONS:
            help = help_for(name, FUNCTIONS, own)
            message = f"unknown function `{name}`"
            raise self.formula.error("unknown-function", message, node.func, help)
        count, build = FUNCTIONS[name]
        if node.keywords or (len(node.args) != count if count else len(node.args) < 2):
            message = f"`{name}` takes {count or 'a generator, or 2 or more'} positional argument"
            help = "pass just those" if count else f"reduce with `{name}(x[k] for k in N)`"
            raise self.formula.error("arguments", message + "s" * (count != 1), node, help)
        operands = [self.value(argument) for argument in node.args]
        value = build(self.rules, *operands)
        is_spelled_out = name not in (*OPERATIONS, *DType) and not isinstance(value.expr, Const)
        if self.rules.keeps_functions and is_spelled_out and value.dtype.is_float:
            whole = Call(value.expr.dtype, name, tuple(x.expr for x in operands))
            return (Value(whole, value.type),)
        return (value,)

    def unsupported(self, node: ast.expr) -> SpecError:
        help = _HELP_BY_SYNTAX.get(type(node), "use numbers, names, operators and functions")
        message = f"{self.formula.quote(node)} is not part of the formula language"
        return self.formula.error("unsupported-syntax", message, node, help)

    @contextmanager
    def guarded_by(self, *conditions: Value) -> Iterator[None]:
        outer = self.guards
        self.guards = outer + [numbers.truth(condition) for condition in conditions]
        try:
            yield
        finally:
            self.guards = outer

    def _single(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(int(number) | float(number)):
                return numbers.literal(number)
            case ast.Name():
                return self.name(node)
            case ast.Subscript() | ast.Attribute():
                return self.element(node)
            case ast.Call(ast.Attribute() as method):
                raise self.unsupported(method)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand)
            case ast.UnaryOp(op, operand):
                return self.rules.apply(OPERATORS[type(op)], self.value(operand))
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return self.rules.apply(OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.BoolOp(op, operands):
                return self._short_circuit(OPERATORS[type(op)], operands)
            case ast.Compare():
                return self.comparison(node)
        raise self.unsupported(node)

    def _short_circuit(self, op: str, operands: list[ast.expr]) -> Value:
        result = self.value(operands[0])
        for operand in operands[1:]:
            with self.guarded_by(result if op == "and" else numbers.logical("not", result)):
                result = numbers.logical(op, result, self.value(operand))
        return result

    def comparison(self, node: ast.Compare) -> Value:
        if not all(type(op) in OPERATORS for op in node.ops):
            raise self.unsupported(node)
        left, result = self.value(node.left), numbers.literal(True)
        for position, (op, operand) in enumerate(zip(node.ops, node.comparators, strict=True)):
            with self.guarded_by(*[result] * bool(position)):
                right = self.value(operand)
            link = self.rules.apply(OPERATORS[type(op)], left, right)
            left, result = right, numbers.logical("and", result, link)
        return result

    def _conditional(self, node: ast.IfExp) -> tuple[Value, ...]:
        condition = self.value(node.test)
        with self.guarded_by(condition):
            chosen = self.values(node.body)
        with self.guarded_by(numbers.logical("not", condition)):
            other = self.values(node.orelse)
        if len(chosen) != len(other):
            message = f"one branch gives {len(chosen)} values and the other {len(other)}"
            raise self.formula.error("value-count", message, node, "make them as many")
        pairs = zip(chosen, other, strict=True)
        return tuple(self.rules.apply("select", condition, a, b) for a, b in pairs)

    def member(self, node: ast.Subscript) -> tuple[Value, ...]:
        members, position = self.values(node.value), integer_literal(node.slice)
        if position is None or len(members) == 1 or not 0 <= position < len(members):
            message = "only a reduction's tuple can be subscripted, with a position inside it"
            help = "subscript the tensor itself, as in `exp(x[i])`"
            raise self.formula.error("unsupported-syntax", message, node, help)
        return (members[position],)

    def assign_names(self, statement: ast.stmt, names: dict[str, Value], example: str) -> None:
        """One line of a `def` or of a reducer."""
        statement = as_assignment(statement)
        targets = items(statement.targets[0]) if isinstance(statement, ast.Assign) else []
        plain = [target.id for target in targets if isinstance(target, ast.Name)]
        if not isinstance(statement, ast.Assign) or len(plain) != len(targets):
            message = "each line here assigns to plain names"
            help = f"write `{example} = ...`, and choose with `a if condition else b`"
            raise self.formula.error("bad-statement", message, statement, help)
        values = self.values(statement.value)
        if len(values) != len(plain) or len(statement.targets) > 1:
            message = f"{len(values)} values cannot be assigned to these names"
            raise self.formula.error("value-count", message, statement, "give one value a name")
        names.update(zip(plain, values, strict=True))


def is_too_deep(roots: Iterable[Expr]) -> bool:
    """Later passes recurse, and casts, chains and temporaries nest deeper than their syntax."""
    # Operands come first, so their depths are cached and this does not recurse.
    return any(node.depth > 2 * limits.EXPRESSION_DEPTH for node in walk(roots))


def check_size(roots: Iterable[Expr], span: Span | None, operations: float = math.inf) -> None:
    if is_too_deep(roots := list(roots)):
        raise too_deep(span)
    if any(written_size(root) > operations for root in roots):
        message = f"written out, the expression has more than {operations} operations"
        raise error("limit", message, span, "make it smaller, or split it into stages")


def written_size(expr: Expr) -> int:
    """The number of nodes, with a shared one counted each time that it is used."""
    sizes: dict[Expr, int] = {}
    for node in walk([expr]):
        sizes[node] = 1 + sum(sizes[operand] for operand in node.operands)
    return sizes[expr]
