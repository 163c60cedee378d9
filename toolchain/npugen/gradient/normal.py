"""From a program's stages to a block in which each assignment can be undone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from npugen.gradient.blocks import Assignment, Block, How, Loop, Statement
from npugen.gradient.hoisting import Hoister
from npugen.gradient.workspace import Workspace, no_gradient
from npugen.ir.arith.algebra import (
    call,
    cast,
    constant,
    is_fixed,
    select,
    sub,
)
from npugen.ir.expr import (
    BATCH_INDEX,
    FALSE,
    TRUE,
    Axis,
    Call,
    Component,
    Const,
    Expr,
    Kind,
    Presence,
    Ranked,
    Read,
    Turn,
    Var,
    rewriter,
)
from npugen.ir.places import Place
from npugen.ir.program import (
    Program,
    Result,
    Role,
    Stage,
    Update,
    in_loops,
    map_stage,
    reads,
    stage_nodes,
    tensors_in,
    written,
)
from npugen.loops.nest import twin
from npugen.loops.plan import map_program
from npugen.passes.substitution import Instantiation
from npugen.passes.updates import ordered_axes, reading_copies
from npugen.runtime.dtypes import DType
from npugen.spec import Operator


def normalised(operator: Operator, program: Program, taken: set[str]) -> tuple[Workspace, Block]:
    """No local gets a name that is `taken`."""
    items: dict[Var, str] = {}
    space = Workspace({}, {*taken, *(x.name for x in program.symbols)}, ())
    names = {x.name: space.name(x.name) for x in program.with_role(Role.LOCAL)}

    def rule(node: Expr) -> Expr:
        match node:
            case Read(tensor=name, subscripts=(Const(value=at),)) if name in operator.attrs:
                # The algebra of subscripts takes a read for data, and a variable for a size.
                items[item := Var(node.dtype, f"{name}[{at}]", Kind.ATTR)] = name
                return item
            case Read(tensor=name):
                return replace(node, tensor=names.get(name, name))
            case Presence(in_place=True):
                return FALSE
            case Call(op="not" | "and" | "or" | "select" as op, args=args):
                return call(op, *args)
        return node

    program = map_program(program, rewriter(rule))
    space.tensors = {
        (name := names.get(old, old)): replace(x, name=name) for old, x in program.tensors.items()
    }
    least = {x: operator.attrs[name].minimum for x, name in items.items() if x.dtype.is_integer}
    space.facts = (
        *(x.condition for x in program.requires if is_fixed(x.condition)),
        *(call("ge", x, int(n)) for x, n in least.items() if n is not None),
    )
    stages = [
        replace(x, results=tuple(_stored(r, names, space) for r in x.results))
        for x in map(_with_own_indices, program.stages)
    ]
    return space, tuple(_Normaliser(space).block(stages, 0))


def _with_own_indices(stage: Stage) -> Stage:
    indices = {x.var: twin(x.var) for x in stage.axes if x.var is not BATCH_INDEX}
    axes = tuple(replace(x, var=indices.get(x.var, x.var)) for x in stage.axes)
    new = map_stage(replace(stage, turns=()), Instantiation(indices))
    return replace(new, axes=axes, turns=stage.turns)


def _stored(result: Result, names: dict[str, str], space: Workspace) -> Result:
    """An output becomes a local, which would not wrap as a narrow integer does."""
    tensor = space.tensors[names.get(result.tensor, result.tensor)]
    value = cast(tensor.dtype, result.value) if tensor.dtype.is_integer else result.value
    return Result(tensor.name, result.subscripts, value)


class _Normaliser:
    def __init__(self, space: Workspace) -> None:
        self.space = space
        self.begun: set[str] = set()

    def block(self, stages: Sequence[Stage], depth: int) -> Iterator[Statement]:
        for turn, group in in_loops(stages, depth):
            if turn is None:
                yield from (x for stage in group for x in self._stage(stage))
            elif len(group) == 1 and self._is_shifted_recurrence(group[0], depth):
                (stage,) = group
                axes = (*(Axis(x.var, x.start, x.stop) for x in stage.turns[depth:]), *stage.axes)
                own = tuple(sorted(axes, key=lambda x: stage.results[0].subscripts.index(x.var)))
                yield from self._stage(replace(stage, axes=own, turns=stage.turns[:depth]))
            else:
                for stage in group:
                    filled = (x.tensor for x in stage.results if _birth(stage, x) == depth)
                    for name in (x for x in dict.fromkeys(filled) if x not in self.begun):
                        self.begun.add(name)
                        yield self.space.zeros(name)
                yield Loop(turn, tuple(self.block(group, depth + 1)))

    def _is_shifted_recurrence(self, stage: Stage, depth: int) -> bool:
        """True of `y[t] = f(y[t - 1])`, whose gradient is a recurrence too."""
        result, *others = stage.results
        is_plain = all(isinstance(x, Var) for x in result.subscripts) and not others
        if isinstance(stage, Update) or not is_plain or _birth(stage, result) != depth:
            return False
        own = (x for x in reads(stage) if x.tensor == result.tensor)
        pairs = (x for read in own for x in zip(read.subscripts, result.subscripts, strict=True))
        has_fold = any(isinstance(x, Component) for x in stage_nodes(stage))
        return not has_fold and all(constant(sub(*pair)) is not None for pair in pairs)

    def _stage(self, stage: Stage) -> Iterator[Statement]:
        convert = partial(self._in_own_loops, len(stage.turns))
        hoister = Hoister(self.space, stage.turns, stage.span, convert)
        done = [*(self._update if isinstance(stage, Update) else self._first)(stage, hoister)]
        yield from hoister.before
        yield from (replace(x, span=stage.span) if isinstance(x, Assignment) else x for x in done)

    def _in_own_loops(self, depth: int, update: Stage) -> Iterator[Statement]:
        self.begun.update(written(update))
        return self.block([update], depth)

    def _first(self, stage: Stage, hoister: Hoister) -> Iterator[Statement]:
        place, done = Place(stage.axes), []
        for result in stage.results:
            how = How.FILL if _fills(stage, result) else How.DEFINE
            tensor = self.space.tensors[result.tensor]
            # An output may be rounded, and so no longer equal the term that it is the maximum of.
            value = (hoister.inside if tensor.role is Role.LOCAL else hoister.flat)(
                result.value, place
            )
            is_label = isinstance(value, Component | Ranked) and tensor.dtype is DType.INT64
            if is_label and value.free.issuperset(x for x in result.subscripts if x.free):
                self.space.known[value] = result.element
            done.append(Assignment(how, result.element, value, stage.axes))
        self.begun.update(written(stage))
        yield from done

    def _update(self, stage: Stage, hoister: Hoister) -> Iterator[Statement]:
        place, ordered = Place(stage.axes), ordered_axes(stage)
        how, term = _accumulation(stage)
        if ordered and how is How.SET:
            yield from self._in_order(stage, ordered)
            return
        inside = place.given(stage.when)

        def settled(stem: str, value: Expr, place: Place) -> Expr:
            """As it is before the first store."""
            value = hoister.flat(value, place)
            is_stale = not tensors_in(value).isdisjoint(written(stage))
            return hoister.stored(stem, value, place) if is_stale else value

        (first, *others), done = stage.results, []
        if not others and self.space.covers(first.element, stage.axes) and how is not How.ADD:
            value = hoister.flat(select(stage.when, first.value, first.element), place)
            yield Assignment(How.SET, first.element, value, stage.axes)
            return
        when = settled("chosen", stage.when, place)
        for result in stage.results:
            place_of = tuple(settled("at", x, inside) for x in result.subscripts)
            target = replace(result.element, subscripts=place_of)
            if how is How.ADD or (how is How.EXTREME and ordered):
                value = hoister.flat(term, inside)
                if how is How.EXTREME:
                    value = result.value.with_operands((target, value))
                done.append(Assignment(how, target, value, stage.axes, when))
            else:
                value = settled(f"new_{result.tensor}", result.value, inside)
                done.append(self._set(Assignment(How.SET, target, value, stage.axes, when)))
        yield from done

    def _set(self, update: Assignment) -> Assignment:
        if not self.space.covers(update.target, update.axes):
            return update
        return replace(update, value=select(update.when, update.value, update.target), when=TRUE)

    def _in_order(self, stage: Stage, ordered: Sequence[Axis]) -> Iterator[Statement]:
        """Updates that may meet take turns, and read other elements from a copy."""
        if any(axis.var is BATCH_INDEX for axis in ordered):
            message = "updates of one element from all of `...` have a gradient only if they add"
            raise no_gradient(message, stage.span, "name the axes")
        own = {result.element for result in stage.results}
        stale = {x for x in reads(stage) if x.tensor in written(stage) and x not in own}
        copies = {}
        for name in sorted({x.tensor for x in stale}):
            tensor = self.space.tensors[name]
            copies[name] = self.space.local(f"old_{name}", tensor.dtype.wide, tensor.shape)
            yield self.space.copied(name, copies[name])
        turns = (*stage.turns, *(Turn(x.var, x.start, x.stop) for x in ordered))
        axes = tuple(x for x in stage.axes if x not in ordered)
        new = reading_copies(replace(stage, turns=()), stale, copies)
        yield from self._in_own_loops(len(stage.turns), replace(new, axes=axes, turns=turns))


def _birth(stage: Stage, result: Result) -> int:
    """In how many loops the tensor lives. It outlasts those whose turns fill it."""
    filling = takewhile(lambda turn: turn.var in result.subscripts, reversed(stage.turns))
    return len(stage.turns) - len(list(filling))


def _fills(stage: Stage, result: Result) -> bool:
    return _birth(stage, result) < len(stage.turns)


def _accumulation(stage: Stage) -> tuple[How, Expr]:
    """How an update takes in a term that does not depend on its tensor, or else `SET`."""
    (result, *others), how = stage.results, {"add": How.ADD, "sub": How.ADD}
    match result.value:
        case Call(op="add" | "sub" | "max" | "min" as op, args=(a, b)) if not others:
            old, term = (b, a) if b is result.element and op != "sub" else (a, b)
            is_apart = result.tensor not in tensors_in(term, stage.when, *result.subscripts)
            if old is result.element and is_apart:
                return how.get(op, How.EXTREME), Call(b.dtype, "neg", (b,)) if op == "sub" else term
    return How.SET, result.value
