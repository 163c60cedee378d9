"""The calls that a variant is for, and the ways in which strategies go through a plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

from npugen.ir.expr import Expr, Var
from npugen.loops.nest import Block, Loop
from npugen.loops.plan import Plan

# A broadcast input, and one of its logical axes. The last is -1.
InputAxis = tuple[str, int]


@dataclass(frozen=True)
class Goal:
    """Only strategies see it: what it leads to is all in the schedule."""

    # The sizes and attributes to specialise for.
    fixed: tuple[tuple[Var, int], ...] = ()
    # The value of the attributes that scale an index, such as a stride, or 0 for any.
    step: int = 1
    # Whether no input is stretched along its last axis, and along which axes some are.
    dense: bool = False
    uniform: tuple[InputAxis, ...] = ()
    # The extents that are smaller than a vector.
    short: frozenset[Expr] = frozenset()
    # How many rows to reduce side by side.
    rows: int = 1
    # Whether threads should share long reductions.
    chunked: bool = False
    # Whether to gather from a copy of an input, in which its planes lie side by side.
    packed: bool = False


# A statement's place in each block from the root down, counted from the end.
Path = tuple[int, ...]


def for_each_loop(plan: Plan, choose: Callable[[Plan, Loop], Plan]) -> Plan:
    """Inner loops come first. `choose` may replace its loop by any statements."""
    for path in list(loop_paths(plan.body)):
        plan = choose(plan, loop_at(plan.body, path))
    return plan


def loop_paths(block: Block) -> Iterator[Path]:
    for back, statement in enumerate(block, -len(block)):
        yield from ((back, *rest) for rest in loop_paths(statement.children))
        yield from [(back,)] if isinstance(statement, Loop) else []


def block_at(block: Block, path: Path) -> Block:
    return reduce(lambda inner, at: inner[at].children, path, block)


def loop_at(block: Block, path: Path) -> Loop:
    loop = block_at(block, path[:-1])[path[-1]]
    assert isinstance(loop, Loop)
    return loop
