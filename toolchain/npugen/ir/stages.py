"""The assignments of a formula as stages."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass, replace

from npugen.ir import numbers, pieces
from npugen.ir.arith.polynomial import polynomial
from npugen.ir.expr import BATCH_INDEX, BATCH_SIZE, Axis, Const, Expr, Read, Var, integer
from npugen.ir.extents import check_ranges, inferred_extent
from npugen.ir.numbers import Value
from npugen.ir.printer import format_expr
from npugen.ir.program import Result, Role, Stage, Tensor
from npugen.ir.promotion import Type, widened
from npugen.ir.scope import FollowOn, Reader, Scope
from npugen.ir.syntax import Formula, integer_literal, is_ellipsis, items
from npugen.ir.translate import check_size, written_size
from npugen.spec import limits
from npugen.spec.diagnostics import Report, SpecError, nearest

# A scalar stage of at most this many nodes is written out in the requirements that use it.
_KNOWN_STAGE_NODES = 50


@dataclass(frozen=True)
class _Target:
    name: str
    subscripts: tuple[Expr, ...]
    node: ast.expr

    @property
    def indices(self) -> list[Var]:
        return [subscript for subscript in self.subscripts if isinstance(subscript, Var)]


class Stages:
    """Compiles a formula into `scope`.

    A later piece of a local may have a wider type than an earlier one. `local_types` is then
    widened, and the caller compiles again with it.
    """

    def __init__(
        self,
        formula: Formula,
        scope: Scope,
        declared: dict[str, tuple[Expr, ...]],
        local_types: dict[str, Type],
        report: Report,
    ) -> None:
        self.formula, self.scope, self.report = formula, scope, report
        self.declared, self.local_types = declared, local_types
        self.widened = False
        self.widened_before = set(local_types)
        self.assigned: dict[str, list[pieces.Piece]] = defaultdict(list)
        self.readable: set[tuple[str, pieces.Piece]] = set()
        self.written: dict[str, list[ast.expr]] = defaultdict(list)
        for statement in formula.statements:
            for name, node in _assigned_names(statement):
                self.written[name].append(node)
        scope.targets.update(self.written.keys() - {"_"})

    def compile(self) -> tuple[Stage, ...]:
        stages = []
        for statement in self.formula.statements:
            try:
                with self.formula.pointing_at(statement):
                    stages.append(self._stage(statement))
            except (SpecError, FollowOn) as fault:
                self.report.add(*getattr(fault, "diagnostics", ()))
                names = {name for name, _ in _assigned_names(statement)}
                self.scope.failed |= names - self.scope.operator.inputs.keys()
        self._check_complete()
        return tuple(stage for stage in stages if stage.results)

    def _stage(self, statement: ast.stmt) -> Stage:
        assignment = self._assignment(statement)
        reader = Reader(self.formula, self.scope)
        targets = [self._target(node, reader) for node in items(assignment.targets[0])]
        kept = [target for target in targets if target.name != "_"]
        self._refuse_scans(assignment.value, kept)
        self._check_ranks_agree(kept)
        values = reader.values(assignment.value)
        if len(values) != len(targets):
            message = f"there are {len(targets)} on the left, but {len(values)} on the right"
            help = "give each value a target; `_` discards one"
            raise self.formula.error("value-count", message, statement, help)
        span = self.formula.span(statement)
        check_size((value.expr for value in values), span, limits.STAGE_OPERATIONS)
        self._check_reads_are_assigned(reader, kept)
        axes = self._axes(kept, reader) if kept else ()
        check_ranges(reader, axes, self.report)
        pairs = zip(targets, values, strict=True)
        results = [self._result(to, value, axes, reader) for to, value in pairs if to.name != "_"]
        return Stage(axes, tuple(results), span)

    def _assignment(self, statement: ast.stmt) -> ast.Assign:
        match statement:
            case ast.Assign([_]):
                return statement
            case ast.AugAssign():
                message = "scatters and updates in place are not supported yet"
                help = "gather instead, as in `y[b] = sum(1 for i in N if bin[i] == b)`"
                raise self.formula.error("not-supported", message, statement, help)
            case ast.For() | ast.While():
                help = "drop the loop: the indices on the left run over their axes by themselves"
            case ast.If():
                help = "choose inside the expression: `y[i] = a if condition else b`"
            case _:
                help = "write `y[i] = ...`, or `a[i], b[i] = ..., ...` for several results"
        message = "each line of a formula is one assignment"
        raise self.formula.error("bad-statement", message, statement, help)

    def _target(self, node: ast.expr, reader: Reader) -> _Target:
        name, written = _split_target(node)
        if name is None:
            message = f"{self.formula.quote(node)} cannot be assigned"
            raise self.formula.error("bad-target", message, node, "write `y[i, j]` or a bare name")
        tensor = self.scope.tensors.get(name)
        if name in self.scope.scalars or (tensor and tensor.role in (Role.INPUT, Role.LIST_ATTR)):
            message = f"`{name}` is given by the caller, so it cannot be assigned"
            raise self.formula.error("bad-target", message, node, "give the result a new name")
        if name == "out":
            help = "rename it: `out=` is how a call passes its output arrays"
            raise self.formula.error("reserved-name", "`out` is reserved", node, help)
        if len(written) > limits.RANK + 1 or any(map(is_ellipsis, written[1:])):
            message = f"a tensor has at most {limits.RANK} axes, after one leading `...`"
            raise self.formula.error("rank-mismatch", message, node, "name the other axes")
        if name in self.declared and not tensor:
            tensor = Tensor(name, Role.LOCAL, numbers.INT64, self.declared[name])
        if tensor:
            reader.check_rank(node, tensor, written)
        target = _Target(name, tuple(self._position(at, reader) for at in written), node)
        if len(set(target.indices)) < len(target.indices):
            message = "an index stands twice on the left, which leaves elements unassigned"
            help = "use two indices, as in `y[i, j] = x[i] if i == j else 0`"
            raise self.formula.error("bad-target", message, node, help)
        return target

    def _position(self, node: ast.expr, reader: Reader) -> Expr:
        if is_ellipsis(node):
            return reader.indices.setdefault("...", BATCH_INDEX)
        if isinstance(node, ast.Name):
            if self.scope.is_number(node.id):
                message = f"`{node.id}` is a size, an attribute or a scalar, not an index"
                help = f"use a new index, as in `y[i] = a if i == {node.id} else b`"
                raise self.formula.error("duplicate-name", message, node, help)
            return reader.indices.get(node.id) or reader.new_index(node)
        if (position := integer_literal(node)) is not None:
            if not 0 <= position < 2**31:
                help = "positions count from 0, and negative ones do not wrap"
                raise self.formula.error("out-of-range", "no axis has this position", node, help)
            return integer(position)
        if isinstance(node, ast.Slice):
            raise reader.unsupported(node)
        message = "a computed subscript on the left is a scatter, which is not supported yet"
        help = "put a plain index on the left and compute on the right, as in `y[i] = x[i - 1]`"
        raise self.formula.error("not-supported", message, node, help)

    def _refuse_scans(self, value: ast.expr, targets: list[_Target]) -> None:
        fresh = {target.name for target in targets if not self.assigned[target.name]}
        for node in ast.walk(value):
            if isinstance(node, ast.Subscript) and _split_target(node)[0] in fresh:
                raise self._scan(node)

    def _check_ranks_agree(self, targets: list[_Target]) -> None:
        axes: dict[str, list[bool]] = {}
        for target in targets:
            own = [subscript is BATCH_INDEX for subscript in target.subscripts]
            if axes.setdefault(target.name, own) != own:
                message = f"`{target.name}` has other axes earlier on this line"
                raise self.formula.error("rank-mismatch", message, target.node, "make them alike")

    def _scan(self, node: ast.expr) -> SpecError:
        message = "a stage that reads its own result is a scan, which is not supported yet"
        help = "reduce over what came before, as in `y[j] = sum(x[k] for k in range(j + 1))`"
        return self.formula.error("not-supported", message, node, help)

    def _check_reads_are_assigned(self, reader: Reader, targets: list[_Target]) -> None:
        for access in reader.accesses:
            tensor = self.scope.tensors[access.read.tensor]
            if tensor.role not in (Role.OUTPUT, Role.LOCAL):
                continue
            region = pieces.piece_of(access.read.subscripts)
            if (tensor.name, region) in self.readable or not _inside(region, tensor.shape):
                continue
            missing = pieces.gap(region, self.assigned[tensor.name], tensor.shape)
            if missing is not None and any(target.name == tensor.name for target in targets):
                raise self._scan(access.node)
            if missing is not None:
                message = f"{pieces.describe(tensor.name, missing)} is read before it is assigned"
                help = "assign it on an earlier line"
                raise self.formula.error("unassigned", message, access.node, help)
            self.readable.add((tensor.name, region))

    def _axes(self, targets: list[_Target], reader: Reader) -> tuple[Axis, ...]:
        for target in targets:
            if set(target.indices) != set(reader.indices.values()):
                message = "the results of one assignment must have the same indices"
                help = "assign them on separate lines"
                raise self.formula.error("bad-target", message, target.node, help)
        indices = targets[0].indices
        return tuple(Axis(i, integer(0), self._extent(i, targets, reader)) for i in indices)

    def _extent(self, index: Var, targets: list[_Target], reader: Reader) -> Expr:
        if index is BATCH_INDEX and any(t.is_batched for t in self.scope.tensors.values()):
            return BATCH_SIZE
        known = [
            (shape[target.subscripts.index(index)], target)
            for target in targets
            if (shape := self._known_shape(target.name)) and index is not BATCH_INDEX
        ]
        for size, target in known[1:]:
            if polynomial(size) != polynomial(known[0][0]):
                message = (
                    f"`{index.name}` runs over {format_expr(known[0][0])} in "
                    f"`{known[0][1].name}`, but over {format_expr(size)} in `{target.name}`"
                )
                help = "assign them on separate lines"
                raise self.formula.error("extent-conflict", message, target.node, help)
        if extent := known[0][0] if known else inferred_extent(index, reader):
            return extent
        name = targets[0].name
        message = f"nothing on the right says how far `{index.name}` runs"
        help = f"declare the shape: `locals: {{{name}: {{shape: [...]}}}}`, with its sizes listed"
        if near := nearest(name, self.scope.operator.outputs.keys() - self.written.keys()):
            help = f"did you mean `{near}`?"
        raise self.formula.error("unknown-extent", message, targets[0].node, help)

    def _known_shape(self, name: str) -> tuple[Expr, ...] | None:
        tensor = self.scope.tensors.get(name)
        return tensor.shape if tensor else self.declared.get(name)

    def _result(
        self, target: _Target, value: Value, axes: tuple[Axis, ...], reader: Reader
    ) -> Result:
        name, scope = target.name, self.scope
        if name in scope.operator.outputs:
            scope.types[name] = Type(scope.tensors[name].dtype)
        else:
            self._declare_local(target, value, axes)
        tensor, piece = scope.tensors[name], pieces.piece_of(target.subscripts)
        if not _inside(piece, tensor.shape):
            message = f"{self.formula.quote(target.node)} lies outside the shape of `{name}`"
            raise self.formula.error("out-of-range", message, target.node, "count from 0")
        if any(pieces.overlap(piece, earlier) for earlier in self.assigned[name]):
            message = f"{self.formula.quote(target.node)} is already assigned, in whole or in part"
            help = "each element is assigned once, so give the new value a new name"
            raise self.formula.error("reassigned", message, target.node, help)
        self.assigned[name].append(piece)
        expr = reader.rules.converted(value, tensor.dtype)
        known = None if target.subscripts else scope.for_caller(expr)
        if known and written_size(known) <= _KNOWN_STAGE_NODES:
            scope.known_stages[Read(expr.dtype, name, ())] = known
        return Result(name, target.subscripts, expr)

    def _declare_local(self, target: _Target, value: Value, axes: tuple[Axis, ...]) -> None:
        name, scope = target.name, self.scope
        type = value.type if scope.is_weak(value) else scope.rules.strong(value.type)
        earlier = scope.types.get(name) or self.local_types.get(name, type)
        type = scope.rules.join(type, earlier)
        if name in self.widened_before:
            type = widened(earlier, type)
        if name in scope.tensors:
            if type != scope.types[name]:
                self.local_types[name], self.widened = type, True
            scope.tensors[name] = replace(scope.tensors[name], dtype=type.dtype.wide)
        else:
            extents = {axis.var: axis.stop for axis in axes}
            shape = self.declared.get(name) or tuple(
                extents[at] if isinstance(at, Var) else self._literal_extent(name, axis)
                for axis, at in enumerate(target.subscripts)
            )
            scope.tensors[name] = Tensor(name, Role.LOCAL, type.dtype.wide, shape)
        scope.types[name] = type

    def _literal_extent(self, name: str, axis: int) -> Expr:
        written = (_split_target(node)[1] for node in self.written[name])
        positions = [integer_literal(at[axis]) or 0 for at in written if axis < len(at)]
        return integer(min(max(positions) + 1, 2**31))

    def _check_complete(self) -> None:
        operator, scope = self.scope.operator, self.scope
        for name, spec in {**operator.outputs, **operator.locals}.items():
            # A statement with an error may have been meant to assign it.
            if name not in self.written and not self.report.errors:
                near = nearest(name, self.written.keys() - operator.outputs.keys())
                help = f"rename `{near}` to it?" if near else "assign it in `compute`, or remove it"
                message = f"`{name}` is never assigned"
                self.report.error("unassigned", message, spec.place.key_span, help)
        for name, parts in self.assigned.items():
            if name in scope.failed or not parts:
                continue
            shape = scope.tensors[name].shape
            if (missing := pieces.gap((None,) * len(shape), parts, shape)) is not None:
                message = f"{pieces.describe(name, missing)} is never assigned"
                help = "assign every position; along an axis of varying size, use an index and `if`"
                span = self.formula.span(self.written[name][-1])
                self.report.error("unassigned", message, span, help)


def _inside(piece: pieces.Piece, shape: tuple[Expr, ...]) -> bool:
    return all(
        at is None or (at >= 0 and (not isinstance(size, Const) or at < size.value))
        for at, size in zip(piece, shape, strict=True)
    )


def _split_target(node: ast.expr) -> tuple[str | None, list[ast.expr]]:
    match node:
        case ast.Name(name):
            return name, []
        case ast.Subscript(ast.Name(name), subscripts):
            return name, items(subscripts)
    return None, []


def _assigned_names(statement: ast.stmt) -> list[tuple[str, ast.expr]]:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    nodes = [node for target in targets if target for node in items(target)]
    return [(name, node) for node in nodes if (name := _split_target(node)[0])]
