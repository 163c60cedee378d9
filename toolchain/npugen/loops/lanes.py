"""What differs from lane to lane in a vector loop, and by how much."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from npugen.ir.arith.algebra import ZERO, add, call, is_tame, replace_in, simplify, sub
from npugen.ir.arith.polynomial import polynomial, slope
from npugen.ir.expr import Call, Const, Expr, Kind, Var, rewriter
from npugen.ir.memo import memoized
from npugen.loops.blocks import declared, loops, rename, replaced, statements, transform
from npugen.loops.nest import (
    Allocate,
    Assign,
    Block,
    Boundary,
    Fold,
    Let,
    Loop,
    Mode,
    Parallel,
    Statement,
    Store,
    Transfer,
    fresh,
)
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType
from npugen.runtime.targets import Target

LANE = Var(DType.INT64, "lane", Kind.INDEX, serial=1 << 62)


def dependents(block: Block, seeds: Iterable[Var], *, of_lanes: bool = True) -> frozenset[Var]:
    """`seeds`, with the variables and own buffers of `block` that depend on them.

    Lanes hold a state whole. Iterations side by side may share a part of one, such as a count.
    """
    found = set(seeds := tuple(seeds))
    inside = tuple(x for loop in loops(block) if loop.var in found for x in loop.body) or block
    own = {x.buffer for x in statements(inside) if isinstance(x, Allocate)}

    def visit(statement: Statement, controlled: bool) -> None:
        if not controlled and found.isdisjoint(statement.mentions):
            return
        uses = any(not found.isdisjoint(expr.free) for expr in statement.exprs)
        match statement:
            case Loop():
                controlled |= not found.isdisjoint(statement.control)
                if not found.isdisjoint(statement.start.free):
                    found.add(statement.var)
                if statement.var in seeds:
                    # Each lane folds its own iterations, even if all have the same term.
                    updates = (x for x in statements(statement.body) if _is_update(x))
                    updated = {var for update in updates for var in update.targets}
                    found.update(updated.difference(declared(statement.body)))
            case Let(value=Call(op="widest")) if of_lanes:
                pass
            case Let() if uses:
                found.add(statement.var)
            case Fold(monoids=monoids, states=states) if not of_lanes:
                for monoid, state in (
                    (m, x) for m, x in zip(monoids, states, strict=True) if m.combine
                ):
                    found.update(_reached(state, monoid.merged(state, state), found))
            case Assign(when=when) if not (of_lanes or controlled or when.free & found):
                found.update(_reached(statement.vars, statement.values, found))
            case Assign() if uses or (controlled and _is_update(statement)):
                found.update(statement.vars)
            case Store() if uses or controlled:
                found.update(own & {statement.buffer})
            case Transfer() if uses or controlled:
                found.update(own & {statement.tile, *statement.targets})
        for child in statement.children:
            visit(child, controlled)

    size = 0
    while size < (size := len(found)):
        for statement in block:
            visit(statement, False)
    return frozenset(found)


def _reached(state: Sequence[Var], values: Sequence[Expr], found: set[Var]) -> list[Var]:
    return [var for var, value in zip(state, values, strict=True) if value.free & found]


def _is_update(statement: Statement) -> bool:
    """Whether it updates a state, and not a counter, which all lanes have in common."""
    return isinstance(statement, Assign) and statement.vars[0].kind is not Kind.INDEX


def _is_multiple(expr: Expr, width: int, aligned: Iterable[Var] = ()) -> bool:
    known = {(var,) for var in aligned}
    return all(f % width == 0 or monomial in known for monomial, f in polynomial(expr).terms)


def aligned_vars(block: Block, width: int) -> frozenset[Var]:
    """The counters that are always a multiple of `width`, once vector loops step by vectors."""
    aligned: set[Var] = set()
    for statement in statements(block):
        if isinstance(statement, Parallel):
            pairs = zip(statement.begins, statement.grains, strict=True)
            aligned.update(begin for begin, grain in pairs if grain % width == 0)
        elif isinstance(statement, Loop):
            steps_whole = statement.mode is Mode.VECTOR or statement.step % width == 0
            if steps_whole and _is_multiple(statement.start, width, aligned):
                aligned.add(statement.var)
    return frozenset(aligned)


def _block_size(node: Expr, width: int) -> int | None:
    """The divisor of a `//` or `%`, if that is a whole number of vectors."""
    match node:
        case Call(op="floordiv" | "mod", args=(_, Const(value=int(block)))):
            return block if block > 0 and block % width == 0 else None
    return None


def within_blocks(expr: Expr, width: int, aligned: frozenset[Var]) -> Expr:
    """An aligned vector never straddles a block, so `//` and `%` by its size act on lane 0."""

    def rule(node: Expr) -> Expr:
        if isinstance(node, Call) and (block := _block_size(node, width)):
            index = node.args[0]
            first = sub(index, LANE) if LANE in index.free and is_tame(index) else LANE
            if LANE not in first.free and _is_multiple(first, width, aligned):
                return add(call(node.op, first, block), LANE if node.op == "mod" else 0)
        return node

    return simplify(rewriter(rule)(expr)) if LANE in expr.free else expr


@dataclass(frozen=True)
class Lanes:
    """A vector loop before it is widened."""

    loop: Loop
    target: Target
    varying: frozenset[Var]

    @staticmethod
    def of(loop: Loop, target: Target) -> Lanes:
        return Lanes(loop, target, dependents(loop.body, [loop.var]))

    @property
    def width(self) -> int:
        return self.target.lanes

    def varies(self, expr: Expr) -> bool:
        return not self.varying.isdisjoint(expr.free)

    def step(self, offset: Expr) -> Expr | None:
        """The distance between neighbouring lanes, or None if it is not the same for all."""
        var = self.loop.var
        if not offset.free & self.varying <= {var}:
            return None
        start = self.loop.start
        is_aligned = isinstance(start, Boundary) or _is_multiple(start, self.width)
        aligned = frozenset({var} if is_aligned else ())
        return _step(offset, var, self.width, aligned)


@memoized
def _step(offset: Expr, var: Var, width: int, aligned: frozenset[Var]) -> Expr | None:
    if (plain := slope(offset, var)) is not None:
        return plain
    return slope(within_blocks(replace_in(offset, {var: add(var, LANE)}), width, aligned), LANE)


def unshare_mixed_folds(plan: Plan) -> Plan:
    """Lanes cannot share a state that is also updated outside their loops: each would do that."""

    def rule(fold: Statement) -> Iterator[Statement]:
        while isinstance(fold, Fold):
            single = _updated_without_lanes(fold.body).intersection(fold.targets)
            vectors = (x for x in loops(fold.body) if x.mode is Mode.VECTOR)
            if not (loop := next((x for x in vectors if x.changes & single), None)):
                break
            scalar = replace(loop, mode=Mode.SERIAL, copies=1, predicated=False)
            fold = replace(fold, body=replaced(fold.body, loop, (scalar,)))
        yield fold

    return replace(plan, body=transform(plan.body, rule))


def _updated_without_lanes(block: Block) -> set[Var]:
    scalar = [x for x in block if not (isinstance(x, Loop) and x.mode is Mode.VECTOR)]
    own = {var for x in scalar if isinstance(x, Assign) for var in x.vars}
    return own.union(*(_updated_without_lanes(x.children) for x in scalar))


def rebase_ragged_loops(plan: Plan) -> Plan:
    """Where lanes disagree on a loop's range, it counts up to the longest and masks the others."""

    def rule(statement: Statement) -> Iterator[Statement]:
        if isinstance(statement, Loop) and statement.mode is Mode.VECTOR:
            statement = replace(
                statement, body=_rebased(statement.body, Lanes.of(statement, plan.target))
            )
        yield statement

    return replace(plan, body=transform(plan.body, rule))


def _rebased(block: Block, lanes: Lanes) -> Block:
    done: list[Statement] = []
    for statement in block:
        if isinstance(statement, Loop) and any(
            map(lanes.varies, (statement.start, statement.stop))
        ):
            step, longest = fresh(statement.var.name), fresh("longest")
            index = {statement.var: add(statement.start, step)}
            count = statement.extent
            if not is_tame(count):
                count = call("select", call("lt", statement.start, statement.stop), count, 0)
            when = call("and", call("lt", step, count), replace_in(statement.when, index))
            done.append(Let(longest, Call(DType.INT64, "widest", (count,))))
            body = rename(statement.body, index)
            statement = replace(statement, var=step, start=ZERO, stop=longest, when=when, body=body)
        done.append(statement.map_blocks(lambda body: _rebased(body, lanes)))
    return tuple(done)
