"""Adding a term to a gradient: as a gather if its subscripts can be inverted, or as a scatter."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain

from npugen.gradient.blocks import Assignment, How
from npugen.gradient.terms import NOTHING, Steps, Term, real
from npugen.gradient.workspace import Workspace, no_gradient, same
from npugen.ir.arith.algebra import (
    ONE,
    ZERO,
    add,
    all_of,
    call,
    constant,
    has_data,
    is_fixed,
    is_nonnegative,
    mul,
    select,
    simplify,
    slack,
    sub,
)
from npugen.ir.arith.polynomial import polynomial, slope
from npugen.ir.arith.prover import in_range
from npugen.ir.builder import fold
from npugen.ir.expr import (
    BATCH_INDEX,
    TRUE,
    Axis,
    Call,
    Component,
    Expr,
    Read,
    Turn,
    Var,
    free_in,
    rewriter,
    substitute,
)
from npugen.loops.contraction import factors_of
from npugen.loops.nest import fresh, twin
from npugen.spec.diagnostics import Span


def accumulated(
    space: Workspace, term: Term, gradient: str, turns: Sequence[Turn], span: Span | None
) -> Assignment:
    """The update of the tensor `gradient`, inside `turns`."""
    term = _rebased(term)
    update = _Gather(space, term, turns).update() or _scatter(space, term, turns, span)
    return replace(
        update, target=Read(NOTHING.dtype, gradient, update.target.subscripts), span=span
    )


def _mapped(term: Term, rewrite: Callable[[Expr], Expr]) -> Term:
    steps = (
        Axis(x.var, rewrite(x.start), rewrite(x.stop)) if isinstance(x, Axis) else rewrite(x)
        for x in term.steps
    )
    read = replace(term.read, subscripts=tuple(map(rewrite, term.read.subscripts)))
    return Term(read, tuple(steps), rewrite(term.value))


def _axes(steps: Steps) -> dict[Var, Axis]:
    return {x.var: x for x in steps if isinstance(x, Axis)}


def _is_steady(axis: Axis) -> bool:
    return is_fixed(axis.start, axis.stop)


def _rebased(term: Term) -> Term:
    """A window that slides is counted from its start."""
    for var in _axes(term.steps):
        axis = _axes(term.steps)[var]
        if not _is_steady(axis) and is_fixed(length := sub(axis.stop, axis.start)):
            steps = tuple(Axis(var, ZERO, length) if x is axis else x for x in term.steps)
            moved = partial(substitute, values={var: add(axis.start, var)})
            term = _mapped(replace(term, steps=steps), moved)
    return term


def _tidy_indices(node: Expr) -> Expr:
    if isinstance(node, Read):
        return node.with_operands(tuple(x if has_data(x) else simplify(x) for x in node.subscripts))
    return node


class _Gather:
    """Solves each subscript for one of the term's indices, and sums over the others."""

    def __init__(self, space: Workspace, term: Term, turns: Sequence[Turn]) -> None:
        self.space, self.term, self.turns = space, term, turns
        self.axes: list[Axis] = []
        self.requires: list[Expr] = []
        # The conditions that stand for a range that moves.
        self.ends: list[Expr] = []

    def update(self) -> Assignment | None:
        for at, size in enumerate(self.space.tensors[self.term.read.tensor].shape):
            if not self._invert(at, size):
                return None
        term = _mapped(self.term, rewriter(_tidy_indices))
        if (steps := self._narrowed(self._needed(term.steps))) is None or (
            BATCH_INDEX in _axes(steps) and not all(map(_is_steady, _axes(steps).values()))
        ):
            return None
        self.space.requires += self.requires
        axes = [*self.axes, *(x for x in _axes(steps).values() if x.var is BATCH_INDEX)]
        rest = tuple(x for x in steps if x not in axes)
        outside, value = _summed(self.space, rest, term.value, (*self.turns, *axes))
        if len(self.axes) < len(term.read.subscripts):
            inside = self._fixed_in_range(term.read) if len(outside) < len(rest) else ()
            return Assignment(How.ADD, term.read, value, tuple(axes), all_of([*inside, *outside]))
        return Assignment(How.ADD, term.read, select(all_of(outside), value, NOTHING), tuple(axes))

    def _fixed_in_range(self, read: Read) -> Iterator[Expr]:
        """The forward pass never read at such a subscript if the sum has no terms."""
        for at, size in zip(read.subscripts, self.space.tensors[read.tensor].shape, strict=True):
            limits = call("ge", at, 0), call("lt", at, size)
            yield from (x for x in limits if not self.space.proves(x, (*self.turns, *self.axes)))

    def _invert(self, at: int, size: Expr) -> bool:
        subscript, open = self.term.read.subscripts[at], _axes(self.term.steps)
        used = [axis for var, axis in open.items() if var in subscript.free]
        if has_data(subscript):
            return False
        if not used:
            return subscript.free.isdisjoint(x.var for x in self.axes)
        is_whole = subscript is used[0].var and used[0].start is ZERO and same(used[0].stop, size)
        if is_whole:
            self.axes.append(used[0])
            self.term = replace(
                self.term, steps=tuple(x for x in self.term.steps if x is not used[0])
            )
            return True
        if self.turns:  # Each turn would go through the whole axis.
            return False
        self.axes.append(Axis(index := twin(used[0].var), ZERO, size))
        return self._solve(subscript, index)

    def _solve(self, expr: Expr, wanted: Expr) -> bool:
        used = [axis for var, axis in _axes(self.term.steps).items() if var in expr.free]
        if expr is not used[0].var:
            self.term = _mapped(self.term, partial(substitute, values={expr: wanted}))
        if len(used) > 1 and not all(map(_is_steady, used)):
            return False
        match expr:
            case Call(op="floordiv", args=(index, size)) if index is used[0].var and is_fixed(size):
                if self._is_positive(size, used[0]):
                    part = Axis(fresh(f"{used[0].var.name}_part"), ZERO, size)
                    self.term = replace(self.term, steps=(part, *self.term.steps))
                    return self._eliminate(used[0], add(mul(wanted, size), part.var))
        whole = polynomial(expr)
        for axis in used:
            # In `g * K + k` for `k in K`, each is a digit of the sum.
            step, rest = whole.split(axis.var)
            moving = [x for x in rest.atoms if not is_fixed(x)]
            if step.expr() is ONE and axis.start is ZERO and len(moving) == 1:
                radix, offset = (x.expr() for x in rest.split(moving[0]))
                is_open = any(x.var in moving[0].free for x in used)
                if same(radix, axis.stop) and is_open and axis.var not in moving[0].free:
                    digits = (call(op, sub(wanted, offset), radix) for op in ("mod", "floordiv"))
                    return self._eliminate(axis, next(digits)) and self._solve(
                        moving[0], next(digits)
                    )
        for axis in used:
            if (step_size := slope(expr, axis.var)) is None or not is_fixed(step_size):
                continue
            gap = sub(wanted, whole.split(axis.var)[1].expr())
            if (constant(step_size) or 0) < 0:
                gap, step_size = sub(0, gap), sub(0, step_size)
            if step_size is ONE:
                return self._eliminate(axis, gap)
            if self._is_positive(step_size, axis):
                is_exact = call("eq", call("mod", gap, step_size), 0)
                return self._eliminate(axis, call("floordiv", gap, step_size), is_exact)
        return False

    def _is_positive(self, size: Expr, axis: Axis) -> bool:
        if self.space.proves(call("ge", size, 1)):
            return True
        is_natural = (
            is_nonnegative(polynomial(size)) and isinstance(size, Call) and _is_steady(axis)
        )
        # A quotient of sizes is 0 only in a degenerate call, which the gradient then refuses.
        is_empty = call("le", axis.stop, axis.start)
        self.requires += [call("or", call("ge", size, 1), is_empty)] * is_natural
        return is_natural

    def _eliminate(self, axis: Axis, value: Expr, *conditions: Expr) -> bool:
        axis = _axes(self.term.steps)[axis.var]
        limits = call("le", axis.start, value), call("lt", value, axis.stop)
        parts = ((*conditions, *limits) if x is axis else (x,) for x in self.term.steps)
        moved = partial(substitute, values={axis.var: value})
        self.term = _mapped(replace(self.term, steps=tuple(chain(*parts))), moved)
        self.ends = [*map(moved, self.ends), *(() if _is_steady(axis) else limits)]
        return True

    def _needed(self, steps: Steps) -> Steps:
        """With the steady axes first, and without the conditions that always hold."""
        steady = [x for x in _axes(steps).values() if _is_steady(x)]
        done: list[Axis | Expr] = [*steady]
        for step in (x for x in steps if x not in steady):
            if isinstance(step, Axis) or has_data(step):
                done.append(step)
                continue
            around = (*self.turns, *self.axes, *_axes(tuple(done)).values())
            given = [x for x in done if isinstance(x, Expr) and not has_data(x)]
            done += [] if self.space.proves(step, around, given) else [step]
        return tuple(done)

    def _narrowed(self, steps: Steps) -> Steps | None:
        """`for t in T if k <= t` becomes `for t in range(k, T)`, which takes linear time."""
        for end in (x for x in self.ends if x in steps):
            if not (used := [x for x in _axes(steps).values() if x.var in end.free]):
                continue
            margin, (axis, *others) = slack(end), used
            rise = margin and constant(slope(margin.expr(), axis.var) or ZERO)
            if (
                not margin
                or others
                or has_data(end)
                or rise not in (1, -1)
                or axis.var is BATCH_INDEX
            ):
                return None
            rest = margin.split(axis.var)[1].expr()
            if rise == 1:
                new = replace(axis, start=self._tighter("max", sub(0, rest), axis.start))
            else:
                new = replace(axis, stop=self._tighter("min", add(rest, 1), axis.stop))
            steps = tuple(new if x is axis else x for x in steps if x is not end)
        return steps

    def _tighter(self, op: str, new: Expr, old: Expr) -> Expr:
        is_within = self.space.proves(call("ge" if op == "max" else "le", new, old), self.axes)
        return new if is_within else call(op, new, old)


def _summed(
    space: Workspace, steps: Steps, value: Expr, around: Sequence[Axis]
) -> tuple[list[Expr], Expr]:
    """The conditions that can stand outside the sum, and the sum."""
    outside, inside = list[Expr](), list[Axis | Expr]()
    for step in steps:
        is_free = isinstance(step, Expr) and step.free.isdisjoint(_axes(steps))
        if isinstance(step, Expr) and is_free and not (inside and has_data(step)):
            outside.append(step)
        else:
            inside.append(step)
    if not inside:
        return outside, value
    axes = list(_axes(steps).values())
    if len(inside) > 1:
        return outside, _nested_sums(inside, value)
    if _is_steady(axes[0]):
        is_full = space.proves(call("lt", axes[0].start, axes[0].stop))
        return outside, _divided_last(axes[0], value) if is_full else _nested_sums(inside, value)
    # A prefix sum takes linear time only if its terms do not mention the index of its end.
    factors = factors_of(value)
    own = [x for x in factors if axes[0].var in x.free]
    others = [x for x in factors if x not in own]
    if not (own and others):
        return outside, _nested_sums(inside, value)
    has_terms = call("lt", axes[0].start, axes[0].stop)
    outside += [] if space.proves(has_terms, around) else [has_terms]
    multiplied = partial(reduce, partial(real, "mul"))
    return outside, multiplied([*others, _nested_sums(inside, multiplied(own))])


def _divided_last(axis: Axis, value: Expr) -> Expr:
    """The sum, with one division in place of one for each term."""
    match value:
        case Call(op="div", args=(a, b)) if axis.var not in b.free:
            return real("div", _divided_last(axis, a), b)
    return _nested_sums([axis], value)


def _nested_sums(steps: Sequence[Axis | Expr], value: Expr) -> Expr:
    """A range that reads data starts a new sum, so that the conditions before it guard the read."""
    axes, conditions = list[Axis](), list[Expr]()
    for at, step in enumerate(steps):
        if isinstance(step, Expr):
            conditions.append(step)
        elif conditions and (has_data(step.start) or has_data(step.stop)):
            value = _nested_sums(steps[at:], value)
            break
        else:
            axes.append(step)
    total = fold("sum", value, *axes)
    assert isinstance(total, Component)
    return replace(total, reduction=replace(total.reduction, when=all_of(conditions)))


def _scatter(space: Workspace, term: Term, turns: Sequence[Turn], span: Span | None) -> Assignment:
    """It sums over the steady axes that only the value uses, and goes through the others."""
    controls = [*term.read.subscripts]
    for step in term.steps:
        controls += [step.start, step.stop] if isinstance(step, Axis) else [step]
    used = free_in([BATCH_INDEX, *controls])
    axes, summed, conditions = list[Axis](), list[Axis](), list[Expr]()
    for step in term.steps:
        if isinstance(step, Expr):
            conditions.append(step)
        elif step.var not in used and _is_steady(step):
            summed.append(step)
            has_terms = call("lt", step.start, step.stop)
            conditions += [] if space.proves(has_terms) else [has_terms]
        else:
            guard = all_of(conditions) if has_data(step.start) or has_data(step.stop) else TRUE
            own = Axis(step.var, select(guard, step.start, 0), select(guard, step.stop, 0))
            if BATCH_INDEX in own.start.free | own.stop.free:
                conditions += in_range(step)
                own = _filtered(space, step, (*turns, *axes), term, span)
            axes.append(own)
    value = _nested_sums(summed, term.value) if summed else term.value
    return Assignment(How.ADD, term.read, value, tuple(axes), all_of(conditions))


def _filtered(
    space: Workspace, axis: Axis, around: Sequence[Axis], term: Term, span: Span | None
) -> Axis:
    """A loop has one range for all of `...`, so it needs one that is wide enough."""
    if box := space.hull(axis, around, [term.read, term.value]):
        return box
    message = f"nothing says how far `{axis.var.name}` can run, and its range varies along `...`"
    raise no_gradient(message, span, "clip its range to a size")
