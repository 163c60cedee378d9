"""The directives of a schedule, and what each does to a stage's list of loops."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from npugen.ir.arith.algebra import ZERO, add, call, ceildiv, constant, mul, replace_in, sub
from npugen.ir.arith.polynomial import polynomial, slope
from npugen.ir.expr import OUTER_INDEX, Expr, Var, integer
from npugen.ir.program import (
    Directive,
    Program,
    Role,
    Stage,
    Update,
    own_name,
    tensors_read,
    written,
)
from npugen.loops.nest import Loop, Mode, Order, fresh
from npugen.loops.plan import has_sort
from npugen.loops.refusals import choices, refuse
from npugen.passes.updates import meeting, ordered_axes

MOST_UNROLLED = 64
MOST_FACTOR = 1 << 20


@dataclass
class Nesting:
    """A stage's loops from the outside in, with no bodies yet.

    `values` gives the stage's indices in terms of the loops. Splits round up, so each adds to
    `limits` an index and the extent that it must stay below.
    """

    loops: list[Loop]
    may_reorder_folds: bool = True
    values: dict[Var, Expr] = field(default_factory=dict)
    limits: list[tuple[Expr, Expr]] = field(default_factory=list)

    def apply(self, directive: Directive) -> None:
        _SIGNATURES[directive.name].apply(self, directive)

    def find(self, directive: Directive, name: str | int) -> int:
        names = [loop.var.name for loop in self.loops]
        if name not in names or name == OUTER_INDEX.name:
            legal = choices("the loops that it can name", self._names(lambda loop: True))
            raise refuse(directive, f"`{directive.tensor}` has no loop `{name}`", legal)
        return names.index(str(name))

    def _names(self, is_legal: Callable[[Loop], bool]) -> list[str]:
        return [x.var.name for x in self.loops if is_legal(x) and not x.var.is_outer_batch]

    def _unmarked(self, directive: Directive, name: str | int) -> int:
        at = self.find(directive, name)
        if self.loops[at].mode is not Mode.SERIAL or self.loops[at].parallel:
            help = "split and fuse first, then vectorize, unroll or parallel"
            raise refuse(directive, f"`{name}` is already vectorised, unrolled or parallel", help)
        return at

    def _new(self, directive: Directive, name: str | int, replaced: Sequence[int]) -> Var:
        if name in [x.var.name for at, x in enumerate(self.loops) if at not in replaced]:
            raise refuse(directive, f"there is a loop `{name}` already", "choose another name")
        return fresh(str(name))

    def _define(self, values: dict[Var, Expr]) -> None:
        self.values = {var: replace_in(v, values) for var, v in self.values.items()} | values
        self.limits = [(replace_in(a, values), replace_in(b, values)) for a, b in self.limits]
        self.loops = [loop.map_exprs(lambda e: replace_in(e, values)) for loop in self.loops]

    def split(self, directive: Directive) -> None:
        name, outer_name, inner_name, factor = directive.args
        at = self._unmarked(directive, name)
        if not 1 <= int(factor) <= MOST_FACTOR:
            raise refuse(directive, f"the factor is {factor}", f"use 1 to {MOST_FACTOR}")
        if outer_name == inner_name:
            raise refuse(directive, "both new loops have one name", "name them differently")
        loop, factor = self.loops[at], int(factor)
        outer, inner = (self._new(directive, new, [at]) for new in (outer_name, inner_name))
        self.loops[at : at + 1] = [
            replace(loop, var=outer, start=ZERO, stop=ceildiv(loop.extent, factor)),
            replace(loop, var=inner, start=ZERO, stop=integer(factor)),
        ]
        index = add(mul(outer, factor), inner)
        if constant(call("mod", loop.extent, factor)) != 0:
            self.limits.append((index, loop.extent))
        self._define({loop.var: add(loop.start, index)})

    def fuse(self, directive: Directive) -> None:
        at, after = (self._unmarked(directive, name) for name in directive.args[:2])
        outer, inner = self.loops[at], self.loops[after]
        if after != at + 1 or not _can_fuse(outer, inner):
            pairs = zip(self.loops, self.loops[1:], strict=False)
            legal = (f"{a.var.name}, {b.var.name}" for a, b in pairs if _can_fuse(a, b))
            problem = "it takes a loop and the next one inside, of one kind and with a fixed extent"
            raise refuse(directive, problem, choices("the pairs that can be fused", legal))
        fused = self._new(directive, directive.args[2], [at, after])
        stop = mul(call("max", outer.extent, 0), call("max", inner.extent, 0))
        self.loops[at : at + 2] = [replace(outer, var=fused, start=ZERO, stop=stop)]
        self._define(
            {
                outer.var: add(outer.start, call("floordiv", fused, inner.extent)),
                inner.var: add(inner.start, call("mod", fused, inner.extent)),
            }
        )

    def reorder(self, directive: Directive) -> None:
        places = [self.find(directive, name) for name in directive.args]
        if len(set(places)) < len(places):
            raise refuse(directive, "a loop is named twice", "name each loop once")
        before = list(self.loops)
        for to, source in zip(sorted(places), places, strict=True):
            self.loops[to] = before[source]
        folds = [
            [x.var.name for x in xs if x.order is not Order.FREE] for xs in (before, self.loops)
        ]
        if folds[0] != folds[1] and not self.may_reorder_folds:
            help = choices("keep the reduction's loops in this order", folds[0])
            raise refuse(directive, "the reducer's result depends on the order of its loops", help)
        for at, loop in enumerate(self.loops):
            for inner in self.loops[at + 1 :]:
                if inner.var in loop.control:
                    problem = f"the range of `{loop.var.name}` depends on `{inner.var.name}`"
                    raise refuse(directive, problem, f"keep `{inner.var.name}` further out")

    def vectorize(self, directive: Directive) -> None:
        def is_legal(loop: Loop) -> bool:
            inside = self.loops[self.loops.index(loop) :]
            shares_states = loop.order is Order.FOLDED and all(
                x.order is not Order.FREE for x in inside
            )
            return loop.mode is Mode.SERIAL and (loop.order is Order.FREE or shares_states)

        why = "lanes need independent iterations, or the innermost loops of a commutative reducer"
        self._mark(directive, is_legal, why, lambda loop: replace(loop, mode=Mode.VECTOR))

    def unroll(self, directive: Directive) -> None:
        def is_legal(loop: Loop) -> bool:
            short = 0 < (constant(loop.extent) or 0) <= MOST_UNROLLED
            return short and loop.mode is Mode.SERIAL and not loop.parallel

        def unrolled(loop: Loop) -> Loop:
            return replace(loop, mode=Mode.UNROLL, copies=constant(loop.extent) or 1)

        why = (
            f"it needs a plain loop of a fixed extent up to {MOST_UNROLLED}, such as a split makes"
        )
        self._mark(directive, is_legal, why, unrolled)

    def parallel(self, directive: Directive) -> None:
        def is_legal(loop: Loop) -> bool:
            return loop.order is Order.FREE and loop.mode is not Mode.UNROLL

        why = "threads need independent iterations (without a schedule, long reductions are shared)"
        self._mark(directive, is_legal, why, lambda loop: replace(loop, parallel=True))

    def _mark(
        self,
        directive: Directive,
        is_legal: Callable[[Loop], bool],
        why: str,
        mark: Callable[[Loop], Loop],
    ) -> None:
        at = self.find(directive, directive.args[0])
        if not is_legal(self.loops[at]):
            legal = choices(f"the loops that `{directive.name}` can take", self._names(is_legal))
            raise refuse(directive, f"not on `{directive.args[0]}`: {why}", legal)
        self.loops[at] = mark(self.loops[at])

    def finished(self) -> list[Loop]:
        """The loops, with each limit folded into the innermost one that it mentions."""
        done = list(self.loops)
        for index, extent in self.limits:
            at = max(at for at, x in enumerate(done) if x.var in index.free | extent.free)
            loop = done[at]
            step = constant(slope(index, loop.var) or ZERO)
            if step and loop.var not in extent.free:
                room = sub(extent, polynomial(index).split(loop.var)[1].expr())
                done[at] = replace(loop, stop=call("min", loop.stop, ceildiv(room, step)))
            else:
                done[at] = replace(loop, when=call("and", loop.when, call("lt", index, extent)))
        return done


def _can_fuse(outer: Loop, inner: Loop) -> bool:
    named = not outer.var.is_outer_batch
    return named and outer.order is inner.order and outer.var not in inner.control


@dataclass(frozen=True)
class _Signature:
    usage: str
    kinds: tuple[type, ...] | None
    apply: Callable[[Nesting, Directive], None] = lambda nesting, directive: None


_SIGNATURES = {
    "compute_at": _Signature("consumer, axis", (str, str)),
    "compute_root": _Signature("", ()),
    "compute_inline": _Signature("", ()),
    "split": _Signature("axis, outer, inner, factor", (str, str, str, int), Nesting.split),
    "fuse": _Signature("a, b, fused", (str, str, str), Nesting.fuse),
    "reorder": _Signature("axis, axis, ...", None, Nesting.reorder),
    "vectorize": _Signature("axis", (str,), Nesting.vectorize),
    "unroll": _Signature("axis", (str,), Nesting.unroll),
    "parallel": _Signature("axis", (str,), Nesting.parallel),
}


def is_placement(directive: Directive) -> bool:
    return directive.name.startswith("compute_")


def directives_of(program: Program, stage: Stage) -> list[Directive]:
    """Those on any of its results. One that merely repeats another for a sibling is dropped."""
    mine: dict[tuple[object, ...], Directive] = {}
    for directive in program.schedule:
        if directive.tensor in written(stage):
            first = mine.get(key := (directive.name, *directive.args))
            if first is None or (directive.name == "reorder" and first.tensor == directive.tensor):
                mine[key if first is None else (len(mine),)] = directive
    return list(mine.values())


def check_directives(program: Program) -> None:
    """The faults that show without building any loop."""
    results = [name for stage in program.stages for name in written(stage)]
    for directive in program.schedule:
        _check_form(directive)
        for name in (directive.tensor, *directive.args[: directive.name == "compute_at"]):
            if name not in results:
                raise refuse(
                    directive, f"no stage computes `{name}`", choices("the results", results)
                )
    for stage in program.stages:
        _check_dependences(program, stage, directives_of(program, stage))
        _check_agreement(program, stage, directives_of(program, stage))


def why_fixed(program: Program, stage: Stage) -> str | None:
    """What keeps the stage from being computed anywhere else, if anything does."""
    if stage.turns:
        return stage.turns[-1].reason
    if has_sort(stage):
        return "one sort serves all its ranks"
    names = (x for x in (*written(stage), *sorted(tensors_read(stage))) if x in program.tensors)
    changing = (
        f"`{own_name(x)}` is made step by step" for x in names if program.tensors[x].mutable
    )
    return next(changing, None)


def _check_dependences(program: Program, stage: Stage, mine: list[Directive]) -> None:
    ordered = {turn.var.name: turn.reason for turn in stage.turns}
    if isinstance(stage, Update):
        ordered |= {axis.var.name: meeting(stage) for axis in ordered_axes(stage)}
    for directive in (x for x in mine if x.name != "compute_root"):
        if is_placement(directive) or has_sort(stage):
            if reason := why_fixed(program, stage):
                raise refuse(
                    directive, f"`{directive.tensor}` stays as it is: {reason}", "remove this line"
                )
        elif name := next((x for x in directive.args if x in ordered), None):
            legal = (axis.var.name for axis in stage.axes if axis.var.name not in ordered)
            help = choices("the loops whose iterations are independent", legal)
            raise refuse(directive, f"`{name}` must run in order: {ordered[str(name)]}", help)


def _check_form(directive: Directive) -> None:
    signature = _SIGNATURES.get(directive.name)
    if signature is None:
        near = difflib.get_close_matches(directive.name, _SIGNATURES, n=1)
        help = f"did you mean `{near[0]}`?" if near else choices("the directives", _SIGNATURES)
        raise refuse(directive, "there is no such directive", help)
    kinds = signature.kinds if signature.kinds is not None else (str,) * max(len(directive.args), 2)
    if tuple(map(type, directive.args)) != kinds:
        help = f"write `{directive.tensor}.{directive.name}({signature.usage})`"
        raise refuse(directive, "these are not its arguments", help)


def _check_agreement(program: Program, stage: Stage, mine: list[Directive]) -> None:
    places = [directive for directive in mine if is_placement(directive)]
    orders = [directive for directive in mine if directive.name == "reorder"]
    clashes = places[1:] + [d for d in orders if d.tensor != orders[0].tensor]
    if clashes:
        first = places[0] if places[1:] else orders[0]
        problem = f"it conflicts with `{first.name}` on `{first.tensor}`"
        help = choices("keep one, since a directive moves the whole stage", written(stage))
        raise refuse(clashes[0], problem, help)
    if not places or places[0].name == "compute_root":
        return
    for name in written(stage):
        if program.tensors[name].role is Role.OUTPUT:
            problem = f"the stage computes the output `{name}`, which is needed in full"
            raise refuse(places[0], problem, "the only place for it is `compute_root()`")
    if places[0].name == "compute_inline":
        users = [
            d for d in program.schedule if d.name == "compute_at" and d.args[0] in written(stage)
        ]
        for other in (d for d in mine + users if d is not places[0]):
            problem = f"`{places[0].tensor}` is inlined, so it has no loops"
            raise refuse(other, problem, "remove this line, or the `compute_inline()`")
