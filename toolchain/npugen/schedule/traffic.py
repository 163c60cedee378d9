"""The contiguous reads of a nest, and the places where each will be later on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from npugen.ir.arith.algebra import add, call, mul, replace_in, select, sub
from npugen.ir.arith.polynomial import polynomial, slope
from npugen.ir.expr import TRUE, Expr, Var, walk
from npugen.ir.program import Role
from npugen.loops.blocks import accesses, loops, loops_around, statements
from npugen.loops.lanes import Lanes
from npugen.loops.layout import Stride, is_unit
from npugen.loops.nest import COPY, OUTER_INDEX, Buffer, Load, Loop, Mode, Order, Prefetch
from npugen.loops.plan import Plan
from npugen.runtime.targets import Target
from npugen.schedule.streams import is_beyond_caches

SHORT_ROW_BYTES = 2048


@dataclass(frozen=True)
class Stream:
    """A contiguous read of an input, with the loops around it."""

    access: Load
    around: tuple[Loop, ...]
    vector: Loop
    target: Target

    @property
    def offset(self) -> Expr:
        return self.access.subscripts[0]

    @property
    def outside(self) -> tuple[Loop, ...]:
        return self.around[: [loop.var for loop in self.around].index(self.vector.var)]

    @property
    def reach(self) -> int:
        return elements_ahead(self.access.buffer, self.target)

    def ahead(self, elements: Expr | int) -> Prefetch:
        return Prefetch(self.access.buffer, add(self.offset, elements))

    def moved(self, values: dict[Var, Expr]) -> Prefetch:
        return Prefetch(self.access.buffer, replace_in(self.offset, values))

    def rows_ahead(self, rows: Loop, turn: Expr | int, column: Expr) -> Prefetch:
        """For the row that is `turn` further on, as far along it as `column` has come."""
        pitch, count = slope(self.offset, rows.var), group_size(rows)
        is_plain = rows is self.outside[-1] and self.vector is self.around[-1]
        if count > 1 and is_plain and isinstance(pitch, Stride):
            # Memory serves one stream faster than several, so take dense rows as they lie there.
            swept = polynomial(self.offset).split(pitch)[0].constant
            row = COPY if rows.mode is Mode.JAM else swept
            is_short = call("le", pitch, SHORT_ROW_BYTES // self.access.buffer.dtype.itemsize)
            pays = call("or", is_short, is_beyond_caches(self.access.buffer, self.target))
            as_one = call("and", call("eq", pitch, self.vector.stop), pays)
            shift = mul(row, select(as_one, sub(self.target.lanes, pitch), 0))
            column = add(mul(column, select(as_one, count, 1)), shift)
        later = add(rows.var, turn)
        if is_picked_by(self.offset, rows):
            later = call("min", later, sub(rows.stop, 1))
        return self.moved({self.vector.var: column, rows.var: later})


def elements_ahead(buffer: Buffer, target: Target) -> int:
    return target.prefetch_bytes // buffer.dtype.itemsize


def streams_in(plan: Plan, loop: Loop) -> Iterator[Stream]:
    """Those that `loop` reads itself, and not in a loop inside it."""
    around = (*loops_around(plan.body, loop), loop)
    vector = next((x for x in around if x.mode is Mode.VECTOR), None)
    if vector is None or vector.predicated:
        return
    lanes, nested = Lanes.of(vector, plan.target), set(map(id, statements(loops(loop.body))))
    own = (x for x in statements(loop.body) if id(x) not in nested and not x.children)
    for access in accesses(tuple(x for x in own if not isinstance(x, Prefetch))):
        (offset,) = access.subscripts
        # What some loop visits again and again is in the cache already.
        is_new = all(x.var in offset.free for x in around if _advances(x, around))
        is_early = loop.changes & offset.free <= {loop.var}
        is_input = access.buffer.role is Role.INPUT
        if (
            isinstance(access, Load)
            and is_input
            and is_new
            and is_early
            and is_unit(lanes.step(offset))
        ):
            yield Stream(access, around, vector, plan.target)


def _advances(loop: Loop, around: tuple[Loop, ...]) -> bool:
    """Whether it does more than deal out the range of a loop inside it."""
    return loop.var.name != OUTER_INDEX.name and not any(loop.var in x.control for x in around)


def group_size(rows: Loop) -> int:
    """How many rows it takes at a time, side by side or in a sweep."""
    return rows.copies if rows.mode is Mode.JAM else rows.step if rows.order is Order.KEPT else 1


def is_picked_by(offset: Expr, rows: Loop) -> bool:
    """Whether each turn reads its place from an input, and needs nothing else of that turn."""
    places = [x for x in walk([offset]) if isinstance(x, Load) and rows.var in x.free]
    inner = {loop.var for loop in loops(rows.body) if loop.mode is Mode.VECTOR}
    is_plain = rows.when is TRUE and not any(rows.var in x.control for x in loops(rows.body))
    is_known = is_plain and rows.changes & offset.free <= {rows.var, *inner}
    return is_known and any(x.buffer.role is Role.INPUT for x in places)
