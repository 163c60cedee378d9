"""Which elements a formula has assigned so far, and the types and shapes of its locals."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from npugen.ir import pieces
from npugen.ir.expr import BATCH_SIZE, Const, Expr, Read, integer
from npugen.ir.extents import UNKNOWN
from npugen.ir.numbers import Value
from npugen.ir.program import Result, Role, Tensor, own_name
from npugen.ir.promotion import Type, widened
from npugen.ir.reader import Access
from npugen.ir.rules import Rules
from npugen.ir.scope import Scope
from npugen.ir.syntax import Formula, assigned_names, integer_literal, is_ellipsis, split_target
from npugen.ir.translate import written_size
from npugen.runtime.dtypes import DType
from npugen.spec.diagnostics import Report, SpecError, nearest

# A scalar stage of at most this many nodes is written out in the requirements that use it.
_KNOWN_STAGE_NODES = 50


@dataclass
class Findings:
    """What later lines tell of earlier ones. A formula is compiled again until nothing is new.

    `wide` has the narrow outputs that are read while they are being made.
    """

    types: dict[str, Type] = field(default_factory=dict)
    extents: dict[tuple[str, int], Expr] = field(default_factory=dict)
    mutable: set[str] = field(default_factory=set)
    wide: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Target:
    """`name` is that of the tensor. An update's `subscripts` may be any integers."""

    name: str
    subscripts: tuple[Expr, ...]
    node: ast.expr
    is_update: bool = False


@dataclass(frozen=True)
class Birth:
    """Inside how many loops and how many conditions a tensor lives."""

    loops: int = 0
    conditions: int = 0


class Ledger:
    def __init__(
        self,
        formula: Formula,
        scope: Scope,
        declared: Mapping[str, tuple[Expr, ...]],
        findings: Findings,
    ) -> None:
        self.formula, self.scope = formula, scope
        self.declared, self.findings = declared, findings
        self.assigned: dict[str, list[pieces.Piece]] = defaultdict(list)
        self.births = dict.fromkeys(scope.operator.outputs, Birth())
        # The tensors that an open loop or the present statement is filling, and their early reads.
        self.awaited: dict[str, list[Access]] = {}
        self.written: dict[str, list[ast.expr]] = defaultdict(list)
        self._widened = set(findings.types)
        self._readable: set[tuple[str, pieces.Piece]] = set()
        for statement in formula.statements:
            for name, node in assigned_names(statement):
                self.written[name].append(node)
        scope.targets.update(self.written.keys() - {"_"})

    def gap(self, name: str, region: pieces.Piece | None = None) -> pieces.Piece | None:
        shape = self.scope.tensors[name].shape
        return pieces.gap(region or (None,) * len(shape), self.assigned[name], shape)

    def is_whole(self, name: str) -> bool:
        return bool(self.assigned[name]) and self.gap(name) is None

    def known_shape(self, name: str) -> tuple[Expr, ...] | None:
        tensor = self.scope.tensors.get(name)
        return tensor.shape if tensor else self.declared.get(own_name(name))

    def expect(self, name: str, subscripts: Sequence[ast.expr], birth: Birth) -> None:
        """Lets a tensor be read before the assignment that makes it."""
        scope = self.scope
        self.awaited[name] = []
        self.births.setdefault(name, birth)
        if own_name(name) in scope.operator.outputs:
            scope.types[name] = Type(scope.tensors[name].dtype)
        elif name not in scope.tensors:
            sizes = (BATCH_SIZE if is_ellipsis(x) else UNKNOWN for x in subscripts)
            literals = [integer_literal(x) is not None for x in subscripts]
            self._declare(name, Type(DType.BOOL, weak=True), [*sizes], literals)

    def arrive(self, name: str) -> None:
        """The statement or loop that was to fill the tensor has ended."""
        for access in self.awaited.pop(name):
            self.check_assigned(access)

    def check_assigned(self, access: Access) -> None:
        tensor, region = (
            self.scope.tensors[access.read.tensor],
            pieces.piece_of(access.read.subscripts),
        )
        if tensor.role not in (Role.OUTPUT, Role.LOCAL) or (tensor.name, region) in self._readable:
            return
        missing = self.gap(tensor.name, region) if _inside(region, tensor.shape) else None
        if missing is None:
            self._readable.add((tensor.name, region))
        elif tensor.name in self.awaited:
            self.awaited[tensor.name].append(access)
        else:
            message = (
                f"{pieces.describe(own_name(tensor.name), missing)} is read before it is assigned"
            )
            raise self.formula.error(
                "unassigned", message, access.node, "assign it on an earlier line"
            )

    def result(
        self, target: Target, value: Value, extents: Mapping[Expr, Expr], rules: Rules
    ) -> Result:
        """Notes the assignment. `extents` has how far each index runs."""
        name, scope = target.name, self.scope
        output = scope.tensors[own_name(name)] if own_name(name) in scope.operator.outputs else None
        if output:
            scope.types[name] = Type(scope.tensors[name].dtype)
        else:
            self._settle(target, value, extents)
        dtype = scope.tensors[name].dtype
        if output and value.dtype.is_float and output.dtype.is_integer:
            value = rules.cast(value, output.dtype)  # It saturates at the output's own limits.
        expr = rules.converted(value, dtype)
        if target.is_update:
            self.findings.mutable.add(name)
        else:
            self._note_piece(target)
        is_constant = not (target.subscripts or scope.turns or name in self.findings.mutable)
        known = scope.for_caller(expr) if is_constant else None
        if known and written_size(known) <= _KNOWN_STAGE_NODES:
            scope.known_stages[Read(expr.dtype, name, ())] = known
        return Result(name, target.subscripts, expr)

    def end_block(self, loops: int, conditions: int) -> None:
        """The locals that live deeper than this end, and their names are free again."""
        for name, birth in list(self.births.items()):
            if birth.loops > loops or birth.conditions > conditions:
                del self.births[name]
                self.scope.aliases[own_name(name)] = f"again.{name}"

    def _note_piece(self, target: Target) -> None:
        name, piece = target.name, pieces.piece_of(target.subscripts)
        quoted = self.formula.quote(target.node)
        if not _inside(piece, self.scope.tensors[name].shape):
            message = f"{quoted} lies outside the shape of `{own_name(name)}`"
            raise self.formula.error("out-of-range", message, target.node, "count from 0")
        if any(pieces.overlap(piece, earlier) for earlier in self.assigned[name]):
            message = f"{quoted} is already assigned in part, and only a whole tensor is updated"
            help = "cover both cases on one line, as in `y[t] = x[t] + (y[t - 1] if t > 0 else 0)`"
            raise self.formula.error("reassigned", message, target.node, help)
        self.assigned[name].append(piece)

    def _settle(self, target: Target, value: Value, extents: Mapping[Expr, Expr]) -> None:
        """Declares a local, or notes what this assignment adds to its type and its shape."""
        name, scope = target.name, self.scope
        type = value.type if scope.is_weak(value) else scope.rules.strong(value.type)
        sizes = [extents.get(at, UNKNOWN) for at in target.subscripts]
        if name not in scope.tensors:
            self._declare(name, type, sizes, [isinstance(x, Const) for x in target.subscripts])
        earlier = scope.types[name]
        type = scope.rules.join(type, earlier)
        if name in self._widened:
            type = widened(earlier, type)
        if type != earlier:
            scope.types[name] = self.findings.types[name] = type
        tensor = scope.tensors[name] = replace(scope.tensors[name], dtype=type.dtype.wide)
        for axis, size in enumerate(sizes):
            if tensor.shape[axis] is UNKNOWN and size is not UNKNOWN:
                self.findings.extents.setdefault((name, axis), size)

    def _declare(self, name: str, type: Type, sizes: list[Expr], literals: list[bool]) -> None:
        inferred = (
            self._literal_extent(name, axis)
            if literals[axis]
            else self.findings.extents.get((name, axis), size)
            for axis, size in enumerate(sizes)
        )
        shape = self.declared.get(own_name(name)) or tuple(inferred)
        type = self.scope.types[name] = self.findings.types.get(name, type)
        self.scope.tensors[name] = Tensor(name, Role.LOCAL, type.dtype.wide, shape)

    def _literal_extent(self, name: str, axis: int) -> Expr:
        written = (split_target(node)[1] for node in self.written[own_name(name)])
        positions = [integer_literal(at[axis]) or 0 for at in written if axis < len(at)]
        return integer(min(max(positions) + 1, 2**31))

    def check_complete(self, report: Report) -> None:
        operator, scope = self.scope.operator, self.scope
        for name, spec in {**operator.outputs, **operator.locals}.items():
            # A statement with an error may have been meant to assign it.
            if name not in self.written and not spec.updates and not report.errors:
                near = nearest(name, self.written.keys() - operator.outputs.keys())
                help = f"rename `{near}` to it?" if near else "assign it in `compute`, or remove it"
                report.error("unassigned", f"`{name}` is never assigned", spec.place.key_span, help)
        for name in (name for name, parts in list(self.assigned.items()) if parts):
            nodes = self.written[own_name(name)]
            if own_name(name) in scope.failed or not nodes:
                continue
            if UNKNOWN in (shape := scope.tensors[name].shape) and not report.errors:
                index = split_target(nodes[0])[1][shape.index(UNKNOWN)]
                report.add(*self.unknown_extent(ast.unparse(index), name, nodes[0]).diagnostics)
            elif (missing := self.gap(name)) is not None:
                message = f"{pieces.describe(own_name(name), missing)} is never assigned"
                help = "assign every position; along an axis of varying size, use an index and `if`"
                report.error("unassigned", message, self.formula.span(nodes[-1]), help)

    def unknown_extent(self, index: str, tensor: str, node: ast.expr) -> SpecError:
        name = own_name(tensor)
        message = f"nothing on the right says how far `{index}` runs"
        help = f"declare the shape: `locals: {{{name}: {{shape: [...]}}}}`, with its sizes listed"
        if near := nearest(name, self.scope.operator.outputs.keys() - self.written.keys()):
            help = f"did you mean `{near}`?"
        return self.formula.error("unknown-extent", message, node, help)


def _inside(piece: pieces.Piece, shape: tuple[Expr, ...]) -> bool:
    return all(
        at is None or (at >= 0 and (not isinstance(size, Const) or at < size.value))
        for at, size in zip(piece, shape, strict=True)
    )
