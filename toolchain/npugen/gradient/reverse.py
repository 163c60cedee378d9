"""The reverse sweep: undoing each statement in turn, and passing its gradient to what it read.

The forward sweep keeps on tapes what it overwrites. A loop whose turns replace whole states keeps
only a checkpoint of those for each run of turns, and makes a run's tapes again when it needs them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from npugen.gradient.blocks import (
    Assignment,
    Block,
    How,
    Loop,
    Statement,
    assignments,
    definitions,
    without,
)
from npugen.gradient.gathers import accumulated
from npugen.gradient.hoisting import Hoister
from npugen.gradient.terms import NOTHING, REAL, ChainRule, Steps, Term, place_of, plus, real
from npugen.gradient.workspace import Workspace
from npugen.ir.arith.algebra import (
    ZERO,
    add,
    call,
    ceildiv,
    conjuncts,
    constant,
    mul,
    number,
    select,
    sub,
)
from npugen.ir.expr import BATCH_INDEX, TRUE, Axis, Call, Const, Expr, Read, Turn, integer
from npugen.ir.extents import UNKNOWN
from npugen.ir.program import Role, tensors_in
from npugen.loops.nest import fresh
from npugen.runtime.dtypes import DType

_RUN = 64  # turns between checkpoints

# What the forward sweep does, and what the reverse one does.
_Both = tuple[list[Statement], list[Statement]]


@dataclass(frozen=True)
class _Tapes:
    """Inside `turns`, each tape has an entry at `place`, in `shape`. `made` comes first."""

    turns: tuple[Turn, ...] = ()
    place: tuple[Expr, ...] = ()
    shape: tuple[Expr, ...] = ()
    made: list[Statement] = field(default_factory=list)

    def inside(self, turn: Turn, size: Expr) -> _Tapes:
        place = (*self.place, sub(turn.var, turn.start))
        return _Tapes((*self.turns, turn), place, (*self.shape, size), self.made)


class Reversal:
    """`gradients` names the gradient of each active tensor.

    That of a `sparse` tensor may be 0 because a branch was not taken, and must then bring no NaN.
    """

    def __init__(self, space: Workspace, gradients: Mapping[str, str], sparse: set[str]) -> None:
        self.space, self.gradients, self.sparse = space, gradients, sparse
        self.taken_for_dense: set[str] = set()
        # For a diagnostic, the statement that each tape serves.
        self.served: dict[str, Assignment] = {}

    def sweeps(self, block: Block, tapes: _Tapes | None = None) -> _Both:
        tapes, forward, backward = tapes or _Tapes(), list[Statement](), list[Statement]()
        for x in block:
            there, back = (
                self._loop(x, tapes) if isinstance(x, Loop) else self._assignment(x, tapes)
            )
            forward += there
            backward[:0] = back
        made = (x.tensor for x in definitions(block) if x.tensor in self.gradients)
        own = (x for x in dict.fromkeys(made) if self.space.tensors[x].role is Role.LOCAL)
        return forward, [*(self.space.zeros(self.gradients[x]) for x in own), *backward]

    # Loops

    def _loop(self, loop: Loop, tapes: _Tapes) -> _Both:
        turn, inner = (
            loop.turn,
            (x for each in assignments(loop.body) for x in (each.target, *each.exprs)),
        )
        box = self.space.hull(turn, tapes.turns, inner)
        length = self.space.extent(box) if box else UNKNOWN
        is_short = (constant(length) or _RUN + 1) <= _RUN
        if not (tapes.turns or is_short) and (states := self._whole_states(loop)):
            return self._from_checkpoints(loop, states, length)
        own = (tapes if tapes.turns else _Tapes()).inside(turn, length)
        forward, backward = self._turn(loop, own)
        made = [] if tapes.turns else own.made
        return [*made, Loop(turn, (*forward,))], [Loop(_reversed(turn), (*backward,))]

    def _whole_states(self, loop: Loop) -> list[str]:
        """None unless a turn takes as long as a copy of them all."""
        own = {x.tensor for x in assignments(loop.body) if x.how is How.DEFINE}
        updates = [
            x for x in assignments(loop.body) if x.how is not How.FILL and x.tensor not in own
        ]
        whole = {x.tensor for x in updates if self.space.covers(x.target, x.axes)}
        filled = {x.tensor for x in assignments(loop.body) if x.how is How.FILL}
        states = list(dict.fromkeys(x.tensor for x in updates))
        return states if whole.issuperset(states) and filled.isdisjoint(states) else []

    def _from_checkpoints(self, loop: Loop, states: Sequence[str], length: Expr) -> _Both:
        turn, first = loop.turn, next(assignments(loop.body))
        count = ceildiv(sub(turn.stop, turn.start), _RUN)
        runs = replace(turn, var=fresh("run"), start=ZERO, stop=count)
        start = add(turn.start, mul(runs.var, _RUN))
        turn = replace(turn, start=start, stop=call("min", add(start, _RUN), turn.stop))
        checkpoints = _Tapes().inside(runs, ceildiv(length, _RUN))
        saves, loads = list[Statement](), list[Statement]()
        for name in states:
            element, axes = self.space.whole(name)
            save, kept = self._keep(f"{name}_checkpoint", element, axes, checkpoints, first)
            saves.append(save)
            loads.append(Assignment(How.SET, element, kept, axes))
        tapes = _Tapes((runs,)).inside(turn, integer(_RUN))
        forward, backward = self._turn(loop, tapes)
        own = {x.tensor for x in assignments(loop.body) if x.how is How.DEFINE}
        again = without((*forward,), lambda x: x.how is How.FILL and x.tensor not in own)
        run = (*loads, Loop(turn, again), Loop(_reversed(turn), (*backward,)))
        there = Loop(runs, (*saves, Loop(turn, loop.body)))
        return [*checkpoints.made, there], [*tapes.made, Loop(_reversed(runs), run)]

    def _turn(self, loop: Loop, tapes: _Tapes) -> _Both:
        """A reverse turn starts with the locals that the forward one ended with."""
        forward, backward = self.sweeps(loop.body, tapes)
        updates = (x for x in assignments(loop.body) if x.how is not How.FILL)
        changing, before = {x.tensor for x in updates}, list[Statement]()
        for name in dict.fromkeys(x.tensor for x in definitions(loop.body)):
            writers = [x for x in assignments(loop.body) if x.tensor == name]
            if all(x.how is How.DEFINE and x.reads & changing <= {name} for x in writers):
                changing.remove(name)
                before += writers
            else:
                element, axes = self.space.whole(name)
                save, kept = self._keep(f"{name}_tape", element, axes, tapes, writers[0])
                forward.append(save)
                before.append(Assignment(How.DEFINE, element, kept, axes))
        return forward, before + backward

    def _keep(
        self, stem: str, value: Expr, axes: Sequence[Axis], tapes: _Tapes, served: Assignment
    ) -> tuple[Assignment, Read]:
        """The statement that puts `value` on a new tape, and its element there."""
        lead = sum(x.var is BATCH_INDEX for x in axes)
        axes = sorted(axes, key=lambda x: x.var is not BATCH_INDEX)
        shape, place = [x.stop for x in axes], list[Expr](x.var for x in axes)
        shape[lead:lead], place[lead:lead] = tapes.shape, tapes.place
        name = self.space.local(stem, value.dtype, shape)
        element, self.served[name] = Read(value.dtype, name, tuple(place)), served
        if not tapes.turns:
            return Assignment(How.DEFINE, element, value, tuple(axes)), element
        tapes.made.append(self.space.zeros(name))
        return Assignment(How.SET, element, value, tuple(axes)), element

    # Assignments

    def _assignment(self, statement: Assignment, tapes: _Tapes) -> _Both:
        is_active = statement.tensor in self.gradients
        if statement.how in (How.DEFINE, How.FILL):
            return [statement], [*self._of_first(statement, tapes)] if is_active else []
        target, when, reach = statement.target, statement.when, statement.axes
        if any(x.var is BATCH_INDEX for x in reach) and BATCH_INDEX not in target.subscripts:
            (target, reach), when = self.space.whole(target.tensor), TRUE
        axes = tuple(x for x in reach if x.var in target.free | when.free)
        old = select(when, target, number(target.dtype, 0))
        save, kept = self._keep(f"{target.tensor}_before", old, axes, tapes, statement)
        if len(axes) < len(reach) and not self.space.covers(target, axes):
            # With an empty axis, the statement never touched these elements.
            has_terms = (call("lt", x.start, x.stop) for x in reach if x not in axes)
            when = reduce(lambda a, b: call("and", b, a), has_terms, when)
            save = replace(save, value=select(when, target, number(target.dtype, 0)))
        undo = Assignment(How.SET, target, kept, axes, when)
        if statement.how is How.EXTREME and is_active:
            return [save, statement], [*self._of_extreme(statement, undo, tapes)]
        back = self._of_update(statement, tapes) if is_active else ()
        return [save, statement], [undo, *back]

    def _gradient(self, element: Read) -> Read:
        return Read(REAL, self.gradients[element.tensor], element.subscripts)

    def _passed(
        self, statement: Assignment, value: Expr, gradient: Expr, tapes: _Tapes, *more: Expr
    ) -> tuple[list[Statement], list[Assignment]]:
        """What the updates of other gradients need, and those updates."""
        hoister = Hoister(self.space, tapes.turns, statement.span)
        is_held = statement.how in (How.DEFINE, How.FILL)
        is_held = is_held and self.space.tensors[statement.tensor].role is Role.LOCAL
        held = value.operands[1] if _is_padded(value) else value
        rule = ChainRule(hoister, self.gradients, {held: statement.target} if is_held else {})
        steps: Steps = (*statement.axes, *conjuncts(statement.when), *more)
        updates = [
            accumulated(
                self.space, term, self.gradients[term.read.tensor], tapes.turns, statement.span
            )
            for found in rule.terms(value, gradient, steps)
            for term in [self._guarded(found, statement.tensor, gradient)]
        ]
        return hoister.before, updates

    def _guarded(self, term: Term, tensor: str, gradient: Expr) -> Term:
        """Also notes whether the term leaves its own gradient sparse."""
        axes = [x for x in term.steps if isinstance(x, Axis) and x.var in term.read.subscripts]
        is_dense = len(place_of(term.steps).axes) == len(term.steps)
        if not (is_dense and self.space.covers(term.read, axes)) or tensor in self.sparse:
            self.sparse.add(term.read.tensor)
        if tensor not in self.sparse:
            self.taken_for_dense.add(tensor)
        elif tensors_in(term.value) != tensors_in(gradient):
            return replace(term, steps=(*term.steps, Call(DType.BOOL, "ne", (gradient, NOTHING))))
        return term

    def _of_first(self, statement: Assignment, tapes: _Tapes) -> Iterator[Statement]:
        gradient = self._gradient(statement.target)
        if statement.how is How.FILL or statement.tensor not in statement.reads:
            needed, updates = self._passed(statement, statement.value, gradient, tapes)
            yield from (*needed, *updates)
            return
        # The gradient of a recurrence is one that runs the other way.
        total = self.space.define(f"full_{gradient.tensor}", statement.axes, gradient)
        _, updates = self._passed(statement, statement.value, total.target, _Tapes())
        own = (x.value_at(total.target.subscripts) for x in updates if x.tensor == gradient.tensor)
        yield replace(total, value=reduce(plus, own, total.value))
        yield from (x for x in updates if x.tensor != gradient.tensor)

    def _of_update(self, statement: Assignment, tapes: _Tapes) -> Iterator[Statement]:
        gradient = self._gradient(statement.target)
        needed, updates = self._passed(statement, statement.value, gradient, tapes)
        own = [x for x in updates if x.tensor == gradient.tensor]
        if statement.how is How.ADD:
            yield from (*needed, *updates)
        elif all(map(self.space.is_whole, own)):
            values = (x.value_at(gradient.subscripts) for x in own)
            yield from (*needed, *(x for x in updates if x not in own))
            yield replace(statement, target=gradient, value=reduce(plus, [NOTHING, *values]))
        else:
            late = self.space.define(f"late_{gradient.tensor}", statement.axes, gradient)
            needed, updates = self._passed(statement, statement.value, late.target, tapes)
            yield from (late, replace(statement, target=gradient, value=NOTHING), *needed, *updates)

    def _of_extreme(
        self, statement: Assignment, undo: Assignment, tapes: _Tapes
    ) -> Iterator[Statement]:
        """All that equal the extreme share its gradient, the element's old value among them."""
        target, space, term = statement.target, self.space, statement.value.operands[1]
        old, axes = space.whole(target.tensor)
        best = space.define(f"best_{target.tensor}", axes, old)
        stays = Call(DType.BOOL, "eq", (old, best.target))
        ties = space.define("ties", axes, select(stays, Const(REAL, 1.0), NOTHING))
        at = partial(replace, subscripts=target.subscripts)
        wins = Call(DType.BOOL, "eq", (term, at(best.target)))
        when = call("and", statement.when, wins)
        yield from (best, undo, ties)
        yield Assignment(How.ADD, at(ties.target), Const(REAL, 1.0), statement.axes, when)
        share = real("div", self._gradient(target), at(ties.target))
        needed, updates = self._passed(statement, term, share, tapes, wins)
        left = select(stays, real("div", self._gradient(old), ties.target), NOTHING)
        self.sparse.add(target.tensor)
        yield from (*needed, *updates, Assignment(How.SET, self._gradient(old), left, axes))


def _reversed(turn: Turn) -> Turn:
    return replace(turn, backwards=not turn.backwards)


def _is_padded(value: Expr) -> bool:
    """True of `a if c else 0`, whose element holds `a` wherever that has a gradient."""
    return isinstance(value, Call) and value.op == "select" and isinstance(value.args[2], Const)
