"""The rules that a scalar loop nest obeys between any two transformations."""

from __future__ import annotations

from collections.abc import Iterator

from npugen.ir.arith.algebra import is_call_wide
from npugen.ir.expr import Component, Expr, Read, Var, free_in
from npugen.ir.memo import memoized
from npugen.ir.program import Role
from npugen.loops.blocks import declared, outer_states, statements
from npugen.loops.nest import (
    Allocate,
    Assign,
    Block,
    Buffer,
    Check,
    Fold,
    If,
    Let,
    Load,
    Loop,
    Mode,
    Order,
    Parallel,
    Statement,
    Store,
)
from npugen.runtime.dtypes import DType


class InvalidNest(AssertionError):
    """A fault of the compiler, never of a spec."""


def verify(block: Block) -> None:
    """Raises `InvalidNest` for the first rule that `block` breaks."""
    allocated = {x.buffer for x in statements(block) if isinstance(x, Allocate)}
    _Verifier(allocated).block(block, set(), None)


class _Verifier:
    def __init__(self, allocated: set[Buffer]) -> None:
        self.allocated = allocated
        # What a branch defines may be used on a later turn. The interpreter checks that it was.
        self.lazy: set[Var] = set()

    def block(self, block: Block, scope: set[Var], vector: Loop | None) -> None:
        """Adds to `scope` what the block defines. Only a loop or a task has a scope of its own."""
        for statement in block:
            bound = _bound_by(statement)
            faults = (
                *self._undefined(statement, scope | bound),
                *(
                    f"`{x.name}` is bound twice"
                    for x in bound & scope
                    if isinstance(statement, Loop)
                ),
                *_mistyped(statement),
                *_misplaced(statement, vector),
            )
            if faults:
                raise InvalidNest(f"{type(statement).__name__}: {faults[0]}")
            if isinstance(statement, Loop | Parallel):
                is_vector = isinstance(statement, Loop) and statement.mode is Mode.VECTOR
                self.block(statement.body, scope | bound, statement if is_vector else vector)  # type: ignore[arg-type]
            else:
                scope |= bound
                self.lazy.update(declared(statement.body) if isinstance(statement, If) else ())
                self.block(statement.children, scope, vector)

    def _undefined(self, statement: Statement, scope: set[Var]) -> Iterator[str]:
        for var in free_in(statement.exprs) - scope - self.lazy:
            # Until storage is planned, no local has an `Allocate`.
            is_given = isinstance(var, Buffer) and var not in self.allocated
            if not (is_given or is_call_wide(var)):
                yield f"`{var.name}` is not defined here"


def _bound_by(statement: Statement) -> set[Var]:
    if isinstance(statement, Parallel):
        return {*statement.begins, *statement.ends}
    return set(statement.targets) if isinstance(statement, Loop | Fold | Let | Allocate) else set()


def _mistyped(statement: Statement) -> Iterator[str]:
    expected: list[tuple[Expr, DType]] = []
    match statement:
        case Loop(start=start, stop=stop, when=when):
            expected = [(start, DType.INT64), (stop, DType.INT64), (when, DType.BOOL)]
        case Let(var=var, value=value):
            expected = [(value, var.dtype)]
        case Assign(vars=targets, values=values, when=when):
            pairs = zip(values, targets, strict=True)
            expected = [(when, DType.BOOL), *((value, var.dtype) for value, var in pairs)]
        case Store(buffer=buffer, value=value, subscripts=subscripts):
            expected = [(value, buffer.dtype.wide), *((x, DType.INT64) for x in subscripts)]
        case Check(condition=condition) | If(condition=condition):
            expected = [(condition, DType.BOOL)]
    yield from (f"{x.dtype} stands for {dtype}" for x, dtype in expected if x.dtype is not dtype)
    yield from filter(None, map(_fault_in, statement.exprs))


@memoized
def _fault_in(node: Expr) -> str | None:
    if isinstance(node, Read | Component):
        return f"a {type(node).__name__} is left over from the stages"
    if isinstance(node, Load):
        expected = [(node.when, DType.BOOL), *((x, DType.INT64) for x in node.subscripts)]
        for value, dtype in (pair for pair in expected if pair[0].dtype is not pair[1]):
            return f"{value.dtype} stands for {dtype}"
    return next(filter(None, map(_fault_in, node.operands)), None)


def _misplaced(statement: Statement, vector: Loop | None) -> Iterator[str]:
    if isinstance(statement, Store) and statement.buffer.role in (Role.INPUT, Role.LIST_ATTR):
        yield f"`{statement.buffer.name}` is read-only"
    is_vector = isinstance(statement, Loop) and statement.mode is Mode.VECTOR
    if vector is not None and (is_vector or isinstance(statement, Parallel)):
        yield f"it is inside the vector loop `{vector.var.name}`"
    if isinstance(statement, Loop):
        if min(statement.step, statement.copies) < 1:
            yield f"`{statement.var.name}` does not advance"
        if is_vector and statement.order is Order.KEPT:
            yield f"`{statement.var.name}` is a vector loop, but must keep its order"
    is_free = isinstance(statement, Loop) and statement.order is Order.FREE
    if is_free or isinstance(statement, Parallel):
        for var in outer_states(statement.children):
            yield f"its iterations are independent, but they all update `{var.name}`"
