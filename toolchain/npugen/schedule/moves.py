"""Which accesses of a vector loop can go through a tile, and sending them there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import dropwhile

from npugen.ir.arith.algebra import ZERO, constant, replace_in
from npugen.ir.expr import TRUE, Expr, Var
from npugen.ir.program import Role
from npugen.loops.blocks import buffers_in, path_to, redirected
from npugen.loops.lanes import Lanes
from npugen.loops.layout import dense_strides, is_unit
from npugen.loops.nest import Block, Buffer, Load, Loop, Mode, Store, load
from npugen.loops.plan import Plan
from npugen.schedule.transformation import Illegal


@dataclass(frozen=True)
class Moves:
    """`strides` are those that are constants when the arguments are contiguous."""

    lanes: Lanes
    strides: Mapping[Var, Expr]

    @staticmethod
    def around(plan: Plan, loop: Loop) -> Moves:
        """For the vector loop that `loop` is, or is in."""
        around = (x for x in path_to(plan.body, loop) if isinstance(x, Loop))
        nest = list(dropwhile(lambda x: x.mode is not Mode.VECTOR, around))
        # A tile is moved for all the lanes.
        if not nest or any(x.when is not TRUE for x in nest):
            raise Illegal("a loop in a vector loop, which all lanes run alike")
        return Moves(Lanes.of(nest[0], plan.target), dense_strides(buffers_in(nest[:1])))

    def dense(self, expr: Expr | None) -> int | None:
        return None if expr is None else constant(replace_in(expr, self.strides))

    def lane_step(self, access: Load | Store) -> int | None:
        return self.dense(self.lanes.step(access.subscripts[0]))

    def is_contiguous(self, access: Load | Store) -> bool:
        return self.is_unit(self.lanes.step(access.subscripts[0]))

    def is_unit(self, step: Expr | None) -> bool:
        return step is not None and is_unit(replace_in(step, self.strides))

    def is_movable(self, access: Load | Store) -> bool:
        """Whether each lane has its own run of elements, all of which exist."""
        if isinstance(access, Load) and access.when is not TRUE:
            return False
        # An offset may read a tile by now, and so differ between lanes in ways unknown here.
        read = (x for x in access.subscripts[0].free if isinstance(x, Buffer))
        if any(x.role is Role.LOCAL or x.mutable for x in read):
            return False
        step = self.lanes.step(access.subscripts[0])
        return access.buffer not in self.lanes.varying and step is not None and step is not ZERO


def through_tile(block: Block, places: Mapping[Load | Store, Expr], tile: Buffer) -> Block:
    def key(access: Load | Store) -> object:
        return access if isinstance(access, Load) else (access.buffer, access.subscripts)

    moved = {key(access): load(tile, at) for access, at in places.items()}
    return redirected(block, lambda access: moved.get(key(access)))
