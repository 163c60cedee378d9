"""Reads and writes the expressions in directives, which are over sizes, strides and attributes."""

from __future__ import annotations

import ast
from functools import partial, reduce

from npugen.ir.arith.algebra import COMPARISONS, all_of, call, cast, is_call_wide
from npugen.ir.expr import Call, Const, Expr, Var, integer, substitute, walk
from npugen.ir.operations import OPERATIONS
from npugen.ir.printer import format_expr
from npugen.ir.translate import OPERATORS
from npugen.loops.layout import stride
from npugen.loops.names import Names
from npugen.loops.plan import Plan, stage_nodes
from npugen.runtime.dtypes import DType
from npugen.schedule.transformation import Illegal, require

# By the types of their operands.
_OPERATIONS = {
    (DType.BOOL,): ("and", "or", "not", "flag", "select"),
    (DType.INT64, DType.FLOAT64): (
        "add",
        "sub",
        "mul",
        "neg",
        "min",
        "max",
        "select",
        *COMPARISONS,
    ),
    (DType.INT64,): ("floordiv", "mod"),
}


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
        values = [read(operand) for operand in operands]
        dtype, *others = {value.dtype for value in values[op == "select" :]}
        is_known = any(op in ops and dtype in dtypes for dtypes, ops in _OPERATIONS.items())
        require(is_known and not others, f"operands of one type that `{op}` takes in a condition")
        require(op != "select" or values[0].dtype is DType.BOOL, "a condition after `if`")
        if op == "flag":
            return Call(DType.BOOL, op, (all_of(values),))
        return reduce(partial(call, op), values) if OPERATIONS[op].arity == 2 else call(op, *values)

    def read(node: ast.expr) -> Expr:
        match node:
            case ast.Name(name) if name in variables:
                return variables[name]
            case ast.Constant(bool(truth)):
                return Const(DType.BOOL, truth)
            case ast.Constant(int(number)) if number < 1 << 63:
                return integer(number)
            case ast.Constant(float(number)):
                return Const(DType.FLOAT64, number)
            case ast.Call(ast.Name("float64"), [value]):
                return cast(DType.FLOAT64, read(value))
            case ast.Call(ast.Name("min" | "max" | "flag" as op), [_, *_] as args):
                return applied(op, *args)
            case ast.IfExp(test, chosen, other):
                return applied("select", test, chosen, other)
            case ast.UnaryOp(op, a) if type(op) in OPERATORS:
                return applied(OPERATORS[type(op)], a)
            case ast.BoolOp(op, args):
                return applied(OPERATORS[type(op)], *args)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in OPERATORS:
                return applied(OPERATORS[type(op)], a, b)
        raise Illegal(
            f"arithmetic on these in place of `{ast.unparse(node)}`: {', '.join(variables)}"
        )

    return read(ast.parse(text, mode="eval").body)
