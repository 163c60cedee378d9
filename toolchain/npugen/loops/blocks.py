"""Looking into blocks of the loop IR, and rewriting them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from npugen.ir.arith.algebra import add, call, replace_in
from npugen.ir.expr import TRUE, Expr, Kind, Var, rewriter, walk
from npugen.ir.program import Role
from npugen.loops.nest import (
    Allocate,
    Assign,
    Block,
    Buffer,
    Fold,
    If,
    Let,
    Load,
    Loop,
    Mode,
    Order,
    Statement,
    Store,
    fresh,
    twin,
)
from npugen.runtime.dtypes import DType

_AnyVar = TypeVar("_AnyVar", bound=Var)


def statements(block: Iterable[Statement]) -> Iterator[Statement]:
    return chain.from_iterable((statement, *statement.descendants) for statement in block)


def declared(block: Block) -> list[Var]:
    """The variables and buffers that come into being in `block`, but for its counters."""
    found = (x.targets for x in statements(block) if isinstance(x, Let | Fold | Allocate))
    return list(dict.fromkeys(var for targets in found for var in targets))


def changed_in(block: Block) -> frozenset[Var]:
    return frozenset().union(*(statement.changes for statement in block))


def outer_states(block: Block) -> set[Var]:
    """The variables that `block` updates, and that come from outside it."""
    updated = {var for x in statements(block) if isinstance(x, Assign) for var in x.vars}
    return updated.difference(declared(block))


def loops(block: Iterable[Statement]) -> Iterator[Loop]:
    return (statement for statement in statements(block) if isinstance(statement, Loop))


def nodes(block: Iterable[Statement]) -> Iterator[Expr]:
    return walk(expr for statement in statements(block) for expr in statement.exprs)


def accesses(block: Block) -> list[Load | Store]:
    """The stores, and then each distinct load."""
    found = [access for statement in block for access in statement.accesses]
    loads = dict.fromkeys(access for access in found if isinstance(access, Load))
    return [*(access for access in found if isinstance(access, Store)), *loads]


def buffers_in(block: Iterable[Statement]) -> set[Buffer]:
    return {var for statement in block for var in statement.mentions if isinstance(var, Buffer)}


def is_output_store(access: Load | Store) -> bool:
    return isinstance(access, Store) and access.buffer.role is Role.OUTPUT


def widest_output(block: Block) -> int | None:
    """The most bytes in an element of the outputs that it stores."""
    sizes = (x.buffer.dtype.itemsize for x in accesses(block) if is_output_store(x))
    return max(sizes, default=None)


def transform(block: Block, rule: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replaces each statement by what `rule` makes of it, inner statements first."""
    inner = (statement.map_blocks(lambda body: transform(body, rule)) for statement in block)
    return tuple(result for statement in inner for result in rule(statement))


def path_to(block: Block, wanted: Statement) -> Block:
    """The statements around `wanted`, outermost first, and then itself. Empty if it is absent."""
    for statement in block:
        if statement is wanted:
            return (statement,)
        if statement.changes >= wanted.changes and (rest := path_to(statement.children, wanted)):
            return (statement, *rest)
    return ()


def loops_around(block: Block, wanted: Statement) -> list[Loop]:
    return [x for x in path_to(block, wanted)[:-1] if isinstance(x, Loop)]


def replaced(block: Block, old: Statement, new: Block) -> Block:
    *around, _ = path_to(block, old)
    for parent in reversed(around):
        old, new = parent, (replace(parent, body=_spliced(parent.children, old, new)),)  # type: ignore[call-arg]
    return _spliced(block, old, new)


def _spliced(block: Block, old: Statement, new: Block) -> Block:
    at = position(block, old)
    return (*block[:at], *new, *block[at + 1 :])


def position(block: Block, wanted: Statement) -> int:
    return next(at for at, statement in enumerate(block) if statement is wanted)


def strip_mined(loop: Loop, length: int, suffix: str) -> tuple[Loop, Loop]:
    """A loop over strips of `length`, with no body yet, and `loop` within one strip."""
    first = fresh(f"{loop.var.name}_{suffix}")
    part = replace(loop, start=first, stop=call("min", add(first, length), loop.stop))
    return Loop(first, loop.start, loop.stop, (), loop.order, step=length), part


def map_exprs(block: Block, rewrite: Callable[[Expr], Expr]) -> Block:
    return transform(block, lambda statement: (statement.map_exprs(rewrite),))


def rename(block: Block, values: Mapping[_AnyVar, Expr]) -> Block:
    def rewrite(expr: Expr) -> Expr:
        return expr if expr.free.isdisjoint(values) else replace_in(expr, values)

    def visit(statement: Statement) -> Statement:
        if statement.mentions.isdisjoint(values):
            return statement
        return statement.map_blocks(lambda body: tuple(map(visit, body))).map_exprs(rewrite)

    return tuple(map(visit, block))


def copy_of(body: Block, values: dict[Var, Expr]) -> Block:
    """`body` with `values` put in, and with its own variables apart from those of other copies."""
    declarations = (x for x in statements(body) if isinstance(x, Loop | Fold | Let | Allocate))
    own = [v for x in declarations for v in x.targets if v.kind is not Kind.POINTER]
    return rename(body, values | {v: twin(v) for v in dict.fromkeys(own)})


def perfect_nest(loop: Loop) -> list[Loop]:
    """`loop` and those directly inside it, as far as they could run in any order."""
    nest = [loop]
    while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], Loop):
        if {loop.order, inner.order} != {Order.FREE} or nest[-1].when is not TRUE:
            break
        if any(outer.var in inner.control for outer in nest):
            break
        nest.append(inner)
    return nest


def is_register_tile(loop: Loop) -> bool:
    """Whether it is the rows of a tile whose columns are a vector loop further out."""
    return loop.mode is Mode.JAM and all(x.mode is not Mode.VECTOR for x in loops(loop.body))


def nested(nest: Iterable[Loop], body: Block) -> Block:
    for loop in reversed(list(nest)):
        body = (replace(loop, body=body),)
    return body


def work_of(loop: Loop) -> Iterator[Expr]:
    """The values that each turn computes anew, less its indexing."""
    return (x for x in nodes(loop.body) if loop.var in x.free and x.dtype is not DType.INT64)


def side_by_side(
    block: Block,
    differing: frozenset[Var],
    write: Callable[[Statement], Sequence[Statement]],
    special: Callable[[Statement], Sequence[Statement] | None] = lambda statement: None,
) -> Block:
    """`write` gives all the copies of a statement that mentions something in `differing`."""

    def visit(statement: Statement) -> Sequence[Statement]:
        if (result := special(statement)) is not None:
            return result
        if statement.mentions.isdisjoint(differing):
            return [statement]
        if isinstance(statement, Loop | If) and all(
            x.free.isdisjoint(differing) for x in statement.exprs
        ):
            return [
                statement.map_blocks(lambda body: side_by_side(body, differing, write, special))
            ]
        return write(statement)

    return tuple(result for statement in block for result in visit(statement))


def redirected(block: Block, place: Callable[[Load | Store], Expr | None]) -> Block:
    """`place` gives the element or the variable that stands for an access, if it is to move."""

    def writes(statement: Statement) -> Iterator[Statement]:
        if isinstance(statement, Store) and (new := place(statement)):
            if isinstance(new, Var):
                statement = Let(new, statement.value)
            elif isinstance(new, Load):
                statement = Store(new.buffer, new.subscripts, statement.value)
        yield statement

    reads = rewriter(lambda node: (isinstance(node, Load) and place(node)) or node)
    return transform(map_exprs(block, reads), writes)
