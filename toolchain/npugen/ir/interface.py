"""An operator's arguments: their sizes, their shapes and what a call must satisfy."""

from __future__ import annotations

import ast
from dataclasses import replace

from npugen.ir import numbers
from npugen.ir.expr import (
    BATCH_SIZE,
    FALSE,
    Call,
    Const,
    Expr,
    Kind,
    Var,
    integer,
)
from npugen.ir.numbers import BOOL, FLOAT64, INT64
from npugen.ir.program import Role, Tensor
from npugen.ir.promotion import Type
from npugen.ir.reader import SizeReader
from npugen.ir.scope import Scope
from npugen.ir.syntax import Formula
from npugen.ir.translate import check_size
from npugen.runtime.formats import Format
from npugen.spec import limits
from npugen.spec.diagnostics import Report, error
from npugen.spec.model import Attribute, AttrType, Column, TensorSpec
from npugen.spec.source import Text


def binding(size: Expr) -> tuple[Var, int, int] | None:
    """The symbol that an input's axis binds, with the scale and offset that give the axis."""
    match size:
        case Var(_, _, Kind.SIZE) if size is not BATCH_SIZE:
            return size, 1, 0
        case Call(_, op, (Var(_, _, Kind.SIZE) as symbol, Const(_, int(c)))) if op == "sub":
            return symbol, 1, -c
        case Call(
            _,
            "add" | "mul" as op,
            (Var(_, _, Kind.SIZE) as symbol, Const(_, int(c)))
            | (Const(_, int(c)), Var(_, _, Kind.SIZE) as symbol),
        ) if op == "add" or c > 0:
            return (symbol, 1, c) if op == "add" else (symbol, c, 0)
    return None


def declare_interface(scope: Scope, column: Column) -> None:
    """Fill `scope` with the sizes, attributes, inputs and outputs."""
    operator, report = scope.operator, Report()
    for spec in operator.inputs.values():
        for size in spec.shape or ():
            with report.catching():
                _declare_symbols(scope, spec, size)
    for attr in operator.attrs.values():
        with report.catching():
            _declare_attribute(scope, attr)
    report.raise_errors()
    for role, specs in ((Role.INPUT, operator.inputs), (Role.OUTPUT, operator.outputs)):
        tensors = []
        for name, spec in specs.items():
            format = column.formats[name]
            format = Format.ND if format.as_listed or operator.ignores_format else format
            with report.catching():
                dtype, sizes = column.dtypes[name], shape(scope, spec)
                tensor = Tensor(name, role, dtype, sizes, format, spec.broadcast)
                axis, optional = operator.axis_of(spec), spec.optional and role is Role.OUTPUT
                tensors.append(replace(tensor, axis=axis.name if axis else None, optional=optional))
        report.raise_errors()
        scope.tensors.update((tensor.name, tensor) for tensor in tensors)
        if role is Role.INPUT:
            scope.types.update((tensor.name, Type(tensor.dtype)) for tensor in tensors)
    _check_bound(scope, report)
    for text in operator.requires:
        with report.catching():
            _add_requirements(scope, Formula(text))
    for spec in operator.inputs.values():
        with report.catching():
            sample_range(scope, spec)
    report.raise_errors()


def shape(scope: Scope, spec: TensorSpec) -> tuple[Expr, ...]:
    sizes: list[Expr] = [BATCH_SIZE] * spec.batched
    for text in spec.shape or ():
        if text.value in scope.scalars and scope.scalars[text.value].kind is Kind.SIZE:
            sizes.append(scope.scalars[text.value])
            continue
        formula = Formula(text)
        node = formula.expression()
        size = SizeReader(formula, scope).integer(node, "a size")
        check_size([size], text.place.span, limits.SIZE_OPERATIONS)
        if isinstance(size, Const) and size.value < 0:
            raise formula.error("bad-shape", "a size cannot be negative", node, "name it instead")
        sizes.append(size)
    return tuple(sizes)


def sample_range(scope: Scope, spec: TensorSpec) -> tuple[Expr, ...]:
    formulas = [Formula(text) for text in spec.sample.range or ()]
    values = [SizeReader(each, scope).value(each.expression()) for each in formulas]
    # The end of a range over all of uint64 fits no integer type.
    ends = tuple(
        v.expr if abs(v.literal or 0) < 2**63 else numbers.cast(v, FLOAT64) for v in values
    )
    check_size(ends, spec.place["sample"].span, limits.SIZE_OPERATIONS)
    return ends


def _declare_symbols(scope: Scope, spec: TensorSpec, size: Text) -> None:
    if size.value == f"len({spec.name})":
        scope.scalars[size.value] = Var(INT64, size.value, Kind.SIZE)
        return
    formula, operator = Formula(size), scope.operator
    nodes = list(ast.walk(formula.expression()))
    others = {node.func for node in nodes if isinstance(node, ast.Call)}
    indices = {
        node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store
    }
    for node in nodes:
        if not isinstance(node, ast.Name) or node in others:
            continue
        if node.id in operator.attrs or node.id in indices:
            continue
        if node.id in operator.tensors or node.id in operator.locals:
            message = f"`{node.id}` is a tensor, so it cannot stand in an input's shape"
            raise formula.error("duplicate-name", message, node, "give the size its own name")
        if not node.id[0].isupper():
            message = f"`{node.id}` is neither an attribute nor a size symbol"
            help = f"capitalise a size, as in `{node.id.capitalize()}`, or add it to `attrs`"
            raise formula.error("unknown-name", message, node, help)
        scope.scalars.setdefault(node.id, Var(INT64, node.id, Kind.SIZE))


def _declare_attribute(scope: Scope, attr: Attribute) -> None:
    dtype, name = attr.type.dtype, attr.name
    if attr.type.is_list:
        scope.tensors[name] = Tensor(name, Role.LIST_ATTR, dtype, (_length(scope, attr),))
        scope.types[name] = Type(dtype, weak=True)
    else:
        scope.scalars[name] = Var(dtype, name, Kind.ATTR)
    if attr.type is AttrType.STRING:
        scope.words[name] = attr.choices
    for op, words, limit in (("ge", "at least", attr.minimum), ("le", "at most", attr.maximum)):
        if limit is not None:
            _require_limit(scope, attr, op, limit, f"`{name}` must be {words} {limit}")


def _require_limit(scope: Scope, attr: Attribute, op: str, limit: float, message: str) -> None:
    def holds(value: Expr) -> Expr:
        return Call(BOOL, op, (value, Const(attr.type.dtype, limit)))

    if attr.type.is_list:
        scope.require(scope.of_every_item(attr.name, holds), f"each element of {message}")
    else:
        scope.require(holds(scope.scalars[attr.name]), message)


def _length(scope: Scope, attr: Attribute) -> Expr:
    if isinstance(attr.length, int):
        return integer(attr.length)
    name = attr.length or f"len({attr.name})"
    if name in scope.operator.tensors or name in scope.operator.attrs:
        message = f"`{name}` is a tensor or an attribute, so it cannot be a length"
        raise error("duplicate-name", message, attr.place["length"].span, "use a size symbol")
    return scope.scalars.setdefault(name, Var(INT64, name, Kind.SIZE))


def _check_bound(scope: Scope, report: Report) -> None:
    """Every call must settle each size, and what `...` stands for."""
    inputs = scope.operator.inputs
    given = [
        tensor
        for name, tensor in scope.tensors.items()
        if tensor.role is Role.LIST_ATTR or (name in inputs and not inputs[name].optional)
    ]
    bound = {found[0] for tensor in given for found in map(binding, tensor.shape) if found}
    if any(tensor.is_batched for tensor in given):
        bound.add(BATCH_SIZE)
    for name, spec in scope.operator.tensors.items():
        for axis, size in enumerate(scope.tensors[name].shape):
            for symbol in sorted(size.free - bound, key=lambda symbol: symbol.name):
                if symbol.kind is Kind.SIZE:
                    bound.add(symbol)
                    report.error(
                        "unbound-size",
                        f"no required input binds `{symbol.name}`",
                        spec.place["shape"][axis].span,
                        "an axis of an input that is not optional binds `...`, or a size `S` "
                        "written as `S`, `S + 1` or `2 * S`",
                    )


def _add_requirements(scope: Scope, formula: Formula) -> None:
    for node in formula.expressions():
        value = SizeReader(formula, scope).value(node)
        check_size([value.expr], formula.span(node), limits.SIZE_OPERATIONS)
        if value.dtype is not BOOL:
            help = "compare it with something, as in `C % groups == 0`"
            raise formula.error("type-mismatch", "a requirement is a condition", node, help)
        if value.expr is FALSE:
            message = "no call can meet this requirement"
            raise formula.error("bad-value", message, node, "correct or remove it")
        scope.require(numbers.truth(value), f"the call must satisfy {formula.quote(node)}")
