"""Reads and writes the expressions in directives, which are over sizes, strides and attributes."""

from __future__ import annotations

import ast
from functools import partial, reduce

from npugen.ir.arith.algebra import COMPARISONS, call, is_call_wide
from npugen.ir.expr import Const, Expr, Var, substitute, walk
from npugen.ir.printer import format_expr
from npugen.ir.program import stage_nodes
from npugen.ir.translate import OPERATORS
from npugen.loops.layout import stride
from npugen.loops.names import Names
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType
from npugen.schedule.transformation import Illegal, require

_LOGIC = ("and", "or", "not")
_ARITHMETIC = ("add", "sub", "mul", "neg", "floordiv", "mod", "min", "max", *COMPARISONS)


def _variables(plan: Plan) -> dict[str, Var]:
    program = plan.program
    sizes = [size for tensor in program.tensors.values() for size in tensor.shape]
    used = [*walk(sizes), *(node for stage in program.stages for node in stage_nodes(stage))]
    strides = (stride(x, at) for x in program.arguments for at in range(len(x.stored_axes)))
    used += walk(plan.assumptions)
    found = (*program.symbols, *(x for x in used if isinstance(x, Var)), *strides)
    names = Names()
    return {names(var): var for var in found if is_call_wide(var)}


def format_fixed(plan: Plan, expr: Expr) -> str:
    named = {var: Var(var.dtype, name) for name, var in _variables(plan).items()}
    return format_expr(substitute(expr, named))


def parse_fixed(plan: Plan, text: str) -> Expr:
    variables = _variables(plan)

    def applied(op: str, *operands: ast.expr) -> Expr:
        values, dtype = [*map(read, operands)], DType.BOOL if op in _LOGIC else DType.INT64
        is_typed = op in (*_LOGIC, *_ARITHMETIC) and all(x.dtype is dtype for x in values)
        require(is_typed, f"integer arithmetic, comparisons and logic in place of this `{op}`")
        return reduce(partial(call, op), values) if values[1:] else call(op, *values)

    def read(node: ast.expr) -> Expr:
        match node:
            case ast.Name(name) if name in variables:
                return variables[name]
            case ast.Constant(int(number)) if number < 1 << 63:
                return Const(DType.BOOL if isinstance(number, bool) else DType.INT64, number)
            case ast.Call(ast.Name("min" | "max" as op), [a, b]):
                return applied(op, a, b)
            case ast.UnaryOp(op, a) if type(op) in OPERATORS:
                return applied(OPERATORS[type(op)], a)
            case ast.BoolOp(op, args):
                return applied(OPERATORS[type(op)], *args)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in OPERATORS:
                return applied(OPERATORS[type(op)], a, b)
        raise Illegal(
            f"integers and these in place of `{ast.unparse(node)}`: {', '.join(variables)}"
        )

    return read(ast.parse(text, mode="eval").body)
