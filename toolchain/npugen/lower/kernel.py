"""A kernel: its finished variants, and the test that picks one for a call."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from npugen.ir.arith.algebra import all_of, call
from npugen.ir.costs import is_series
from npugen.ir.expr import Expr
from npugen.ir.program import Program, Role
from npugen.loops.blocks import is_register_tile, loops, nodes, statements
from npugen.loops.layout import Stride
from npugen.loops.nest import Block, If, Multiply, Run
from npugen.loops.plan import Plan
from npugen.lower.pipeline import run
from npugen.lower.variants import Variant, plan_variants, written_variant
from npugen.passes.nesting import check_directives
from npugen.passes.values import named
from npugen.runtime.targets import TARGETS, Target
from npugen.strategies.goal import Goal

ENTRY = "choose_variant"


@dataclass(frozen=True)
class Kernel:
    """`start` copies the inputs that have gaps. `entry` then runs one of the finished variants.

    With `interleave`, the C compiler should reorder independent instructions.
    """

    program: Program
    variants: tuple[Variant, ...]
    start: Block
    entry: Block
    interleave: bool

    def schedule(self, column: int | None = None) -> str:
        """The text that makes this kernel again."""
        blocks = (variant.schedule(self.program, column) for variant in self.variants)
        return "\n".join(map(str, (*self.program.schedule, *blocks)))


def check_schedule(program: Program) -> None:
    """Raises SpecError for a schedule that cannot be followed."""
    anywhere = next(iter(TARGETS))
    if program.schedule:
        check_directives(program)
        run(Plan(program, TARGETS[anywhere], tuned=False), Goal(), through="place")
    for schedule in program.variants:
        written_variant(program, TARGETS[schedule.target or anywhere], schedule).through("prefetch")


def lower(program: Program, target: Target) -> Kernel:
    check_schedule(replace(program, variants=()))
    planned = plan_variants(program, target)
    nests = tuple(nest for variant in planned for nest in variant.plan.body)
    variants = tuple(replace(variant, plan=variant.through()) for variant in planned)
    general = replace(variants[-1].plan.program, schedule=program.schedule)
    entry = named(tuple(_entry(variants)))
    has_chains = target.has_short_window and any(map(is_series, nodes(nests)))
    # A register tile has no registers to spare, and would be spilled.
    interleave = has_chains and not any(map(is_register_tile, loops(nests)))
    return Kernel(general, variants, named(tuple(_start(variants))), entry, interleave)


def _start(variants: tuple[Variant, ...]) -> Iterator[If | Run]:
    """Micro-kernels pack an operand from any strides, so their variant needs no copy of it."""
    run = Run(ENTRY, variants[-1].plan.cycles)
    for plan in (x.plan for x in variants if x.plan.wanted):
        products = [x for x in statements(plan.body) if isinstance(x, Multiply)]
        strided = {x: {v for v in x.free if isinstance(v, Stride)} for x in plan.assumptions}
        dense = {stride.tensor for strides in strided.values() for stride in strides}
        inputs = {x.name for p in products for x in (p.a, p.b) if x.role is Role.INPUT}
        if plan.wanted and (spared := inputs - dense):
            serves = all_of([plan.wanted, *(x for x in strided if not strided[x])])
            yield If(serves, (replace(run, spared=frozenset(spared)),))
            break
    yield run


def _entry(variants: tuple[Variant, ...]) -> Iterator[If | Run]:
    """A wanted variant goes first, and then the cheapest that may run."""
    *tuned, general = (variant for variant in variants if not variant.plan.redoes_folds)
    valid = {variant.name: all_of(variant.plan.assumptions) for variant in tuned}
    by_size = [variant for variant in tuned if not variant.plan.wanted]
    for variant in tuned:
        if wanted := variant.plan.wanted:
            yield If(call("and", valid[variant.name], wanted), (Run(variant.name),))
    for at, variant in enumerate(by_size):
        wins = (
            call("or", call("not", valid[other.name]), call("le", *_cycles(variant, other)))
            for other in by_size[at + 1 :]
        )
        yield If(all_of([valid[variant.name], *wins]), (Run(variant.name),))
    yield Run(general.name)


def _cycles(*variants: Variant) -> list[Expr]:
    return [variant.plan.cycles for variant in variants if variant.plan.cycles is not None]
