"""A plan as text, at any step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import ZERO, add, number, select
from npugen.ir.expr import TRUE, Axis, Call, Component, Expr, Read, Var, rewriter
from npugen.ir.printer import format_expr
from npugen.ir.program import Program, Role, Stage, written
from npugen.loops.layout import BatchOffset
from npugen.loops.names import Names
from npugen.loops.nest import (
    Allocate,
    Assign,
    Block,
    Check,
    Do,
    Fold,
    If,
    Let,
    Load,
    Loop,
    Mode,
    Multiply,
    Parallel,
    Prefetch,
    Sort,
    Statement,
    Store,
    Transfer,
    While,
)
from npugen.loops.plan import CheckStage, Plan, Tile
from npugen.vectorise.values import Address


def format_plan(plan: Plan) -> str:
    printer = Printer(plan.target.lanes)
    if plan.body:
        return "\n".join(printer.block(plan.body))
    return "\n".join(printer.stage(stage) for stage in plan.program.stages)


def format_signatures(program: Program) -> list[str]:
    """The type and shape of each stage's results."""
    names = dict.fromkeys(name for stage in program.stages for name in written(stage))
    return [
        f"{tensor.name}: {tensor.dtype}[{', '.join(map(format_expr, tensor.shape))}]"
        + (", output" if tensor.role is Role.OUTPUT else "")
        for tensor in (program.tensors[name] for name in names)
    ]


class Printer:
    def __init__(self, width: int) -> None:
        self.width, self.names = width, Names()

    def expr(self, expr: Expr) -> str:
        return format_expr(rewriter(self._readable)(expr))

    def listed(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self.expr, exprs))

    def _readable(self, node: Expr) -> Expr:
        match node:
            case Load(buffer=buffer, subscripts=subscripts, when=when):
                return select(
                    when, Read(node.dtype, buffer.name, subscripts), number(node.dtype, 0)
                )
            case Address(buffer=buffer, offset=offset, shift=shift):
                return Read(node.dtype, f"&{buffer.name}", (add(offset, shift),))
            case BatchOffset(tensor=tensor, index=index):
                return Call(node.dtype, f"{tensor}.batch_offset", (index,))
            case Component(reduction=reduction):
                axes = (Axis(self._renamed(x.var), x.start, x.stop) for x in reduction.axes)
                return replace(node, reduction=replace(reduction, axes=tuple(axes)))
            case Var():
                return self._renamed(node)
        return node

    def _renamed(self, var: Var) -> Var:
        return replace(var, name=self.names(var))

    def stage(self, stage: Stage) -> str:
        axes = (*stage.turns, *stage.axes)
        loops = " ".join(f"for {self.expr(x.var)} in {self._range(x)}" for x in axes)
        loops += self._condition(stage.when)
        if ordered := [x for x in stage.turns if not isinstance(x, Tile)]:
            order = (self.expr(x.var) + " backwards" * x.backwards for x in ordered)
            loops += f"  # in order: {', '.join(order)}"
        values = self.listed(result.value for result in stage.results)
        if isinstance(stage, CheckStage):
            return f"check {self.listed(x for x, _, _ in stage.checks)}  {loops}".rstrip()
        targets = (result.element for result in stage.results)
        return f"{self.listed(targets)} = {values}  {loops}".rstrip()

    def _range(self, axis: Axis, step: int = 1) -> str:
        ends = [axis.stop] if axis.start is ZERO and step == 1 else [axis.start, axis.stop]
        return f"range({self.listed(ends)}{f', {step}' if step != 1 else ''})"

    def block(self, block: Block) -> Iterator[str]:
        for statement in block:
            yield from self._statement(statement)

    def _indented(self, head: str, block: Block) -> Iterator[str]:
        yield head
        yield from (f"    {line}" for line in self.block(block))

    def _condition(self, when: Expr) -> str:
        return "" if when is TRUE else f" if {self.expr(when)}"

    def _statement(self, statement: Statement) -> Iterator[str]:
        match statement:
            case Loop(var=var, step=step, when=when):
                limits = self._range(statement.axis, step)
                limits = f"reversed({limits})" if statement.descending else limits
                with self.names.counter(var) as name:
                    head = (
                        f"for {name} in {limits}{self._condition(when)}:{self._remark(statement)}"
                    )
                    yield from self._indented(head, statement.body)
            case Fold(monoids=monoids, states=states):
                for monoid, state in zip(monoids, states, strict=True):
                    yield f"{self.listed(state)} = {self.listed(monoid.identity)}  # {monoid.name}"
                yield from self.block(statement.body)
            case Let(var=var, value=value):
                yield f"{self.expr(var)} = {self.expr(value)}"
            case Assign(vars=targets, values=values, when=when):
                yield f"{self.listed(targets)} = {self.listed(values)}{self._condition(when)}"
            case Store(buffer=buffer, subscripts=subscripts, value=value):
                yield f"{self.expr(buffer)}[{self.listed(subscripts)}] = {self.expr(value)}"
            case Check(condition=condition):
                yield f"check {self.expr(condition)}"
            case Allocate(buffer=buffer, shape=shape):
                yield f"allocate {self.expr(buffer)}: {buffer.dtype}[{self.listed(shape)}]"
            case Sort(order=order, values=values, count=count, low=low, high=high):
                ranks, reverse = f"[{self.expr(low)}:{self.expr(high)}]", statement.reverse
                call = (
                    f"argsort({self.expr(values)}[:{self.expr(count)}]{', reverse=True' * reverse})"
                )
                yield f"{self.expr(order)}{ranks} = {call}{ranks}"
            case Multiply(a=a, b=b, c=c, counts=counts):
                yield f"{self.expr(c)} = multiply({self.listed((a, b, *counts))})"
            case Transfer(tile=tile, buffer=buffer, offset=offset, step=step, count=count):
                run = f"{self.expr(buffer)}[{self.expr(offset)}, by {self.expr(step)}]"
                ends = [f"{self.expr(tile)}[:{self.expr(count)}]", run]
                yield " = ".join(reversed(ends) if statement.outward else ends)
            case Parallel(begins=begins, ends=ends, extents=extents):
                parts = zip(begins, ends, extents, strict=True)
                boxes = (f"{self.expr(a)}:{self.expr(b)} of {self.expr(n)}" for a, b, n in parts)
                yield from self._indented(f"parallel {', '.join(boxes)}:", statement.body)
            case If(condition=condition, body=body):
                yield from self._indented(f"if {self.expr(condition)}:", body)
            case While(condition=condition, body=body):
                yield from self._indented(f"while {self.expr(condition)}:", body)
            case Prefetch(buffer=buffer, offset=offset):
                yield f"prefetch {self.expr(buffer)}[{self.expr(offset)}]"
            case Do(effect=effect):
                yield self.expr(effect)

    def _remark(self, loop: Loop) -> str:
        words = {
            Mode.VECTOR: [f"vector, {loop.copies} x {self.width} lanes"],
            Mode.JAM: [f"{loop.copies} at a time"],
            Mode.UNROLL: ["unrolled"],
            Mode.TENSOR: ["micro-kernels"],
        }.get(loop.mode, [])
        words += ["parallel"] if loop.parallel else []
        return f"  # {', '.join(words)}" if words else ""
