"""The axes of broadcast inputs that the caller may merge, as far as their strides allow."""

from __future__ import annotations

from npugen.ir.arith.algebra import ONE, call, mul, replace_in, simplify
from npugen.ir.arith.prover import proves
from npugen.ir.expr import Var
from npugen.ir.program import Program
from npugen.loops.plan import Plan, map_program
from npugen.passes.monoids import make_monoids
from npugen.passes.prepare import prepare
from npugen.runtime.targets import TARGETS
from npugen.schedule.collapse import collapsed, neighbours


def mergeable_sizes(program: Program) -> list[tuple[Var, Var]]:
    """The neighbouring sizes A, B of broadcast inputs for which a caller may pass 1, A * B.

    Whether such axes lie back to back differs from call to call, so no plan collapses them.
    """
    names = [tensor.name for tensor in program.arguments if tensor.broadcast]
    if not names:
        return []
    plan = make_monoids(prepare(Plan(program, next(iter(TARGETS.values())), tuned=False)))
    found: dict[tuple[Var, Var], None] = {}
    for name in names:
        tensor = plan.program.tensors[name]
        for positions in neighbours(tensor):
            a, b = (tensor.shape[at] for at in positions)
            if isinstance(a, Var) and isinstance(b, Var) and len({a, b} & {*program.symbols}) == 2:
                merged = collapsed(plan, name, positions)
                if merged is not None and _needs_only_product(merged.program, a, b):
                    found[a, b] = None
    return list(found)


def _needs_only_product(program: Program, a: Var, b: Var) -> bool:
    merged = map_program(program, lambda expr: replace_in(expr, {a: ONE, b: mul(a, b)}))
    before = map_program(program, simplify)
    known = [*(x.condition for x in before.requires), call("ge", a, 1), call("ge", b, 1)]
    is_same = (merged.stages, merged.tensors) == (before.stages, before.tensors)
    return is_same and all(
        x.condition in known or proves(known, x.condition) for x in merged.requires
    )
