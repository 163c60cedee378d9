"""Which operands of contractions are taken for weights, and what is done once for those."""

from __future__ import annotations

from collections.abc import Iterator

from npugen.ir.expr import Read
from npugen.ir.program import Program, Role, Stage, stage_nodes, tensors_in, tensors_read
from npugen.loops.contraction import Contraction, Operand, contractions, multiplied
from npugen.loops.plan import Plan
from npugen.schedule.hoist import hoist
from npugen.schedule.keep import keep, sources
from npugen.schedule.pack import pack_panels
from npugen.schedule.transformation import attempt
from npugen.strategies.goal import Goal


def weights_of(program: Program) -> set[str]:
    """The inputs behind the later operand of each contraction, as formulas list their data first.

    Narrow ones count only as plain floats: a wide copy would take several times as long to read.
    """
    inputs = program.with_role(Role.INPUT)
    found = set[str]()
    for contraction in (x for stage in program.stages for x in contractions(stage)):
        operand = later_operand(program, contraction)
        names, dtype = _inputs_behind(program, operand), contraction.fold.dtype
        tensors = [x for x in inputs if x.name in names]
        is_plain = dtype.is_float and isinstance(multiplied(operand.factors), Read)
        held = (x.dtype.wide if is_plain else x.dtype for x in tensors)
        if inputs[0] not in tensors and all(x is dtype for x in held):
            found |= names
    return found


def later_operand(program: Program, contraction: Contraction) -> Operand:
    order = [x.name for x in program.with_role(Role.INPUT)]

    def first_input(operand: Operand) -> int:
        return min(map(order.index, _inputs_behind(program, operand)), default=-1)

    return max(reversed(contraction.operands), key=first_input)


def _inputs_behind(program: Program, operand: Operand) -> set[str]:
    return {x for name in tensors_in(*operand.factors) for x in sources(program, name)}


def is_on_weights(program: Program, stage: Stage) -> bool:
    behind = {x for name in tensors_read(stage) for x in sources(program, name)}
    return bool(behind) and behind <= weights_of(program)


def prepare_weights(plan: Plan, goal: Goal) -> Plan:
    if not goal.prepared:
        return plan
    weights = weights_of(plan.program)
    for back in range(-len(plan.program.stages), 0):
        for operand in _weight_operands(plan, back, weights):
            if not isinstance(value := multiplied(operand.factors), Read):
                plan = attempt(hoist, plan, plan.program.stages[back], value)
        for operand in _weight_operands(plan, back, weights):
            match operand.factors, operand.axes:
                case (Read(tensor=name, subscripts=place),), (*_, last) if last.var in place:
                    plan = attempt(pack_panels, plan, name, place.index(last.var))
    for at, stage in enumerate(plan.program.stages):
        if is_on_weights(plan.program, stage):
            plan = attempt(keep, plan, plan.program.stages[at])
    return plan


def _weight_operands(plan: Plan, back: int, weights: set[str]) -> Iterator[Operand]:
    stage = plan.program.stages[back]
    for contraction in contractions(stage):
        operand = later_operand(plan.program, contraction)
        is_written = multiplied(operand.factors) in stage_nodes(stage)
        if is_written and set() < _inputs_behind(plan.program, operand) <= weights:
            yield operand
