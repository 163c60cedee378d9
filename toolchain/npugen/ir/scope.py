"""The names that a formula may use, and what its caller must check."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import partial, reduce

from npugen.ir import numbers
from npugen.ir.arith.algebra import conjuncts
from npugen.ir.expr import (
    TRUE,
    Axis,
    Call,
    Cast,
    Component,
    Const,
    Expr,
    Kind,
    Presence,
    Read,
    Reducer,
    Reduction,
    Turn,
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
from npugen.ir.translate import check_size, is_too_deep, written_size
from npugen.runtime.dtypes import DType
from npugen.spec import limits
from npugen.spec.diagnostics import shown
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
    # The tensor that a name stands for now, where that has another name. A local that is assigned
    # in a block ends with it, and its name is then free for a new one.
    aliases: dict[str, str] = field(default_factory=dict)
    # The enclosing loops, and the values of their indices.
    turns: tuple[Turn, ...] = ()
    counters: dict[str, Value] = field(default_factory=dict)
    definitions: dict[str, ast.FunctionDef] = field(default_factory=dict)
    # The words that each string attribute is told apart by.
    words: dict[str, tuple[str, ...]] = field(default_factory=dict)
    serial: int = 0

    def copy(self) -> Scope:
        return Scope(**{name: copy(value) for name, value in vars(self).items()})

    def require(self, condition: Expr, message: str) -> None:
        if condition is not TRUE and all(r.condition is not condition for r in self.requires):
            self.requires.append(Requirement(condition, message))

    def is_number(self, name: str) -> bool:
        """Whether the bare name is a size, an attribute or a scalar."""
        tensor = self.tensors.get(self.resolved(name))
        return name in self.scalars or (tensor is not None and not tensor.shape)

    def resolved(self, name: str) -> str:
        return self.aliases.get(name, name)

    def new_counter(self, name: str) -> Var:
        """Lowering numbers its own variables upwards, so these go down."""
        self.serial -= 1
        return Var(INT64, name, Kind.INDEX, self.serial)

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
            case Component() | Presence() | Var(kind=Kind.INDEX):
                return False
            case Call(_, op):
                typing = OPERATIONS[op].typing if op in OPERATIONS else None
                return op in ("sqrt", "isnan") or typing not in (Typing.FLOATING, None)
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

    def require_fit(self, guards: list[Expr], expr: Expr, dtype: DType) -> None:
        """A named constant must fit as a literal does, and an attribute at each call."""
        if (known := self.for_caller(expr)) is not None:
            given = [node for node in walk([known]) if isinstance(node, Var | Read)]
            if not given:
                numbers.convert(numbers.literal(Grid({}).value(known).item()), dtype)
            elif any(isinstance(node, Read) or node.kind is Kind.ATTR for node in given):
                message = f"{shown(format_expr(expr))} must fit {dtype}"
                self.require_where(guards, _fits(dtype, known), message)
        elif isinstance(expr, Read) and self.is_list_item(expr):
            each_fits = self.of_every_item(expr.tensor, partial(_fits, dtype))
            message = f"each element of `{expr.tensor}` must fit {dtype}"
            self.require_where(guards, each_fits, message)
        elif (arms := numbers.arms(expr)) != [expr]:
            for arm in arms:
                self.require_fit(guards, arm, dtype)

    def require_where(self, guards: list[Expr], condition: Expr, message: str) -> None:
        """A call is excused if it fails one of the guards that the caller can evaluate."""
        if condition is TRUE:
            return
        known = filter(None, (self.for_caller(x) for guard in guards for x in conjuncts(guard)))
        excuses = [numbers.call(BOOL, "not", guard) for guard in known]
        condition = reduce(lambda a, b: numbers.call(BOOL, "or", a, b), [*excuses, condition])
        check_size([condition], None)
        self.require(condition, message)


def _is_half(dtype: DType) -> bool:
    return dtype.is_float and dtype.wide is not dtype


def _fits(dtype: DType, value: Expr) -> Expr:
    above = numbers.call(BOOL, "ge", value, integer(int(dtype.lowest)))
    below = numbers.call(BOOL, "le", value, integer(int(min(dtype.highest, INT64.highest))))
    return numbers.call(BOOL, "and", above, below)
