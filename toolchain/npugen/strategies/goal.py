"""The calls that a variant is for, and the ways in which strategies go through a plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce

from npugen.ir.expr import Expr, Var
from npugen.loops.nest import Block, Loop
from npugen.loops.plan import Plan

# A broadcast input, and one of its logical axes. The last is -1.
InputAxis = tuple[str, int]


class Products(Enum):
    TILED = auto()  # each in tiles of its own
    DEEP = auto()  # the same, with the depth in chunks
    CHAINED = auto()  # one that feeds another's depth shares its tiles
    DOTS = auto()  # in no tiles, with lanes along the depth, for as many rows as the goal has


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
    # How contractions run, unless it is as any other reduction does.
    products: Products | None = None
    # Whether the weights of contractions are constant, so that work on them is done once.
    prepared: bool = False
    # Whether micro-kernels do most of the work, so that unrolling would only cost compile time.
    frugal: bool = False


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


def is_few(loop: Loop, plan: Plan, goal: Goal) -> bool:
    """Whether it runs over the few rows that a variant of dot products is for."""
    return goal.products is Products.DOTS and bool(
        plan.wanted and plan.wanted.free & loop.stop.free
    )
