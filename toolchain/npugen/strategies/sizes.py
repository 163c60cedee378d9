"""Which sizes, attributes and strides are worth a variant of their own."""

from __future__ import annotations

from collections.abc import Iterator

from npugen.ir.arith.polynomial import slope
from npugen.ir.costs import is_slow
from npugen.ir.expr import Call, Expr, Kind, Read, Var, walk
from npugen.ir.program import Program, Tensor, reads, stage_nodes
from npugen.loops.plan import Plan
from npugen.schedule.specialize import assume_broadcast, assume_dense, specialize
from npugen.schedule.split import exact_quotient
from npugen.strategies.goal import Goal, InputAxis
from npugen.strategies.subscripts import divisors


def specialise(plan: Plan, goal: Goal) -> Plan:
    if goal.dense and plan.stretches:
        plan = assume_dense(plan)
    for name, axis in goal.uniform:
        plan = assume_broadcast(plan, name, axis)
    steps = step_attributes(plan.program) if goal.step else []
    for var, value in (dict.fromkeys(steps, goal.step) | dict(goal.fixed)).items():
        plan = specialize(plan, var, value)
    return plan


def step_attributes(program: Program) -> list[Var]:
    """The attributes that scale a stage's last index in a subscript, like a pooling's stride.

    Those of its transpose divide the index instead.
    """
    lasts = [(stage, axis) for stage in program.stages for axis in stage.axes[-1:]]
    steps = [
        slope(at, axis.var) for stage, axis in lasts for x in reads(stage) for at in x.subscripts
    ]
    steps += (
        node.args[1]
        for stage, axis in lasts
        for node in stage_nodes(stage)
        if isinstance(node, Call) and node.op == "mod" and axis.var in node.args[0].free
        if exact_quotient(axis.stop, node.args[1]) is None
    )
    return list(dict.fromkeys(x for x in steps if isinstance(x, Var) and x.kind is Kind.SMALL))


def factor_attributes(program: Program) -> list[Var]:
    """The attributes that divide a stage's last index, like the scale of an upsampling."""
    sizes = (
        size
        for stage in program.stages
        for axis in stage.axes[-1:]
        for size in divisors(reads(stage), axis.var)
        if exact_quotient(axis.stop, size) is not None
    )
    return list(dict.fromkeys(x for x in sizes if isinstance(x, Var) and x.kind is Kind.SMALL))


def uniform_choices(program: Program) -> Iterator[tuple[InputAxis, ...]]:
    """For each set of broadcast inputs with slow work of its own: as a column, and as a row."""
    for group in _slow_groups(program):
        yield tuple((x.name, x.stored_axes[-1].axis - len(x.shape)) for x in group)
        if not any(tensor.is_batched for tensor in group):
            rows = tuple((x.name, s.axis - len(x.shape)) for x in group for s in x.stored_axes[:-1])
            yield from [rows] if rows else []


def _slow_groups(program: Program) -> list[tuple[Tensor, ...]]:
    """Those under a slow function or a divisor, the later inputs first: the first is often full."""
    inputs = [x for x in program.tensors.values() if x.broadcast and x.shape]
    sources: dict[str, set[str]] = {}

    def origins(expr: Expr) -> set[str]:
        names = (node.tensor for node in walk([expr]) if isinstance(node, Read))
        return {found for name in names for found in sources.get(name, {name})}

    groups: set[frozenset[str]] = set()
    for stage in program.stages:
        for node in (x for x in stage_nodes(stage) if isinstance(x, Call)):
            if node.op == "div" or is_slow(node):
                groups.add(frozenset(origins(node.args[1] if node.op == "div" else node)))
        for result in stage.results:
            sources.setdefault(result.tensor, set()).update(origins(result.value))
    shaped = {x.name for x in program.arguments if x.shape and x.name not in sources}
    # Something else must vary, or the axis would not be stretched.
    found = (names & shaped for names in groups if not shaped <= names)
    fitting = {names for names in found if names and names <= {x.name for x in inputs}}
    ordered = sorted(fitting, key=lambda names: [x.name in names for x in inputs])
    return [tuple(x for x in inputs if x.name in names) for names in ordered]
