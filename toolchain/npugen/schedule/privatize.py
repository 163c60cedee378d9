"""Sharing a scatter between threads: each part of its range accumulates into a copy of its own."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import add, call, is_fixed, mul, product
from npugen.ir.builder import Builder, copy_stage, index, unused_name
from npugen.ir.expr import TRUE, Call, Component, Expr, Read, Reduction, substitute
from npugen.ir.numbers import Value
from npugen.ir.program import (
    Result,
    Role,
    Stage,
    Tensor,
    Update,
    map_stage,
    shared_turns,
    tensors_in,
)
from npugen.ir.promotion import Type
from npugen.ir.reducers import built_in
from npugen.loops.arguments import derived
from npugen.loops.nest import twin
from npugen.loops.plan import Plan, fixed_part, is_rectangular
from npugen.passes.monoids import plain_monoid
from npugen.passes.substitution import with_fresh_indices
from npugen.schedule.transformation import Illegal, Level, require, transformation

_REDUCERS = {"add": "sum", "min": "min", "max": "max"}
_MOST_PARTS = 16
# Clearing and merging a copy is a small share of this many updates for each of its elements.
_UPDATES_AN_ELEMENT = 32


@transformation(Level.STAGES)
def privatize(plan: Plan, stage: Stage) -> Plan:
    """The sizes alone decide the number of parts, so that threads change no bit."""
    op, term = _accumulation(plan, stage)
    (turn,), (result,), builder = stage.turns, stage.results, Builder(plan.program)
    target = plan.program.tensors[result.tensor]
    updates = product(axis.stop for axis in (turn, *stage.axes))
    room = call(
        "floordiv", updates, mul(call("max", product(target.shape), 1), _UPDATES_AN_ELEMENT)
    )
    count = derived("PARTS", call("min", call("max", room, 1), _MOST_PARTS))
    length = derived("PART", call("floordiv", call("max", turn.stop, 0), count.value))
    part, typed = index("part", count), built_in(_REDUCERS[op], (Value(term, Type(term.dtype)),))
    require(typed.values == (term,), "terms that add up in their own type")

    name = unused_name("parts", builder.tensors)
    copies = Tensor(name, Role.LOCAL, term.dtype, (count, *target.shape), mutable=True)
    whole = copy_stage(target, target)
    (element,) = whole.results
    own = Read(term.dtype, name, (part.var, *element.subscripts))
    cleared = Stage((part, *whole.axes), (Result(name, own.subscripts, *typed.reducer.identity),))

    old = Read(term.dtype, name, (part.var, *result.subscripts))
    step = replace(turn, var=twin(turn.var), stop=length)
    parts = replace(stage, axes=(part, *stage.axes), turns=(step,))
    parts = replace(parts, results=(Result(name, old.subscripts, call(op, old, term)),))
    parts = map_stage(
        parts, partial(substitute, values={turn.var: add(mul(part.var, length), step.var)})
    )

    total = Component(term.dtype, plain_monoid(Reduction(typed.reducer, (part,), TRUE, (own,))), 0)
    merged = Update(whole.axes, (replace(element, value=call(op, element.value, total)),))
    rest = replace(stage, turns=(replace(turn, start=mul(count, length)),))
    first, last = (replace(x, when=fixed_part(stage.when)) for x in (cleared, merged))
    new = [*map(with_fresh_indices, (first, parts, last)), rest]
    return plan.replacing_stage(stage, *new, tensors=[copies]).assuming([call("ge", room, 2)])


def _accumulation(plan: Plan, stage: Stage) -> tuple[str, Expr]:
    is_alone = not any(shared_turns(x, stage) for x in plan.program.stages if x is not stage)
    is_plain = is_alone and len(stage.turns) == 1 and not plan.is_scheduled(stage)
    match stage.results if is_plain and isinstance(stage, Update) else ():
        case [Result(value=Call(op=op, args=(old, term))) as result] if op in _REDUCERS:
            others = tensors_in(term, stage.when, *result.subscripts)
            sizes = plan.program.tensors[result.tensor].shape
            is_sized = is_rectangular(stage.turns[0]) and is_fixed(
                *sizes, *(x.stop for x in stage.axes)
            )
            if old is result.element and result.tensor not in others and is_sized:
                return op, term
    raise Illegal("an update along one axis that only adds, or takes a minimum or a maximum")
