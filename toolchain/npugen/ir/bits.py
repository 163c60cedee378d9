"""Finds the tensors whose elements a program only copies, and retypes them as plain bits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.expr import Call, Const, Expr, Read
from npugen.ir.program import Program, Role, tensors_in
from npugen.runtime.dtypes import DType


def move_bits(program: Program) -> Program:
    """The same program, with each tensor that is only copied as unsigned integers of its width.

    A value is copied if it goes only through reads, selects and locals, and zeros may join it.
    So NaN payloads survive, and columns that differ only in such dtypes give equal programs.
    """
    bits = _copied_tensors(program)
    if not bits:
        return program

    def retyped(expr: Expr, dtype: DType) -> Expr:
        if isinstance(expr, Call):
            condition, *arms = expr.args
            return Call(dtype, "select", (condition, *(retyped(arm, dtype) for arm in arms)))
        return (
            Read(dtype, expr.tensor, expr.subscripts) if isinstance(expr, Read) else Const(dtype, 0)
        )

    tensors = dict(program.tensors)
    for name, dtype in bits.items():
        local = tensors[name].role is Role.LOCAL
        tensors[name] = replace(tensors[name], dtype=dtype.wide if local else dtype)
    stages = tuple(
        replace(
            stage,
            results=tuple(
                replace(r, value=retyped(r.value, bits[r.tensor].wide)) if r.tensor in bits else r
                for r in stage.results
            ),
        )
        for stage in program.stages
    )
    return replace(program, tensors=tensors, stages=stages)


def _copied_tensors(program: Program) -> dict[str, DType]:
    """Tensors that are copied into each other are retyped together or not at all."""
    groups = {name: {name} for name in program.tensors}
    computed = {tensor.name for tensor in program.with_role(Role.LIST_ATTR)}
    inspected = [requirement.condition for requirement in program.requires]
    inspected += [size for tensor in program.tensors.values() for size in tensor.shape]
    for stage in program.stages:
        inspected += stage.exprs[: -len(stage.results)]
        for result in stage.results:
            for part, is_copied in _parts(result.value):
                if is_copied and isinstance(part, Read):
                    inspected += part.subscripts
                    merged = groups[result.tensor] | groups[part.tensor]
                    groups.update(dict.fromkeys(merged, merged))
                elif not (is_copied and _is_zero(part)):
                    inspected.append(part)
                    computed |= {result.tensor} if is_copied else set()
    computed |= tensors_in(*inspected)
    bits = {}
    for name, group in groups.items():
        dtypes = {tensor.dtype for tensor in program.arguments if tensor.name in group}
        if len(dtypes) == 1 and not group & computed:
            bits[name] = DType(f"uint{8 * dtypes.pop().itemsize}")
    return bits


def _parts(value: Expr) -> Iterator[tuple[Expr, bool]]:
    """The conditions of nested selects, and the values that they choose between."""
    pending = [value]
    while pending:
        expr = pending.pop()
        if isinstance(expr, Call) and expr.op == "select":
            yield expr.args[0], False
            pending += expr.args[1:]
        else:
            yield expr, True


def _is_zero(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.value == 0 and math.copysign(1, expr.value) > 0
