"""Merging loops over the same elements, so that a value is used while it is still near."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from npugen.ir.expr import TRUE, Var
from npugen.ir.program import Role
from npugen.loops.arguments import Derived
from npugen.loops.blocks import (
    nested,
    outer_states,
    path_to,
    perfect_nest,
    position,
    rename,
    statements,
)
from npugen.loops.dependence import conflicts, depends_on, plain_axes
from npugen.loops.nest import Block, Buffer, Check, Fold, Loop, Mode, Order, Statement, Store
from npugen.loops.plan import Plan
from npugen.schedule.transformation import Level, require, transformation


@transformation(Level.NESTS)
def compute_with(plan: Plan, first: Loop, second: Loop) -> Plan:
    """Merges two nests of one block, in as many of their loops as run through the same elements."""
    (*around, earlier), (*others, later) = (_with_its_fold(plan, x) for x in (first, second))
    block = around[-1].children if around else plan.body
    is_beside = [*map(id, around)] == [*map(id, others)]
    require(is_beside and position(block, earlier) < position(block, later), "a later loop beside")
    start, stop = position(block, earlier), position(block, later)
    # What stands between them moves ahead of the merged loop, or waits until after it.
    ahead: list[Statement] = []
    after: list[Statement] = []
    for other in block[start + 1 : stop]:
        waits = any(depends_on(other, x) for x in (earlier, *after))
        (after if waits else ahead).append(other)
    require(not any(depends_on(later, x) for x in after), "nothing that must run between the two")
    pairs = loop_pairs(plan, earlier, later)
    require(pairs, "loops of one range, whose iterations need only their own counterparts")
    body = (*block[:start], *ahead, _merged(earlier, later, pairs), *after, *block[stop + 1 :])
    if not around:
        return replace(plan, body=body)
    return plan.replacing(around[-1], around[-1].map_blocks(lambda _: body))


def _with_its_fold(plan: Plan, loop: Loop) -> Block:
    """The path to `loop`, or to a fold that holds nothing else."""
    path = path_to(plan.body, loop)
    is_folded = len(path) > 1 and isinstance(path[-2], Fold) and len(path[-2].body) == 1
    return path[:-1] if is_folded else path


def loop_pairs(plan: Plan, first: Statement, second: Statement) -> list[tuple[Loop, Loop]]:
    """The loops that a merge makes one of, from the outside in."""
    a, b = nest_of(first), nest_of(second)
    if not a or not b or not _may_merge(plan, first, second):
        return []
    pairs: list[tuple[Loop, Loop]] = []
    for mine in a:
        unused = (loop for loop in b if all(loop is not its for _, its in pairs))
        if match := next((x for x in unused if _aligned(mine, x, first, second)), None):
            pairs.append((mine, match))
    # The nest that does more work, or that a schedule fixed, keeps its order.
    fixed = [
        nest[0].pinned or _depth(x) > _depth(y)
        for nest, x, y in ((a, first, second), (b, second, first))
    ]
    if fixed[1]:
        pairs.sort(key=lambda pair: b.index(pair[1]))
    for side, nest in enumerate((a, b)):
        while fixed[side] and [pair[side] for pair in pairs] != nest[: len(pairs)]:
            pairs.pop()
    return pairs


def _depth(statement: Statement) -> int:
    return isinstance(statement, Loop) + max(map(_depth, statement.children), default=0)


def _merged(first: Statement, second: Statement, pairs: list[tuple[Loop, Loop]]) -> Statement:
    rest = [
        nested((x for x in nest if all(x is not pair[side] for pair in pairs)), nest[-1].body)
        for side, nest in enumerate((nest_of(first), nest_of(second)))
    ]
    kept = [_joined(mine, its) for mine, its in pairs]
    same = {loop.var: one.var for one, pair in zip(kept, pairs, strict=True) for loop in pair}
    same = {old: new for old, new in same.items() if old is not new}
    (merged,) = nested(kept, rename(rest[0] + rest[1], same))
    folds = [x for x in (first, second) if isinstance(x, Fold)]
    if not folds:
        return merged
    monoids = tuple(monoid for fold in folds for monoid in fold.monoids)
    return Fold(monoids, tuple(state for fold in folds for state in fold.states), (merged,))


def _may_merge(plan: Plan, first: Statement, second: Statement) -> bool:
    a, b = nest_of(first)[0], nest_of(second)[0]
    placed = {x.tensor for x in plan.program.schedule if x.name in ("compute_root", "compute_at")}
    if any(not isinstance(var, Buffer) or var.name in placed for var in conflicts(first, second)):
        return False
    # A check would keep a map's vectors from running side by side.
    checks = any(isinstance(statement, Check) for statement in statements((first, second)))
    if checks and a.order is not Order.KEPT:
        return False
    # Lanes share out the states of the nearest fold only.
    if Fold in (type(first), type(second)) and outer_states((first, second)):
        return False
    if a.pinned or b.pinned:
        is_map = a.order is b.order is Order.FREE
        names = {var.name for var in first.changes | second.changes if isinstance(var, Buffer)}
        return is_map and not (a.pinned and b.pinned) and placed.isdisjoint(names)
    if Order.KEPT not in (a.order, b.order):
        return True
    # A map may follow each turn of a loop, but an ordered fold would keep it from being vectorised.
    is_follower = isinstance(first, Loop) and b.order is Order.FREE
    is_alike = (a.order, a.descending) == (b.order, b.descending)
    return type(first) is type(second) and (is_follower or is_alike)


def nest_of(statement: Statement) -> list[Loop]:
    """The loops of `statement` that could become outermost."""
    if isinstance(statement, Fold) and len(statement.body) == 1:
        statement = statement.body[0]
    return perfect_nest(statement) if isinstance(statement, Loop) else []


def _joined(mine: Loop, its: Loop) -> Loop:
    kept = its if its.pinned else mine
    return replace(kept, order=its.order if mine.order is Order.FREE else mine.order)


def _aligned(mine: Loop, its: Loop, first: Statement, second: Statement) -> bool:
    """Whether iteration k of `its` needs nothing of `first` but iteration k of `mine`."""
    if (mine.start, mine.stop) != (its.start, its.stop):
        return False
    if any(loop.when is not TRUE or loop.mode is not Mode.SERIAL for loop in (mine, its)):
        return False

    def places(buffer: Var, combine: Callable[..., set[int]]) -> set[int]:
        """The axes of `buffer` that the two counters address plainly, combined over accesses."""
        sides = []
        for own, other, loop in ((first, second, mine), (second, first, its)):
            # Two loads may come in any order.
            is_stored = buffer in other.changes or buffer not in own.changes
            found = (x for x in own.accesses if is_stored or isinstance(x, Store))
            sides.append(plain_axes(found, buffer, loop.var))
        return set.intersection(*(combine(*side) if side else set() for side in sides))

    if shared := conflicts(first, second):
        return all(places(buffer, set.intersection) for buffer in shared)
    # Unrelated loops gain only if they walk through an argument together, as its chunks do.
    common = (x for x in first.mentions & second.mentions if isinstance(x, Buffer))
    is_chunk = isinstance(mine.stop, Derived)
    return any(is_chunk or places(x, set.union) for x in common if x.role is not Role.LIST_ATTR)
