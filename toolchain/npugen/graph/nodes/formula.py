"""Runs a formula of the node tables: assignments, then an expression for the results."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from npugen.graph.nodes.symbolic import Tensor
from npugen.runtime.dtypes import DType

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.USub: "neg",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.BitAnd: "bitand",
    ast.BitOr: "bitor",
    ast.BitXor: "bitxor",
    ast.Invert: "invert",
    ast.LShift: "shl",
    ast.RShift: "shr",
}
CONSTANTS = {"inf": math.inf, "pi": math.pi, **{dtype.value: dtype for dtype in DType}}


def run(formula: ast.Module, values: dict[str, Any], functions: Mapping[str, Any]) -> Any:
    """As in the compute language, functions and values have separate names."""

    def value(node: ast.AST | None) -> Any:
        match node:
            case None:
                return None
            case ast.Name(id=name):
                return values[name] if name in values else CONSTANTS[name]
            case ast.Constant(value=constant):
                return constant
            case ast.Call(func=ast.Name(id=name), args=args):
                return functions[name](*map(value, args))
            case ast.BinOp(left=left, op=op, right=right):
                return functions[OPERATORS[type(op)]](value(left), value(right))
            case ast.UnaryOp(op=op, operand=operand):
                return functions[OPERATORS[type(op)]](value(operand))
            case ast.Compare(left=left, ops=[ast.Is()], comparators=[right]):
                return value(left) is value(right)
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return functions[OPERATORS[type(op)]](value(left), value(right))
            case ast.BoolOp(op=op, values=[left, right]):
                first = value(left)
                if not _is_tensor(first):
                    return first if bool(first) == isinstance(op, ast.Or) else value(right)
                return functions[OPERATORS[type(op)]](first, value(right))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                condition = value(test)
                if _is_tensor(condition):
                    return functions["where"](condition, value(body), value(orelse))
                return value(body if condition else orelse)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [value(item) for item in items]
            case ast.ListComp(elt=item, generators=[ast.comprehension(ast.Name(id=name), over)]):
                return [value(item) for values[name] in value(over)]
            case ast.Subscript(value=whole, slice=ast.Slice(lower=lower, upper=upper)):
                return value(whole)[value(lower) : value(upper)]
            case ast.Subscript(value=whole, slice=position):
                return value(whole)[value(position)]
            case ast.Assign(targets=[ast.Name(id=name)], value=assigned):
                values[name] = value(assigned)
                return None
            case ast.Expr(value=result):
                return value(result)
        raise SyntaxError(f"A node table may not use `{ast.unparse(node)}`")

    return [value(statement) for statement in formula.body][-1]


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray)
