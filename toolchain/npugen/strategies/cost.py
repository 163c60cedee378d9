"""A rough count of the cycles that a scheduled nest takes, as a formula in the sizes.

It picks loops to vectorise at build time; at call time it picks a variant and sizes the tasks.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from npugen.ir.arith.algebra import ONE, ZERO, call, cast, ceildiv, constant, is_call_wide
from npugen.ir.arith.intervals import greatest
from npugen.ir.costs import cycles_of
from npugen.ir.expr import OUTER_SIZE, Call, Const, Expr, Kind, Var, integer, walk
from npugen.ir.memo import memoized
from npugen.ir.program import Program
from npugen.loops.blocks import loops, statements
from npugen.loops.lanes import Lanes, rebase_ragged_loops
from npugen.loops.layout import Stride, field_count, flattened, is_unit
from npugen.loops.nest import (
    Assign,
    Block,
    Fold,
    Let,
    Load,
    Loop,
    Mode,
    Order,
    Sort,
    Statement,
    Store,
    Transfer,
)
from npugen.loops.plan import Plan
from npugen.passes.strides import settle_tiles
from npugen.runtime.dtypes import DType
from npugen.runtime.targets import Target
from npugen.strategies.goal import Goal
from npugen.strategies.transposes import choose_tiles
from npugen.vectorise.borders import interior

# What a size counts as at build time, and what a range that depends on data always does.
LARGE, SHORT, UNKNOWN = 3840, 3, 32

_LOOP_ENTRY = 3.0
_CARRIED = 3.0  # the latency of one update of a state
_TILE_CALL, _TILE_ROW, _FIELD = 10.0, 6.0, 1.5
_MANY_STREAMS = 1.15  # rows side by side come from memory more slowly than one
_FAR_LANE = 5  # lanes that lie in planes of their own may crowd into one set of the cache
_SORT_CALL, _SORTED_VALUE = 100.0, 8.0
_FOLD_ENDS = 10.0  # to start and to finish a vector of states

_NO_STAGES = Program("", {}, (), (), (), ())

# Each factor is an extent and the step by which a loop goes through it.
_Trips = tuple[tuple[Expr, int], ...]


@dataclass(frozen=True)
class Cost:
    terms: tuple[tuple[_Trips, float], ...]
    has_tiles: bool

    def guess(self, short: frozenset[Expr]) -> float:
        """Its value when the extents in `short` are short and all others large."""
        return sum(
            cycles * math.prod(math.ceil(_guess(extent, short) / step) for extent, step in trips)
            for trips, cycles in self.terms
        )

    def expr(self) -> Expr:
        def term(trips: _Trips, cycles: float) -> Expr:
            counts = (ceildiv(extent, step) for extent, step in trips)
            factors = [cast(DType.FLOAT64, count) for count in counts if count is not ONE]
            return reduce(lambda a, b: call("mul", a, b), [*factors, _number(round(cycles, 2))])

        return total([term(*pair) for pair in self.terms])


def total(cycles: Sequence[Expr]) -> Expr:
    """Their sum as a balanced tree: passes recurse over it, and a kernel may have hundreds."""
    if half := len(cycles) // 2:
        return call("add", total(cycles[:half]), total(cycles[half:]))
    return cycles[0] if cycles else _number(0.0)


def _number(value: float) -> Expr:
    return Const(DType.FLOAT64, value)


def _guess(extent: Expr, short: frozenset[Expr]) -> float:
    match extent:
        case Const(value=value):
            return max(value, 0)
        case _ if extent in short:
            return SHORT
        case Call(op="min", args=args):
            return min(_guess(arg, short) for arg in args)
        case Call(op="mul", args=(size, Const(value=factor))) if factor > 0:
            return factor * _guess(size, short)
        case Call(op="floordiv", args=(size, Const(value=divisor))) if divisor > 0:
            return _guess(size, short) / divisor
    return 1 if extent is OUTER_SIZE else LARGE


@memoized
def estimate(block: Block, target: Target) -> Cost:
    """For a nest with its vector loops marked, and before layout. Strides count as dense."""
    counter, plan = _Counter(target), Plan(_NO_STAGES, target, tuned=True, body=flattened(block))
    block = settle_tiles(choose_tiles(rebase_ragged_loops(plan), Goal())).body
    counter.block(block, (), None)
    has_tiles = any(
        isinstance(x, Transfer) and not isinstance(x.count, Const) for x in statements(block)
    )
    return Cost(tuple(counter.terms.items()), has_tiles)


def _longest(extent: Expr, stack: _Stack, unknown: int = UNKNOWN) -> Expr:
    """An extent at its greatest, in terms of the sizes."""
    return greatest(extent, [loop.axis for loop, _ in stack], is_call_wide) or integer(unknown)


_Stack = tuple[tuple[Loop, Expr], ...]


class _Counter:
    def __init__(self, target: Target) -> None:
        self.target, self.width = target, target.lanes
        self.terms: dict[_Trips, float] = defaultdict(float)
        self.seen: set[Expr] = set()
        self.ragged: dict[Expr, Expr] = {}

    def block(self, block: Block, stack: _Stack, lanes: Lanes | None) -> None:
        for statement in block:
            for node in walk(statement.exprs):
                if node not in self.seen and (cycles := self._node(node, lanes)):
                    self.seen.add(node)
                    # It is computed in the innermost loop that changes it.
                    moving = [not loop.changes.isdisjoint(node.free) for loop, _ in stack]
                    depth = max((at + 1 for at, moves in enumerate(moving) if moves), default=0)
                    self._add(cycles, stack[:depth], node.free, lanes)
            for cycles, extra in self._statement(statement, stack, lanes):
                self._add(cycles, stack, statement.mentions, lanes, extra)
            self._inside(statement, stack, lanes)

    def _inside(self, statement: Statement, stack: _Stack, lanes: Lanes | None) -> None:
        body = statement.children
        if isinstance(statement, Loop):
            # All lanes wait for the longest of the ranges that data gives them.
            unknown = UNKNOWN * (2 if statement.stop in self.ragged else 1)
            extent = _longest(self.ragged.get(statement.stop, statement.extent), stack, unknown)
            stack += ((statement, extent),)
            if statement.mode is Mode.TENSOR:
                for loop in loops(body):
                    stack += ((loop, _longest(loop.extent, stack)),)
                self._add(0.5 / self.width, stack, frozenset(), None)
                return
            if statement.mode is Mode.VECTOR:
                body = interior(Lanes.of(statement, self.target)).body
                lanes = Lanes.of(replace(statement, body=body), self.target)
        self.block(body, stack, lanes)

    def _add(
        self,
        cycles: float,
        stack: _Stack,
        uses: frozenset[Var],
        lanes: Lanes | None,
        extra: _Trips = (),
    ) -> None:
        trips = []
        for loop, extent in stack:
            step = loop.step
            if loop.mode is Mode.VECTOR:
                shared = lanes is None or lanes.varying.isdisjoint(uses)
                step = self.width * (loop.copies if shared else 1)
            elif loop.mode is Mode.JAM:
                step = loop.copies
                own = {v for v in loop.changes if v.kind is not Kind.INDEX} | {loop.var}
                cycles *= 1 if own.isdisjoint(uses) else loop.copies
                if lanes and lanes.loop.var in loop.changes:
                    cycles *= _MANY_STREAMS
            trips.append((extent, step))
        self.terms[(*trips, *extra)] += cycles

    def _node(self, node: Expr, lanes: Lanes | None) -> float:
        if isinstance(node, Load):
            return self._access(node, lanes, 0.4)
        is_vector = lanes is not None and lanes.varies(node)
        if node.dtype is DType.INT64 and (not is_vector or (lanes and lanes.step(node))):
            return 0.0
        return cycles_of(node) * (2 if is_vector and node.dtype.itemsize == 8 else 1)

    def _access(self, access: Load | Store, lanes: Lanes | None, cycles: float) -> float:
        step = ZERO if lanes is None else lanes.step(access.subscripts[0])
        if step is ZERO or is_unit(step):
            return cycles
        if step and any(isinstance(x, Stride) and x.axis < -2 for x in step.free):
            return cycles * _FAR_LANE * self.width
        return cycles * (6 if step and constant(step) in (2, -1) else 3 * self.width)

    def _statement(
        self, statement: Statement, stack: _Stack, lanes: Lanes | None
    ) -> Iterator[tuple[float, _Trips]]:
        match statement:
            case Loop():
                yield _LOOP_ENTRY / (lanes.loop.copies if lanes else 1), ()
            case Let(var=var, value=Call(op="widest", args=(count,))):
                self.ragged[var] = count
                yield 10 * math.log2(self.width), ()
            case Store():
                yield self._access(statement, lanes, 0.8), ()
            case Assign() if not any(loop.mode is Mode.JAM for loop, _ in stack):
                yield _CARRIED / (4 * lanes.loop.copies if lanes else 1), ()
            case Transfer(count=count):
                is_near = isinstance(count, Const) and lanes and _is_near(statement, lanes)
                yield (0 if is_near else _TILE_CALL), ()
                yield (_FIELD if is_near else _TILE_ROW), ((_longest(count, stack), 1),)
            case Sort(count=count):
                yield _SORTED_VALUE, ((_longest(count, stack), 1),)
                yield _SORT_CALL, ()
            case Fold() if lanes and any(loops(statement.body)):
                yield _FOLD_ENDS, ()
            case Fold() if lanes is None and shares_states(statement):
                merges = sum(1 for monoid in statement.monoids for _ in walk(monoid.combine))
                steps = math.log2(self.width)
                rows = math.prod(loop.copies for loop, _ in stack if loop.mode is Mode.JAM)
                # All that follows waits for the merge, unless other rows have work to offer.
                work = (rows - 1 + steps - math.log2(rows)) * merges * 0.4
                yield (work + (20 + steps * (6 + merges)) / rows) / rows, ()


def _is_near(transfer: Transfer, lanes: Lanes) -> bool:
    """Whether a vector's records lie close together, or fill whole registers."""
    is_long = (constant(transfer.count) or 0) >= lanes.width
    is_stretched = transfer.buffer.stretches and field_count(transfer.buffer) is not None
    return is_long or is_stretched or constant(lanes.step(transfer.offset) or ZERO) is not None


def shares_states(fold: Fold) -> bool:
    """Whether lanes share out the fold, and must be merged at its end."""
    pending = list(fold.body)
    for statement in pending:
        if isinstance(statement, Loop) and statement.order is not Order.FREE:
            if statement.mode is Mode.VECTOR:
                return True
            pending += statement.body
    return False
