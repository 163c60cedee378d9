"""How each stage was scheduled, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from npugen.ir.arith.algebra import all_of
from npugen.ir.expr import TRUE
from npugen.ir.program import Program, Role, written
from npugen.loops.blocks import loops, statements
from npugen.loops.nest import (
    Allocate,
    Block,
    Fold,
    Let,
    Loop,
    Mode,
    Order,
    Statement,
    Store,
    Transfer,
)
from npugen.loops.plan import Plan
from npugen.lower.printer import Printer
from npugen.lower.variants import Variant
from npugen.schedule.parallel import shared_loops


def explain(program: Program, variant: Variant) -> Iterator[str]:
    plan = variant.plan
    for names in dict.fromkeys(written(stage) for stage in program.stages):
        yield f"{', '.join(names)}: {'; '.join(_stage(plan, names))}"
    tiled = variant.through("tiles")
    moves = (x for x in statements(tiled.body) if isinstance(x, Transfer))
    if staged := dict.fromkeys(transfer.buffer.name for transfer in moves):
        yield f"through tiles, as their lanes are not neighbours in memory: {', '.join(staged)}"
    if (assumed := all_of(tiled.assumptions)) is not TRUE:
        yield f"assumes {Printer(plan.target.lanes).expr(assumed)}"


def _stage(plan: Plan, names: Sequence[str]) -> Iterator[str]:
    name = next((name for name in names if _path(plan.body, name)), None)
    if name is None:
        yield "inlined into its readers, or not needed"
        return
    path = _path(plan.body, name)
    around = [x for x in path if isinstance(x, Loop)]
    yield f"computed {_inside(around)}"
    if plan.program.tensors[name].role is Role.LOCAL:
        yield _storage(plan, name)
    if shared := shared_loops(path[0]):
        yield f"threads share {_listed(shared)}"
    yield _vectors(plan, path, around)


def _path(block: Block, name: str) -> list[Statement]:
    """The statements down to the first that sets the tensor `name`, or the variable made of it."""
    for statement in block:
        if isinstance(statement, Store) and statement.buffer.name == name:
            return [statement]
        if isinstance(statement, Let) and statement.var.name.partition("[")[0] == name:
            return [statement]
        if inner := _path(statement.children, name):
            return [statement, *inner]
    return []


def _listed(nest: Sequence[Loop]) -> str:
    return ", ".join(f"`{loop.var.name}`" for loop in nest if not loop.var.is_outer_batch)


def _inside(around: Sequence[Loop]) -> str:
    return f"inside {_listed(around)}" if around else "outside all loops"


def _storage(plan: Plan, name: str) -> str:
    for statement in statements(plan.body):
        if isinstance(statement, Allocate) and statement.buffer.name == name:
            return f"kept in a buffer of [{Printer(plan.target.lanes).listed(statement.shape)}]"
    return "kept in a register"


def _vectors(plan: Plan, path: Sequence[Statement], around: Sequence[Loop]) -> str:
    block = path[-2].children if len(path) > 1 else plan.body
    folds = [
        x for x in block if isinstance(x, Fold) and not x.changes.isdisjoint(path[-1].mentions)
    ]
    own = [*around, *loops(folds)]
    if any(loop.mode is Mode.TENSOR for loop in own):
        return "multiplied by micro-kernels"
    if vectors := [loop for loop in own if loop.mode is Mode.VECTOR]:
        text = (
            f"vectorised along {_listed(vectors)}, {vectors[0].copies} x {plan.target.lanes} lanes"
        )
        rows = (f" by {x.copies} of `{x.var.name}`" for x in own if x.mode is Mode.JAM)
        return text + "".join(rows)
    if any(loop.order is Order.KEPT for loop in around):
        return "scalar, since its loop runs in order and no other axis gains"
    if any(loop.order is Order.KEPT for loop in own):
        return "scalar, since its reducer is not declared commutative and no other axis gains"
    if any(loop.mode is Mode.VECTOR for loop in loops(block)):
        return "scalar, since it is one value for a whole row of vectors"
    if not own:
        return "scalar, since it is a single value"
    return "scalar, since gathering its lanes would cost more than vectors save"
