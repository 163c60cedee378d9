"""Merging loops over the same elements, so that a value is used while it is still near."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from npugen.ir.expr import TRUE, Var
from npugen.ir.program import Role
from npugen.loops.blocks import nested, outer_states, perfect_nest, rename, statements
from npugen.loops.nest import Block, Buffer, Check, Fold, Loop, Mode, Order, Statement
from npugen.loops.plan import Plan


def fuse_loops(plan: Plan) -> Plan:
    placed = {d.tensor for d in plan.program.schedule if d.name in ("compute_root", "compute_at")}
    return replace(plan, body=_Fuser(placed, whole_only=plan.chunked).block(plan.body))


def _depends(later: Statement, earlier: Statement) -> bool:
    return not earlier.changes.isdisjoint(later.mentions)


def _depth(statement: Statement) -> int:
    return isinstance(statement, Loop) + max(map(_depth, statement.children), default=0)


class _Fuser:
    """With `whole_only`, a merge may not leave loops behind, as those would run on one thread."""

    def __init__(self, placed: set[str], whole_only: bool) -> None:
        self.placed, self.whole_only = placed, whole_only

    def block(self, block: Block) -> Block:
        return self._appended((), (statement.map_blocks(self.block) for statement in block))

    def _appended(self, block: Block, more: Iterable[Statement]) -> Block:
        for statement in more:
            block = self._append(block, statement)
        return block

    def _append(self, block: Block, new: Statement) -> Block:
        for at in reversed(range(len(block))):
            # What stands between them moves ahead of the merged loop, or waits until after it.
            ahead: list[Statement] = []
            after: list[Statement] = []
            for other in block[at + 1 :]:
                waits = any(_depends(other, x) for x in (block[at], *after))
                (after if waits else ahead).append(other)
            if any(_depends(new, other) for other in after):
                continue
            if (merged := self._merge(block[at], new)) is not None:
                return (*self._append((*block[:at], *ahead), merged), *after)
        return (*block, new)

    def _merge(self, first: Statement, second: Statement) -> Statement | None:
        a, b = _nest(first), _nest(second)
        if not a or not b or not self._may_merge(first, second):
            return None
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
        if not pairs or (self.whole_only and not len(pairs) == len(a) == len(b)):
            return None

        rest = [
            nested((x for x in nest if all(x is not pair[side] for pair in pairs)), nest[-1].body)
            for side, nest in enumerate((a, b))
        ]
        kept = [_joined(mine, its) for mine, its in pairs]
        same = {loop.var: one.var for one, pair in zip(kept, pairs, strict=True) for loop in pair}
        same = {old: new for old, new in same.items() if old is not new}
        body = self._appended(rename(rest[0], same), rename(rest[1], same))
        (merged,) = nested(kept, body)
        folds = [x for x in (first, second) if isinstance(x, Fold)]
        if not folds:
            return merged
        monoids = tuple(monoid for fold in folds for monoid in fold.monoids)
        return Fold(monoids, tuple(state for fold in folds for state in fold.states), (merged,))

    def _may_merge(self, first: Statement, second: Statement) -> bool:
        a, b = _nest(first)[0], _nest(second)[0]
        shared = first.changes & second.mentions
        if any(not isinstance(var, Buffer) or var.name in self.placed for var in shared):
            return False
        if any(isinstance(statement, Check) for statement in statements((first, second))):
            return False
        # Lanes share out the states of the nearest fold only.
        if Fold in (type(first), type(second)) and outer_states((first, second)):
            return False
        if a.pinned or b.pinned:
            is_map = a.order is b.order is Order.FREE
            names = {var.name for var in first.changes | second.changes if isinstance(var, Buffer)}
            return is_map and not (a.pinned and b.pinned) and self.placed.isdisjoint(names)
        # An ordered fold would keep its partner from being vectorised.
        return a.order is b.order or (Order.KEPT not in (a.order, b.order) and not self.whole_only)


def _nest(statement: Statement) -> list[Loop]:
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
        sides = (_places(first, buffer, mine.var), _places(second, buffer, its.var))
        return set.intersection(*(combine(*side) if side else set() for side in sides))

    if shared := first.changes & second.mentions:
        return all(places(buffer, set.intersection) for buffer in shared)
    # Unrelated loops gain only if they walk through an argument together.
    common = (x for x in first.mentions & second.mentions if isinstance(x, Buffer))
    return any(places(x, set.union) for x in common if x.role is not Role.LIST_ATTR)


def _places(statement: Statement, buffer: Var, var: Var) -> list[set[int]]:
    return [
        {at for at, subscript in enumerate(access.subscripts) if subscript is var}
        for access in statement.accesses
        if access.buffer is buffer
    ]
