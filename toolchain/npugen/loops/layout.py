"""From logical subscripts to offsets in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import ONE, ZERO, add, call, constant, mul
from npugen.ir.expr import OUTER_SIZE, Expr, Kind, Var, integer
from npugen.ir.memo import memoized
from npugen.ir.program import Role, Tensor
from npugen.loops.blocks import transform
from npugen.loops.nest import Block, Buffer, Load, Statement, Store
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType

# A last axis up to this long, such as the 4 of a box, is taken for a record's fields.
MOST_FIELDS = 8


class Stride(Var):
    """The stride of a stored axis of the argument `tensor`; the last axis is -1."""

    tensor: str = ""
    axis: int = -1


class Stretch(Stride):
    """0 where the stride is 0, and otherwise 1: what a broadcast input's last stride should be."""


def is_unit(step: Expr | None) -> bool:
    """Whether a vector with this step between its lanes takes a single load."""
    return step is ONE or isinstance(step, Stretch)


class BatchOffset(Expr):
    """Where element `index` of the outer batch axes of `tensor` starts. They end at `axis`."""

    tensor: str
    axis: int
    index: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.index,)

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, index=operands[0])


def stride(tensor: Tensor | Buffer, position: int) -> Stride:
    name, axis = f"{tensor.name}_stride{position}", position - len(tensor.stored_axes)
    return Stride(DType.INT64, name, Kind.ATTR, tensor=tensor.name, axis=axis)


def field_count(buffer: Buffer) -> int | None:
    """The size of its last stored axis, if that is fixed and short."""
    last = buffer.stored_axes[-1]
    size = constant(buffer.shape[last.axis]) if last.part == "whole" else None
    return size if size is not None and size <= MOST_FIELDS else None


def dense_strides(buffers: Iterable[Buffer]) -> dict[Var, Expr]:
    """The strides that are constants, or a `Stretch`, when the arguments are contiguous."""
    return dict(pair for buffer in buffers for pair in _dense_strides(buffer))


def _dense_strides(buffer: Buffer) -> Iterator[tuple[Var, Expr]]:
    step = 1
    for position, stored in reversed(list(enumerate(buffer.stored_axes))):
        size = buffer.shape[stored.axis]
        if buffer.role not in (Role.INPUT, Role.OUTPUT) or size is OUTER_SIZE:
            return
        var = stride(buffer, position)
        if buffer.stretches:
            yield var, Stretch(var.dtype, f"{buffer.name}_step", var.kind, tensor=buffer.name)
            return
        yield var, integer(step)
        if stored.part == "inner":
            step *= stored.block
        elif stored.part == "whole" and 0 < step * (constant(size) or 0) <= MOST_FIELDS:
            step *= constant(size) or 0
        elif size is not ONE:
            return


def flatten(plan: Plan) -> Plan:
    return replace(plan, body=flattened(plan.body))


def flattened(block: Block) -> Block:
    def rule(statement: Statement) -> Iterator[Statement]:
        statement = statement.map_exprs(_flat)
        if isinstance(statement, Store):
            offset = offset_of(statement.buffer, statement.subscripts)
            statement = replace(statement, subscripts=(offset,))
        yield statement

    return transform(block, rule)


@memoized
def _flat(node: Expr) -> Expr:
    node = node.with_operands(tuple(map(_flat, node.operands)))
    if isinstance(node, Load):
        return replace(node, subscripts=(offset_of(node.buffer, node.subscripts),))
    return node


def offset_of(buffer: Buffer, subscripts: tuple[Expr, ...]) -> Expr:
    offset: Expr = ZERO
    if buffer.role in (Role.LOCAL, Role.LIST_ATTR):
        for subscript, size in zip(subscripts, buffer.shape, strict=True):
            offset = add(mul(offset, _flat(size)), subscript)
        return offset
    axes = buffer.stored_axes
    for position, stored in enumerate(axes):
        index = subscripts[stored.axis]
        if buffer.shape[stored.axis] is OUTER_SIZE:
            offset = BatchOffset(DType.INT64, buffer.name, 1 - len(axes), index)
            continue
        if stored.part != "whole":
            index = call("floordiv" if stored.part == "outer" else "mod", index, stored.block)
        offset = add(offset, mul(index, stride(buffer, position)))
    return offset
