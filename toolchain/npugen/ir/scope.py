"""What names, subscripts and reductions mean inside an operator."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import count

from npugen.ir import numbers, reducers
from npugen.ir.expr import (
    BATCH_INDEX,
    BATCH_SIZE,
    TRUE,
    Axis,
    Call,
    Cast,
    Component,
    Const,
    Expr,
    Kind,
    Read,
    Reducer,
    Reduction,
    Var,
    integer,
    substitute,
    walk,
)
from npugen.ir.grid import Grid
from npugen.ir.numbers import BOOL, INT64, Value
from npugen.ir.operations import OPERATIONS, Typing
from npugen.ir.printer import format_expr
from npugen.ir.program import Requirement, Role, Tensor
from npugen.ir.promotion import Type
from npugen.ir.rules import Rules
from npugen.ir.syntax import Formula, is_ellipsis, items
from npugen.ir.translate import FUNCTIONS, Translator, check_size, is_too_deep, written_size
from npugen.runtime.dtypes import DType
from npugen.spec import limits
from npugen.spec.diagnostics import SpecError, shown, suggest
from npugen.spec.model import Operator, ReducerSpec


class FollowOn(Exception):
    """The expression uses something whose own error has been reported."""


@dataclass
class Scope:
    """The names of one column of an operator, as far as it has been compiled."""

    operator: Operator
    reducers: Mapping[str, ReducerSpec]
    rules: Rules
    scalars: dict[str, Var] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    # What each readable tensor reads as.
    types: dict[str, Type] = field(default_factory=dict)
    # Scalar stages that the caller can compute, in terms of what it knows.
    known_stages: dict[Expr, Expr] = field(default_factory=dict)
    requires: list[Requirement] = field(default_factory=list)
    # Names that the formula assigns somewhere, and those whose assignment has an error.
    targets: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)

    def copy(self) -> Scope:
        return Scope(**{name: copy(value) for name, value in vars(self).items()})

    def require(self, condition: Expr, message: str) -> None:
        if condition is not TRUE and all(r.condition is not condition for r in self.requires):
            self.requires.append(Requirement(condition, message))

    def is_number(self, name: str) -> bool:
        """Whether the bare name is a size, an attribute or a scalar."""
        return name in self.scalars or (name in self.tensors and not self.tensors[name].shape)

    def caller_reads(self, name: str) -> bool:
        spec = self.operator.inputs.get(name)
        return spec.value_depend if spec else name in self.operator.attrs

    def for_caller(self, expr: Expr) -> Expr | None:
        """`expr` in terms of sizes and attributes, if the caller can work it out."""
        if is_too_deep([expr]) or not all(map(self._caller_evaluates, walk([expr]))):
            return None
        known = substitute(expr, self.known_stages)
        return known if written_size(known) <= limits.SIZE_OPERATIONS else None

    def _caller_evaluates(self, node: Expr) -> bool:
        match node:
            case Component() | Var(kind=Kind.INDEX):
                return False
            case Call(_, op):
                return op in ("sqrt", "isnan") or OPERATIONS[op].typing is not Typing.FLOATING
            case Cast(_, to):
                return not _is_half(to)
            case Const(DType.UINT64, number):
                return number <= INT64.highest
            case Read(_, name) if node not in self.known_stages:
                tensor = self.tensors[name]
                is_plain = tensor.format.as_listed and not _is_half(tensor.dtype)
                return is_plain and self.caller_reads(name)
        return True

    def is_attribute(self, expr: Expr) -> bool:
        """Whether a weak value is made of attributes and constants, or chooses between such."""
        return self._is_given(expr) or all(
            self._is_given(arm) or self.is_list_item(arm) for arm in numbers.arms(expr)
        )

    def is_list_item(self, expr: Expr) -> bool:
        return isinstance(expr, Read) and self.tensors[expr.tensor].role is Role.LIST_ATTR

    def _is_given(self, expr: Expr) -> bool:
        known = self.for_caller(expr)
        return known is not None and all(var.kind is Kind.ATTR for var in known.free)

    def of_every_item(self, name: str, test: Callable[[Expr], Expr]) -> Expr:
        """The condition that `test` holds for each item of a list attribute."""
        items, index = self.tensors[name], Var(INT64, "k", Kind.INDEX)
        axis, holds = (
            Axis(index, integer(0), items.shape[0]),
            test(Read(items.dtype, name, (index,))),
        )
        return Component(BOOL, Reduction(Reducer("all", (TRUE,)), (axis,), TRUE, (holds,)), 0)

    def is_weak(self, value: Value) -> bool:
        """Whether a value is made only of weak ones, the conditions inside it included."""
        reads = (node for node in walk([value.expr]) if isinstance(node, Read))
        return value.type.weak and all(self.types[read.tensor].weak for read in reads)


def _is_half(dtype: DType) -> bool:
    return dtype.is_float and dtype.wide is not dtype


@dataclass(frozen=True)
class Access:
    """A read, with the reduction axes that enclose it."""

    read: Read
    node: ast.expr
    axes: tuple[Axis, ...]
    guarded: bool


class Reader(Translator):
    """Translates expressions in a scope, and notes what they read."""

    def __init__(self, formula: Formula, scope: Scope) -> None:
        rules = replace(scope.rules, is_attribute=scope.is_attribute, must_fit=self._require_fit)
        super().__init__(formula, rules)
        self.scope = scope
        self.indices: dict[str, Var] = {}
        self.axes: tuple[Axis, ...] = ()
        self.accesses: list[Access] = []

    def integer(self, node: ast.expr, what: str) -> Expr:
        value = self.value(node)
        if value.dtype.is_float:
            message = f"{what} must be an integer, but {self.formula.quote(node)} is a float"
            help = "divide with `//`, or cast with `int64(...)`"
            raise self.formula.error("type-mismatch", message, node, help)
        with self.formula.pointing_at(node):
            return numbers.convert(value, INT64)

    def new_index(self, node: ast.Name) -> Var:
        """Bring an index into scope. One that shadows another name gets a name of its own."""
        taken = {index.name for index in self.indices.values()} | {a.var.name for a in self.axes}
        if len(taken) >= limits.INDICES:
            message = f"more than {limits.INDICES} indices are in scope"
            raise self.formula.error("limit", message, node, "split the stage")
        name = node.id
        if name in taken or self.scope.is_number(name):
            taken |= self.formula.names | self.scope.scalars.keys()
            name = next(f"{name}_{k}" for k in count(2) if f"{name}_{k}" not in taken)
        self.indices[node.id] = Var(INT64, name, Kind.INDEX)
        return self.indices[node.id]

    def name(self, node: ast.Name) -> Value:
        if variable := self.indices.get(node.id) or self.scope.scalars.get(node.id):
            return numbers.weak(variable)
        if node.id in self.scope.tensors or node.id in self.scope.targets:
            return self._read(node, self.tensor(node), [])
        help = "an index must stand on the left or after `for`, and a size in an input's shape"
        return self.constant(node, [*self.indices, *self.scope.scalars, *self.scope.tensors], help)

    def tensor(self, node: ast.Name) -> Tensor:
        name = node.id
        if name in self.scope.failed:
            raise FollowOn
        if name in self.scope.types:
            return self.scope.tensors[name]
        if name in self.scope.targets or name in self.scope.tensors:
            message = f"`{name}` is read before it is assigned"
            raise self.formula.error("unassigned", message, node, "assign it on an earlier line")
        if name in self.scope.scalars or name in self.indices:
            message = f"`{name}` is a number, not a tensor"
            raise self.formula.error("rank-mismatch", message, node, "drop the subscript")
        help = suggest(name, self.scope.types, "declare it as an input, or assign it above")
        raise self.formula.error("unknown-name", f"unknown tensor `{name}`", node, help)

    def element(self, node: ast.Subscript | ast.Attribute) -> Value:
        match node:
            case ast.Subscript(ast.Name() as name, subscripts):
                return self._read(node, self.tensor(name), items(subscripts))
            case ast.Subscript(ast.Attribute(_, "shape")):
                message = "an axis chosen by position or attribute is not supported yet"
                help = "use the size's symbol, as in `for k in N`"
                raise self.formula.error("not-supported", message, node, help)
            case ast.Subscript(ast.Subscript()):
                help = "put all the subscripts in one pair of brackets, as in `x[i, j]`"
                raise self.formula.error("unsupported-syntax", "chained subscripts", node, help)
        raise self.unsupported(node)

    def check_rank(self, node: ast.expr, tensor: Tensor, subscripts: list[ast.expr]) -> None:
        written = [is_ellipsis(subscript) for subscript in subscripts]
        needed = [size is BATCH_SIZE for size in tensor.shape]
        if written != needed:
            letters = iter("ijklmnpqrstuvwab")
            indices = ", ".join("..." if batch else next(letters) for batch in needed)
            example = f"{tensor.name}[{indices}]" if indices else tensor.name
            rank = f"`...` and {len(needed) - 1} more" if tensor.is_batched else len(needed)
            message = f"{self.formula.quote(node)} does not match the axes of `{tensor.name}`"
            help = f"it has {rank}, so write it as in `{example}`"
            raise self.formula.error("rank-mismatch", message, node, help)

    def _read(self, node: ast.expr, tensor: Tensor, subscripts: list[ast.expr]) -> Value:
        self.check_rank(node, tensor, subscripts)
        if tensor.is_batched and "..." not in self.indices:
            message = "`...` is read here, but does not stand on the left"
            help = "start the result's subscripts with `...` too; to reduce an axis, name it"
            raise self.formula.error("rank-mismatch", message, node, help)
        at = (BATCH_INDEX if is_ellipsis(s) else self.integer(s, "a subscript") for s in subscripts)
        read = Read(tensor.dtype.wide, tensor.name, tuple(at))
        self.accesses.append(Access(read, node, self.axes, bool(self.guards)))
        return Value(read, self.scope.types[tensor.name])

    def function(self, node: ast.Call, name: str) -> Value:
        if name == "len":
            return self._length(node)
        if name not in FUNCTIONS and name in (*reducers.BUILT_IN, *self.scope.reducers):
            if any(keyword.arg in ("axis", "dim") for keyword in node.keywords):
                message = "an axis chosen by keyword or attribute is not supported yet"
                help = f"name the axis with an index, as in `{name}(x[i, k] for k in N)`"
                raise self.formula.error("not-supported", message, node, help)
            listed = len(node.args) == 1 and isinstance(node.args[0], ast.ListComp)
            help = f"write `{name}(x[k] for k in N)`" + ", without square brackets" * listed
            raise self.formula.error("arguments", f"`{name}` takes one generator", node, help)
        return super().function(node, name)

    def _length(self, node: ast.Call) -> Value:
        match node:
            case ast.Call(_, [ast.Name(name)], []) if name in self.scope.tensors:
                tensor = self.scope.tensors[name]
                if tensor.shape and not tensor.is_batched:
                    return numbers.weak(tensor.shape[0])
        message = "`len` takes a list attribute, or a tensor whose first axis is listed"
        raise self.formula.error("arguments", message, node, "use the size's symbol instead")

    def reduction(self, node: ast.Call, name: str, over: ast.GeneratorExp) -> tuple[Value, ...]:
        if name not in reducers.BUILT_IN and name not in self.scope.reducers:
            raise self._unknown_reducer(node, name)
        outer = dict(self.indices), self.axes, self.guards
        try:
            when = numbers.literal(True)
            for clause in over.generators:
                self._enter_axis(clause, when.expr, name, guards=outer[2])
                for condition in clause.ifs:
                    when = numbers.logical("and", when, self.value(condition))
                    self.guards = [*self.guards, when.expr]
            axes, values = self.axes[len(outer[1]) :], self.values(over.elt)
        finally:
            self.indices, self.axes, self.guards = outer
        limits_and_filter = [when.expr, *(end for axis in axes for end in (axis.start, axis.stop))]
        if not all(self.scope.is_weak(v) for v in (*values, *map(numbers.weak, limits_and_filter))):
            values = tuple(self._firm(value) for value in values)
        # A spec comes first, so that one with a built-in's name is refused and not passed over.
        if spec := self.scope.reducers.get(name):
            fold = reducers.user_written(spec, values, self.scope.rules)
        else:
            fold = reducers.built_in(name, values)
        reduction = Reduction(fold.reducer, axes, when.expr, fold.values)
        return tuple(
            Value(Component(type.dtype.wide, reduction, position), type)
            for position, type in enumerate(fold.types)
        )

    def _firm(self, value: Value) -> Value:
        type = self.rules.strong(value.type)
        return Value(numbers.convert(value, type.dtype), type)

    def _unknown_reducer(self, node: ast.Call, name: str) -> SpecError:
        known = [*reducers.BUILT_IN, *self.scope.reducers]
        help = suggest(name, known, f"use one of {', '.join(known)}, or add a `reducer` spec")
        return self.formula.error("unknown-reducer", f"unknown reducer `{name}`", node.func, help)

    def _enter_axis(
        self, clause: ast.comprehension, when: Expr, reducer: str, guards: list[Expr]
    ) -> None:
        if not isinstance(clause.target, ast.Name) or clause.is_async:
            help = "give each index its own clause, as in `for h in H for w in W`"
            message = "`for` takes one index"
            raise self.formula.error("unsupported-syntax", message, clause.target, help)
        start, stop, is_size = self._range(clause.iter)
        if is_size and reducer in reducers.EXTREMA:
            self._require_nonempty(reducer, clause.iter, stop, guards)
        if when is not TRUE and any(isinstance(node, Read) for node in walk([start, stop])):
            # An earlier `if` guards the reads in the limits too.
            start, stop = (
                numbers.call(INT64, "select", when, e, integer(0)) for e in (start, stop)
            )
        self.axes = (*self.axes, Axis(self.new_index(clause.target), start, stop))

    def _range(self, node: ast.expr) -> tuple[Expr, Expr, bool]:
        """An axis's start and stop, and whether it is written as a size."""
        match node:
            case ast.Call(ast.Name("range"), [end], []):
                stop = self.integer(end, "a range's end")
                return integer(0), stop, isinstance(stop, Var) and stop.kind is Kind.SIZE
            case ast.Call(ast.Name("range"), [first, end], []):
                what = "a range's end"
                return self.integer(first, what), self.integer(end, what), False
            case ast.Call(ast.Name("range")):
                help = "for a step, scale the subscript, as in `x[2 * k]`"
                raise self.formula.error("arguments", "`range` takes 1 or 2 ends", node, help)
        return integer(0), self.integer(node, "an axis's size"), True

    def _require_nonempty(
        self, reducer: str, node: ast.expr, stop: Expr, guards: list[Expr]
    ) -> None:
        if (size := self.scope.for_caller(stop)) is None:
            return
        nonempty = numbers.call(BOOL, "gt", size, integer(0))
        message = f"{reducer} over an axis of size 0: {self.formula.quote(node)} must be at least 1"
        self._require_where(guards, nonempty, message)

    def _require_fit(self, expr: Expr, dtype: DType) -> None:
        """A named constant must fit as a literal does, and an attribute at each call."""
        if (known := self.scope.for_caller(expr)) is not None:
            given = [node for node in walk([known]) if isinstance(node, Var | Read)]
            if not given:
                numbers.convert(numbers.literal(Grid({}).value(known).item()), dtype)
            elif any(isinstance(node, Read) or node.kind is Kind.ATTR for node in given):
                message = f"{shown(format_expr(expr))} must fit {dtype}"
                self._require_where(self.guards, _fits(dtype, known), message)
        elif isinstance(expr, Read) and self.scope.is_list_item(expr):
            each_fits = self.scope.of_every_item(expr.tensor, partial(_fits, dtype))
            message = f"each element of `{expr.tensor}` must fit {dtype}"
            self._require_where(self.guards, each_fits, message)
        elif (arms := numbers.arms(expr)) != [expr]:
            for arm in arms:
                self._require_fit(arm, dtype)

    def _require_where(self, guards: list[Expr], condition: Expr, message: str) -> None:
        """A call is excused if it fails one of the guards that the caller can evaluate."""
        if condition is TRUE:
            return
        known = filter(None, map(self.scope.for_caller, _conjuncts(guards)))
        excuses = [numbers.call(BOOL, "not", guard) for guard in known]
        condition = reduce(lambda a, b: numbers.call(BOOL, "or", a, b), [*excuses, condition])
        check_size([condition], None)
        self.scope.require(condition, message)


def _fits(dtype: DType, value: Expr) -> Expr:
    above = numbers.call(BOOL, "ge", value, integer(int(dtype.lowest)))
    below = numbers.call(BOOL, "le", value, integer(int(min(dtype.highest, INT64.highest))))
    return numbers.call(BOOL, "and", above, below)


def _conjuncts(conditions: list[Expr]) -> list[Expr]:
    found, pending = [], conditions[::-1]
    while pending:
        condition = pending.pop()
        if isinstance(condition, Call) and condition.op == "and":
            pending += condition.operands[::-1]
        else:
            found.append(condition)
    return found


class SizeReader(Reader):
    """For shapes and requirements, which the caller evaluates before any kernel runs."""

    def tensor(self, node: ast.Name) -> Tensor:
        tensor = self.scope.tensors.get(node.id)
        if tensor and not self.scope.caller_reads(node.id):
            message = f"the values of `{node.id}` are not known before the kernel runs"
            is_input = tensor.role is Role.INPUT
            help = "mark it `value_depend: true`" if is_input else "use sizes and attributes"
            raise self.formula.error("not-value-depend", message, node, help)
        return super().tensor(node)
