"""One assignment as a stage: a map or a reduction, a recurrence, or an update."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from npugen.ir import numbers
from npugen.ir.arith.algebra import ZERO, is_fixed
from npugen.ir.arith.polynomial import polynomial
from npugen.ir.expr import (
    BATCH_INDEX,
    BATCH_SIZE,
    TRUE,
    Axis,
    Call,
    Expr,
    Read,
    Turn,
    Var,
    integer,
    substitute,
)
from npugen.ir.extents import UNKNOWN, check_ranges, inferred_extent
from npugen.ir.ledger import Birth, Ledger, Target
from npugen.ir.numbers import INT64, Value
from npugen.ir.order import Use, find_order, undecided, uses_of
from npugen.ir.printer import format_expr
from npugen.ir.program import Result, Role, Stage, Tensor, Update, map_stage, own_name, tensors_read
from npugen.ir.reader import Reader
from npugen.ir.scope import FollowOn, Scope
from npugen.ir.syntax import bare_names, integer_literal, is_ellipsis, items, names_in, split_target
from npugen.ir.translate import CONSTANTS, check_size
from npugen.spec import limits
from npugen.spec.diagnostics import Report, SpecError, suggest


class Assignment:
    """`conditions` are those of the enclosing `if` statements."""

    def __init__(self, ledger: Ledger, conditions: Sequence[ast.expr], report: Report) -> None:
        self.ledger, self.conditions, self.report = ledger, conditions, report
        self.formula, self.scope = ledger.formula, ledger.scope
        self.reader = Reader(self.formula, self.scope)

    def stage(self, statement: ast.Assign, is_augmented: bool = False) -> Stage:
        nodes = items(statement.targets[0])
        updates = [self._is_update(node, is_augmented) for node in nodes]
        firsts = {
            x: self._first(x) for x, updating in zip(nodes, updates, strict=True) if not updating
        }
        made = [target for target in firsts.values() if target.name != "_"]
        if any(updates) and not made:
            if is_augmented and self._sums_over_batch(statement):
                self.reader.batch_index()
            self._enter_free_indices([*nodes, *self.conditions, *[statement.value] * is_augmented])
        expected = self._expect(made, statement.value)
        when = numbers.literal(True)
        for condition in self.conditions:
            when = numbers.logical("and", when, self.reader.value(condition))
            self.reader.guards = [*self.reader.guards, when.expr]
        targets = [firsts.get(node) or self._updated(node) for node in nodes]
        values = self._values(statement, len(targets))
        for access in self.reader.accesses:
            self.ledger.check_assigned(access)
        pairs = [pair for pair in zip(targets, values, strict=True) if pair[0].name != "_"]
        axes = self._axes([target for target, _ in pairs], made) if pairs else ()
        check_ranges(self.reader, (*self.scope.turns, *axes), self.report)
        extents: dict[Expr, Expr] = {x.var: x.stop for x in axes}
        extents |= {x.var: x.stop for x in self.scope.turns if x.start is ZERO and is_fixed(x.stop)}
        results = tuple(self.ledger.result(*pair, extents, self.reader.rules) for pair in pairs)
        for target in made:
            self._check_filled(target)
        for name in expected:
            self.ledger.arrive(name)
        span, turns = self.formula.span(statement), self.scope.turns
        if not any(updates):
            results = tuple(_where(when.expr, result) for result in results)
            return self._in_order(Stage(axes, results, span, turns), made)
        if made and when.expr is not TRUE:
            message, help = "this line both makes a tensor and updates one", "use two lines"
            raise self.formula.error("bad-target", message, made[0].node, help)
        return self._in_order(Update(axes, results, span, turns, when.expr), made)

    def _values(self, statement: ast.Assign, count: int) -> tuple[Value, ...]:
        values = self.reader.values(statement.value)
        if len(values) != count:
            message = f"there are {count} on the left, but {len(values)} on the right"
            help = "give each value a target; `_` discards one"
            raise self.formula.error("value-count", message, statement, help)
        check_size((x.expr for x in values), self.formula.span(statement), limits.STAGE_OPERATIONS)
        return values

    # Targets

    def _is_update(self, node: ast.expr, is_augmented: bool) -> bool:
        name, written = split_target(node)
        if name is None:
            message = f"{self.formula.quote(node)} cannot be assigned"
            raise self.formula.error("bad-target", message, node, "write `y[i, j]` or a bare name")
        scope = self.scope
        if name in (*scope.scalars, *scope.counters, *scope.operator.inputs, *scope.operator.attrs):
            giver = "its loop" if name in scope.counters else "the caller"
            message = f"`{name}` is given by {giver}, so it cannot be assigned"
            raise self.formula.error("bad-target", message, node, "give the result a new name")
        if name == "out":
            help = "rename it: `out=` is how a call passes its output arrays"
            raise self.formula.error("reserved-name", "`out` is reserved", node, help)
        if len(written) > limits.RANK + 1 or any(map(is_ellipsis, written[1:])):
            message = f"a tensor has at most {limits.RANK} axes, after one leading `...`"
            raise self.formula.error("rank-mismatch", message, node, "name the other axes")
        if name in scope.failed:
            raise FollowOn
        if is_whole := self.ledger.is_whole(scope.resolved(name)):
            self.reader.check_rank(node, scope.tensors[scope.resolved(name)], written)
        elif is_augmented:
            raise self._not_whole(node, name)
        return is_whole

    def _not_whole(self, node: ast.expr, name: str) -> SpecError:
        message = (
            f"{self.formula.quote(node)} is an update, but `{name}` is not yet assigned in full"
        )
        help = (
            f"start with a line such as `{name}[i] = 0`, outside any loop or `if` that updates it"
        )
        return self.formula.error("unassigned", message, node, help)

    def _updated(self, node: ast.expr) -> Target:
        element = self.reader.value(node).expr
        assert isinstance(element, Read)
        return Target(element.tensor, element.subscripts, node, is_update=True)

    def _sums_over_batch(self, statement: ast.Assign) -> bool:
        """Only a sum may take in all of `...`, whose elements have no order."""
        reached: list[ast.AST] = [statement, *self.conditions]
        for node in (x for each in reached for x in ast.walk(each)):
            if is_ellipsis(node):
                return isinstance(getattr(statement.value, "op", None), ast.Add | ast.Sub)
            called = isinstance(node, ast.Name) and self.scope.definitions.get(node.id)
            reached += [called] if called and called not in reached else []
        return False

    def _enter_free_indices(self, nodes: Iterable[ast.expr]) -> None:
        for node in (nodes := list(nodes)):
            if any(map(is_ellipsis, split_target(node)[1])):
                self.reader.batch_index()
        for name in free_indices(nodes, self.scope):
            self.reader.new_index(name)

    def _first(self, node: ast.expr) -> Target:
        own, written = split_target(node)
        name, scope = self.scope.resolved(own or ""), self.scope
        if (shape := self.ledger.known_shape(name)) is not None:
            self.reader.check_rank(node, Tensor(name, Role.LOCAL, INT64, shape), written)
        target = Target(name, tuple(self._position(at, node) for at in written), node)
        indices = [at for at in target.subscripts if isinstance(at, Var)]
        if len(set(indices)) < len(indices):
            message = "an index stands twice on the left, which leaves elements unassigned"
            help = "use two indices, as in `y[i, j] = x[i] if i == j else 0`"
            raise self.formula.error("bad-target", message, node, help)
        # It outlasts the innermost loops, as far as their turns fill it.
        filling = takewhile(lambda turn: turn.var in indices, reversed(scope.turns))
        here = Birth(len(scope.turns) - len(list(filling)), len(self.conditions))
        birth = here if name == "_" else self.ledger.births.setdefault(name, here)
        is_outer = any(turn.var in indices for turn in scope.turns[: birth.loops])
        if birth.conditions < here.conditions or is_outer:
            raise self._not_whole(node, own_name(name))
        return target

    def _position(self, node: ast.expr, target: ast.expr) -> Expr:
        reader = self.reader
        if is_ellipsis(node):
            return reader.batch_index()
        if isinstance(node, ast.Name) and node.id not in reader.names:
            if self.scope.is_number(node.id):
                message = f"`{node.id}` is a size, an attribute or a scalar, not an index"
                help = "use a new index; or assign the whole tensor first, and then update it here"
                raise self.formula.error("duplicate-name", message, node, help)
            return reader.new_index(node)
        if isinstance(node, ast.Name) and isinstance(known := reader.names[node.id].expr, Var):
            return known
        if (position := integer_literal(node)) is not None:
            if not 0 <= position < 2**31:
                help = "positions count from 0, and negative ones do not wrap"
                raise self.formula.error("out-of-range", "no axis has this position", node, help)
            return integer(position)
        if isinstance(node, ast.Slice):
            raise reader.unsupported(node)
        raise self._not_whole(target, split_target(target)[0] or "")

    def _expect(self, made: list[Target], value: ast.expr) -> list[str]:
        """Lets the value read the tensors that it makes."""
        axes: dict[str, list[bool]] = {}
        expected, mentioned = [], names_in(value, *self.scope.definitions.values())
        for target in made:
            own = [subscript is BATCH_INDEX for subscript in target.subscripts]
            if axes.setdefault(target.name, own) != own:
                message = f"`{own_name(target.name)}` has other axes earlier on this line"
                raise self.formula.error("rank-mismatch", message, target.node, "make them alike")
            is_new = target.name not in self.ledger.awaited
            if is_new and target.subscripts and own_name(target.name) in mentioned:
                self.ledger.expect(target.name, split_target(target.node)[1], Birth())
                expected.append(target.name)
        return expected

    def _check_filled(self, target: Target) -> None:
        shape, name = self.scope.tensors[target.name].shape, own_name(target.name)
        for turn in self.scope.turns[self.ledger.births[target.name].loops :]:
            self.ledger.findings.mutable.add(target.name)
            sizes = [n for at, n in zip(target.subscripts, shape, strict=True) if at is turn.var]
            is_known = bool(sizes) and turn.start is ZERO and is_fixed(turn.stop)
            if not is_known or (
                sizes[0] is not UNKNOWN and polynomial(sizes[0]) != polynomial(turn.stop)
            ):
                message = f"the loop over `{turn.var.name}` may leave `{name}` partly unassigned"
                help = "let the loop run over a whole axis of it, or assign it before the loop"
                raise self.formula.error("unassigned", message, target.node, help)

    # Axes

    def _axes(self, targets: list[Target], made: list[Target]) -> tuple[Axis, ...]:
        indices = self.reader.indices
        for target in made:
            if not set(indices) <= set(target.subscripts):
                message = "the results of one assignment must have the same indices"
                raise self.formula.error(
                    "bad-target", message, target.node, "assign them on separate lines"
                )
        order = [x for x in made[0].subscripts if x in indices] if made else indices
        return tuple(
            Axis(x, ZERO, self._extent(x, targets, made)) for x in order if isinstance(x, Var)
        )

    def _extent(self, index: Var, targets: list[Target], made: list[Target]) -> Expr:
        if index is BATCH_INDEX and any(t.is_batched for t in self.scope.tensors.values()):
            return BATCH_SIZE
        shapes = ((self.ledger.known_shape(x.name), x) for x in made if index is not BATCH_INDEX)
        sizes = ((shape[x.subscripts.index(index)], x) for shape, x in shapes if shape)
        known = [pair for pair in sizes if pair[0] is not UNKNOWN]
        for size, target in known[1:]:
            if polynomial(size) != polynomial(known[0][0]):
                message = (
                    f"`{index.name}` runs over {format_expr(known[0][0])} in "
                    f"`{own_name(known[0][1].name)}`, but over {format_expr(size)} in "
                    f"`{own_name(target.name)}`"
                )
                help = "assign them on separate lines"
                raise self.formula.error("extent-conflict", message, target.node, help)
        if extent := known[0][0] if known else inferred_extent(index, self.reader):
            return extent
        if not made:
            message = f"`{index.name}` is no known name, and addresses no axis plainly as an index"
            help = suggest(
                index.name, self.scope.scalars, f"write `for {index.name} in N:` above it"
            )
            raise self.formula.error("unknown-extent", message, targets[0].node, help)
        if index is BATCH_INDEX or len(self.ledger.written[own_name(made[0].name)]) < 2:
            raise self.ledger.unknown_extent(index.name, made[0].name, made[0].node)
        place = made[0].name, made[0].subscripts.index(index)
        return self.ledger.findings.extents.get(place, UNKNOWN)

    # Order

    def _in_order(self, stage: Stage, made: list[Target]) -> Stage:
        """A recurrence gets turns for the axes that it runs along."""
        own = [x for x in stage.results if any(x.tensor == target.name for target in made)]
        if tensors_read(stage).isdisjoint(x.tensor for x in own):
            return stage
        uses = list(uses_of(stage, own, self.scope))
        if (turns := self._order_for(uses, stage)) is None:
            raise self._no_order(uses, stage)
        self.ledger.findings.mutable.update(use.result.tensor for use in uses)
        counters = {turn.var: self.scope.new_counter(turn.var.name) for turn in turns}
        turns = [replace(turn, var=counters[turn.var]) for turn in turns]
        axes = tuple(axis for axis in stage.axes if axis.var not in counters)
        stage = map_stage(stage, partial(substitute, values=counters))
        return replace(stage, axes=axes, turns=(*stage.turns, *turns))

    def _order_for(self, uses: list[Use], stage: Stage) -> list[Turn] | None:
        left = undecided(uses, stage.turns)
        # The order of an update's axes is the one that it is written in.
        axes = () if isinstance(stage, Update) else stage.axes
        return (
            None
            if left is None
            else find_order(left, [x for x in axes if x.var is not BATCH_INDEX])
        )

    def _no_order(self, uses: list[Use], stage: Stage) -> SpecError:
        alone = [use for use in uses if self._order_for([use], stage) is None]
        node = next(x.node for x in self.reader.accesses if x.read is (alone or uses)[-1].read)
        reason = "it may be the very element that is assigned, or lie on either side of it"
        if not alone:
            reason = f"it needs another direction than `{format_expr(uses[0].read)}`"
        message = (
            f"no order is known to assign {self.formula.quote(node)} before it is read: {reason}"
        )
        help = "read on one side only, as in `y[t - 1] if t > 0 else 0`, or update in a `for` loop"
        return self.formula.error("no-order", message, node, help)


def free_indices(nodes: Iterable[ast.expr], scope: Scope) -> list[ast.Name]:
    """The names that can only be indices, each where it first stands."""
    found: dict[str, ast.Name] = {}
    for name in (name for node in nodes for name in bare_names(node)):
        if name.id in scope.failed:
            raise FollowOn
        if not (scope.is_number(name.id) or name.id in (*scope.counters, *CONSTANTS, "_")):
            found.setdefault(name.id, name)
    return list(found.values())


def _where(condition: Expr, result: Result) -> Result:
    """A local that is made under an `if` is read only there, so elsewhere any value will do."""
    if condition is TRUE:
        return result
    dtype = result.value.dtype
    value = Call(dtype, "select", (condition, result.value, numbers.constant(0, dtype)))
    return replace(result, value=value)
