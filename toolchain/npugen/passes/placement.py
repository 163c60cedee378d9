"""Building the loop nest: each stage at the root, or inside the loop that `compute_at` names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from npugen.ir.arith.algebra import ZERO, add, call, is_tame, replace_in, sub
from npugen.ir.arith.intervals import bound, greatest
from npugen.ir.arith.prover import in_range, proves
from npugen.ir.expr import TRUE, Axis, Expr, Kind, Turn, Var
from npugen.ir.program import Directive, Program, Result, Role, Stage, tensors_read, written
from npugen.loops.arguments import STORE_IS_NEW
from npugen.loops.blocks import changed_in, loops, nodes, redirected, rename, transform
from npugen.loops.nest import (
    Allocate,
    Block,
    Buffer,
    Load,
    Loop,
    Mode,
    Order,
    Statement,
    Store,
    load,
)
from npugen.loops.plan import CheckStage, Plan, Product, Tile
from npugen.loops.refusals import choices, refuse
from npugen.passes.nesting import directives_of, is_placement, why_fixed
from npugen.passes.stage_loops import stage_nest, to_loads


def reverse_loops(plan: Plan) -> Plan:
    """From here on, every loop counts upwards."""

    def rule(loop: Statement) -> Iterator[Statement]:
        if isinstance(loop, Loop) and loop.descending:
            mirrored = {loop.var: sub(add(loop.start, sub(loop.stop, 1)), loop.var)}
            loop = replace(loop, body=rename(loop.body, mirrored), descending=False)
        yield loop

    return replace(plan, body=transform(plan.body, rule))


def place_stages(plan: Plan) -> Plan:
    placer = _Placer(plan)
    for stage in reversed(placer.stages):
        placer.place(stage)
    _check_nesting(plan.program, placer.body, None)
    return replace(plan, body=placer.body)


def _buffers_of(program: Program, stretches: bool = False) -> dict[str, Buffer]:
    buffers: dict[str, Buffer] = {}
    once = [x for x in program.stages if x.when is STORE_IS_NEW]
    later = {name for x in program.stages if x not in once for name in tensors_read(x)}
    kept = later.intersection(name for x in once for name in written(x))
    # Sizes may read list attributes and inputs, whose own sizes read nothing that comes later.
    for tensor in sorted(program.tensors.values(), key=lambda t: any(x.operands for x in t.shape)):
        shape = tuple(to_loads(size, buffers) for size in tensor.shape)
        marks = stretches and tensor.broadcast, tensor.mutable, tensor.name in kept
        buffers[tensor.name] = Buffer(
            tensor.dtype, tensor.name, Kind.POINTER, 0, tensor.role, shape, tensor.format, *marks
        )
    return buffers


class _Placer:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.stages = list(_with_pieces_joined(plan))
        self.buffers = _buffers_of(plan.program, plan.stretches)
        self.body: Block = ()
        self.owners: dict[Var, tuple[str, ...]] = {}
        self.wishes = self._wishes()

    def _wishes(self) -> dict[Stage, Directive]:
        """Where each stage should go. Those between a placed stage and its consumer follow it."""
        wishes: dict[Stage, Directive] = {}
        for stage in (stage for stage in self.stages if not isinstance(stage, CheckStage)):
            places = [d for d in directives_of(self.plan.program, stage) if is_placement(d)]
            used = tensors_read(stage)
            followed = [wish for other, wish in wishes.items() if used & set(written(other))]
            followed = followed if why_fixed(self.plan.program, stage) is None else []
            for wish in places or [d for d in followed if d.args[0] not in written(stage)]:
                if wish.name == "compute_at":
                    wishes.setdefault(stage, wish)
        return wishes

    def place(self, stage: Stage) -> None:
        directives = directives_of(self.plan.program, stage)
        site = self._site(stage) if stage in self.wishes else None
        region = self._region(stage, site) if site else {}
        own = [directive for directive in directives if not is_placement(directive)]
        nest = stage_nest(stage, self.buffers, own, region, site or ())
        if site or self.plan.is_scheduled(stage):
            nest = transform(
                nest, lambda x: [replace(x, pinned=True) if isinstance(x, Loop) else x]
            )
        if isinstance(stage, Product):
            marked = partial(replace, mode=Mode.TENSOR, pinned=True)
            nest = transform(nest, lambda x: [marked(x) if isinstance(x, Loop) else x])
        self.owners |= dict.fromkeys((loop.var for loop in loops(nest)), written(stage))
        self.owners |= dict.fromkeys((turn.var for turn in stage.turns), ())
        if site is None:
            self.body = self._in_turns(nest, stage.turns, self.body)
            return

        homes = [Allocate(self.buffers[name], ()) for name in written(stage)]

        def insert(statement: Statement) -> Iterator[Statement]:
            if isinstance(statement, Loop) and statement == site[-1]:
                statement = replace(statement, body=(*homes, *nest, *statement.body))
            yield statement

        self.body = transform(self.body, insert)
        for name in written(stage):
            result = next(result for result in stage.results if result.tensor == name)
            self._shrink(result, region, [loop.axis for loop in site])

    def _in_turns(self, nest: Block, turns: Sequence[Turn], later: Block) -> Block:
        """`nest` before `later`, whose first loops may be the same ones."""
        if not turns:
            return nest + later
        if later and isinstance(later[0], Loop) and later[0].var is turns[0].var:
            loop, later = later[0], later[1:]
        else:
            start, stop = (to_loads(x, self.buffers) for x in (turns[0].start, turns[0].stop))
            loop = Loop(turns[0].var, start, stop, (), Order.KEPT, reason=turns[0].reason)
            loop = replace(loop, descending=turns[0].backwards)
            if isinstance(turns[0], Tile):
                loop = replace(loop, order=Order.FREE, reason="")
        return (replace(loop, body=self._in_turns(nest, turns[1:], loop.body)), *later)

    def _site(self, stage: Stage) -> list[Loop] | None:
        """The loops down to the wished one, which must enclose every read of the stage."""
        wish, names = self.wishes[stage], written(stage)
        is_own = wish.tensor in names
        elsewhere = (other for other in self.stages if other is not stage)
        shared = set(names) & {name for other in elsewhere for name in written(other)}
        local = all(self.buffers[name].role is Role.LOCAL for name in names)
        path = _enclosing(self.body, {self.buffers[name] for name in names}) if local else []
        path = list(takewhile(lambda loop: self.owners[loop.var], path))
        for at, loop in enumerate(path if not shared else ()):
            if wish.args[0] in self.owners[loop.var] and loop.var.name == wish.args[1]:
                return path[: at + 1]
        if not is_own:
            return None
        if shared:
            problem = f"`{shared.pop()}` is assigned in pieces that cannot share one loop nest"
            raise refuse(wish, problem, "use `compute_root()` or `compute_inline()`")
        legal = [
            f"compute_at({self.owners[loop.var][0]}, {loop.var.name})"
            for loop in path
            if loop.var.name == "..." or "." not in loop.var.name
        ]
        problem = (
            f"`{wish.args[0]}` has no loop `{wish.args[1]}` around all the reads of `{names[0]}`"
        )
        help = choices("the legal places", [*legal, "compute_root()", "compute_inline()"])
        raise refuse(wish, problem, help)

    def _region(self, stage: Stage, site: list[Loop]) -> dict[Var, tuple[Expr, Expr]]:
        """The start and extent of each axis that one iteration of the site needs only part of."""
        inner = [loop.axis for loop in loops(site[-1].body)]
        unknown = changed_in(site[-1].body)
        unknown |= {self.buffers[name] for name in written(stage)}
        known = [*self.plan.facts, *(fact for loop in site for fact in in_range(loop.axis))]
        found = [node for node in nodes(site[-1].body) if isinstance(node, Load)]
        region = {}
        for axis in stage.axes:
            subscripts = [
                node.subscripts[result.subscripts.index(axis.var)]
                for result in stage.results
                for node in found
                if node.buffer is self.buffers[result.tensor]
            ]
            size = to_loads(axis.stop, self.buffers)
            first, last = (_extreme(subscripts, inner, unknown, upper) for upper in (False, True))
            if first is None or last is None or (not is_tame(size) and first is not last):
                continue
            start = first if proves(known, call("ge", first, 0)) else call("max", first, 0)
            stop = add(last, 1)
            stop = stop if proves(known, call("lt", last, size)) else call("min", stop, size)
            region[axis.var] = start, sub(stop, start)
        return region

    def _shrink(
        self, result: Result, region: dict[Var, tuple[Expr, Expr]], around: list[Axis]
    ) -> None:
        old = self.buffers[result.tensor]
        starts, shape = [], []
        for subscript, size in zip(result.subscripts, old.shape, strict=True):
            start, extent = region.get(subscript, (ZERO, size))  # type: ignore[call-overload]
            starts.append(start)
            shape.append(_largest(extent, size, around))
        new = replace(old, shape=tuple(shape))

        def moved(access: Load | Store) -> Load | None:
            return load(new, *map(sub, access.subscripts, starts)) if access.buffer is old else None

        before, after = Allocate(old, ()), Allocate(new, new.shape)
        self.body = transform(redirected(self.body, moved), lambda x: [after if x == before else x])
        self.buffers[result.tensor] = new


def _extreme(
    subscripts: Sequence[Expr], inner: Sequence[Axis], unknown: frozenset[Var], upper: bool
) -> Expr | None:
    best: Expr | None = None
    for subscript in subscripts:
        end = bound(subscript, inner, upper=upper)
        # A region must not depend on data, which may itself be computed somewhere inside.
        if (
            end is None
            or not is_tame(end)
            or end.free & unknown
            or any(x.is_data for x in end.free)
        ):
            return None
        best = end if best is None else call("max" if upper else "min", best, end)
    return best


def _largest(extent: Expr, size: Expr, around: Sequence[Axis]) -> Expr:
    """A size for the buffer that serves every iteration."""
    most = greatest(extent, around, lambda var: var in size.free or not var.is_data)
    if most is None:
        return size
    # A fixed size lets a small buffer live in registers.
    fixed = greatest(most, (), lambda var: False)
    return fixed if fixed is not None else call("min", most, size)


def _enclosing(block: Block, buffers: set[Buffer]) -> list[Loop]:
    """The loops, from the outside in, that hold every mention of `buffers`."""
    users = [statement for statement in block if not statement.mentions.isdisjoint(buffers)]
    if len(users) != 1 or any(not expr.free.isdisjoint(buffers) for expr in users[0].exprs):
        return []
    inside = _enclosing(users[0].children, buffers)
    return [users[0], *inside] if isinstance(users[0], Loop) else inside


def _with_pieces_joined(plan: Plan) -> Iterator[Stage]:
    """A directive names a tensor, so consecutive pieces of a scheduled one become one stage."""
    held: Stage | None = None
    for stage in plan.program.stages:
        if held is not None and plan.is_scheduled(stage) and _continues(held, stage):
            same = {mine.var: its.var for mine, its in zip(stage.axes, held.axes, strict=True)}
            results = (
                Result(
                    r.tensor,
                    tuple(replace_in(s, same) for s in r.subscripts),
                    replace_in(r.value, same),
                )
                for r in stage.results
            )
            held = replace(held, results=(*held.results, *results))
            continue
        if held is not None:
            yield held
        held = stage
    if held is not None:
        yield held


def _continues(first: Stage, second: Stage) -> bool:
    names = set(written(first))
    same_axes = [(a.var.name, a.stop) for a in first.axes] == [
        (a.var.name, a.stop) for a in second.axes
    ]
    independent = names.isdisjoint(tensors_read(second))
    is_plain = all(type(x) is Stage and (x.turns, x.when) == ((), TRUE) for x in (first, second))
    return is_plain and same_axes and independent and names == set(written(second))


def _check_nesting(program: Program, block: Block, vector: Loop | None) -> None:
    for statement in block:
        inside = vector
        if isinstance(statement, Loop):
            if vector is not None and (statement.mode is Mode.VECTOR or statement.parallel):
                name = "vectorize" if statement.mode is Mode.VECTOR else "parallel"
                directive = next(
                    d for d in program.schedule if (d.name, *d.args) == (name, statement.var.name)
                )
                problem = (
                    f"`{statement.var.name}` is inside the vectorised loop `{vector.var.name}`"
                )
                raise refuse(directive, problem, "remove one of the two, or reorder the loops")
            inside = statement if statement.mode is Mode.VECTOR else vector
        _check_nesting(program, statement.children, inside)
