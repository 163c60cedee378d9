"""Rewriting casts and operations on bools in the vocabulary of the vector layer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import call, cast, number, select
from npugen.ir.expr import Call, Cast, Expr, Kind
from npugen.ir.memo import memoized
from npugen.loops.blocks import transform
from npugen.loops.nest import Block, Let, Statement, Store, fresh
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType

_ROUNDINGS = {DType.FLOAT16: "round_f16", DType.BFLOAT16: "round_bf16"}


def use_primitives(plan: Plan) -> Plan:
    return replace(plan, body=with_primitives(plan.body))


def with_primitives(block: Block) -> Block:
    def rule(statement: Statement) -> Iterator[Statement]:
        match statement:
            case Store(buffer=buffer, value=Cast(to=to, value=value)) if to is buffer.dtype:
                # A store narrows by itself.
                statement = replace(statement, value=_ready_to_narrow(value, to))
        if isinstance(statement, Store) and statement.far:
            # Each such store branches, which would keep the work of several vectors apart.
            yield Let(
                var := fresh("result", statement.value.dtype, Kind.VALUE), plain(statement.value)
            )
            statement = replace(statement, value=var)
        yield statement.map_exprs(plain)

    return _streams_last(transform(block, rule))


def _streams_last(block: Block) -> Block:
    """On some processors, loads between a turn's streaming stores make it four times as slow."""
    ordered = sorted(block, key=lambda x: isinstance(x, Store) and x.far is not None)
    return tuple(statement.map_blocks(_streams_last) for statement in ordered)


@memoized
def plain(expr: Expr) -> Expr:
    return _primitive(expr.with_operands(tuple(map(plain, expr.operands))))


def _primitive(node: Expr) -> Expr:
    match node:
        case Cast(to=DType.BOOL, value=value):
            return call("ne", value, number(value.dtype, 0))
        case Cast(value=value) if value.dtype is DType.BOOL:
            return select(value, number(node.dtype, 1), number(node.dtype, 0))
        case Cast(to=to, value=value) if to is not to.wide:
            return _narrowed(_ready_to_narrow(value, to), to)
        case Call(op="min" | "max" | "ne" | "eq" as op, args=(a, b)) if a.dtype is DType.BOOL:
            logic = call({"min": "and", "max": "or"}.get(op, "xor"), a, b)
            return call("not", logic) if op == "eq" else logic
    return node


def _ready_to_narrow(value: Expr, to: DType) -> Expr:
    """`value` in the wide type of `to`, such that only rounding or wrapping is left to do."""
    if to is to.wide or value.dtype is DType.BOOL:
        return cast(to.wide, value)
    if to.is_integer and value.dtype is DType.FLOAT32:
        limits = number(value.dtype, to.lowest), number(value.dtype, to.highest)
        if isinstance(value, Call) and value.op == "round":
            return Call(to.wide, "round_within", (*value.args, *limits))
        return Call(to.wide, "truncate_within", (value, *limits))
    if to.is_integer and value.dtype.is_float:
        low, high = number(to.wide, to.lowest), number(to.wide, to.highest)
        return call("min", call("max", cast(to.wide, value), low), high)
    if value.dtype is DType.FLOAT64 or (to is DType.BFLOAT16 and value.dtype.is_integer):
        return Call(DType.FLOAT32, "odd", (cast(DType.FLOAT64, value),))
    return cast(to.wide, value)


def _narrowed(value: Expr, to: DType) -> Expr:
    if to.is_float:
        return call(_ROUNDINGS[to], value)
    if to.is_unsigned:
        return call("bitand", value, number(to.wide, to.highest))
    spare = number(to.wide, 32 - 8 * to.itemsize)
    return call("shr", call("shl", value, spare), spare)
