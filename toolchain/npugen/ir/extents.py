"""How far a stage's indices run, and which of its reads cannot be in range."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from npugen.ir import numbers
from npugen.ir.arith.algebra import ZERO, is_fixed
from npugen.ir.arith.polynomial import Polynomial, polynomial
from npugen.ir.expr import Axis, Call, Const, Expr, Kind, Var
from npugen.ir.printer import format_expr
from npugen.ir.reader import Access, Reader
from npugen.spec.diagnostics import Report

# The size of a local's axis, until one of its assignments tells it.
UNKNOWN = Var(numbers.INT64, "?", Kind.SIZE)


def inferred_extent(index: Var, reader: Reader) -> Expr | None:
    """The size of an axis that `index` addresses plainly. Of several, the shortest."""
    sizes: dict[bool, list[Expr]] = {False: [], True: []}
    for access in reader.accesses:
        shape = reader.scope.tensors[access.read.tensor].shape
        pairs = zip(access.read.subscripts, shape, strict=True)
        sizes[access.guarded] += [size for subscript, size in pairs if subscript is index]
    sizes[True] += [count for rank, count in reader.ranks if rank is index and is_fixed(count)]
    plain, guarded = ([x for x in sizes[key] if x is not UNKNOWN] for key in (False, True))
    if candidates := list(dict.fromkeys(plain or guarded[:1])):
        return reduce(_smaller, candidates)
    return UNKNOWN if any(sizes.values()) else None


def _smaller(a: Expr, b: Expr) -> Expr:
    for small, large in ((a, b), (b, a)):
        if (polynomial(large) - polynomial(small)).is_natural:
            return small
    return numbers.call(numbers.INT64, "min", a, b)


def check_ranges(reader: Reader, axes: tuple[Axis, ...], report: Report) -> None:
    """A literal outside its axis is an error. An index that runs past its axis gets a warning."""
    for access in reader.accesses:
        tensor = reader.scope.tensors[access.read.tensor]
        for subscript, size in zip(access.read.subscripts, tensor.shape, strict=True):
            if access.guarded:
                continue
            if not _always_leaves(subscript, size, access, axes):
                _check_symbols(reader, access, subscript, size, axes, report)
                continue
            quoted = reader.formula.quote(access.node)
            message = f"{quoted} reads outside an axis of size {format_expr(size)}"
            span = reader.formula.span(access.node)
            if isinstance(subscript, Const):
                help = "subscripts run from 0 to the size less 1, and negative ones do not wrap"
                report.error("out-of-range", message, span, help)
            else:
                help = "guard the read with `if`, or shrink the result (a local's under `locals`)"
                report.warning("out-of-range", f"{message}, so calls will fail", span, help)


def _check_symbols(
    reader: Reader, access: Access, at: Expr, size: Expr, outer: tuple[Axis, ...], report: Report
) -> None:
    """`x[j]` for a `j` that runs over `M`, where `x` has `N`, is most often a slip."""
    axis = next((x for x in (*access.axes[::-1], *outer) if x.var is at and x.start is ZERO), None)
    if axis is None or not _is_symbol(size):
        return
    for other in filter(_is_symbol, _least_of(axis.stop)):
        related = (x.condition.free >= {size, other} for x in reader.scope.requires)
        if other is not size and not any(related):
            own, its = format_expr(other), format_expr(size)
            quoted, span = reader.formula.quote(access.node), reader.formula.span(access.node)
            message = f"`{axis.var.name}` runs over {own}, but {quoted} has {its} on that axis"
            help = f"use one symbol for both, or say that it is meant: `requires: [{own} <= {its}]`"
            report.warning("size-mismatch", message, span, help)


def _is_symbol(size: Expr) -> bool:
    return isinstance(size, Var) and size.kind is Kind.SIZE and size is not UNKNOWN


def _least_of(size: Expr) -> list[Expr]:
    is_min = isinstance(size, Call) and size.op == "min"
    return [x for arg in size.operands for x in _least_of(arg)] if is_min else [size]


def _always_leaves(subscript: Expr, size: Expr, access: Access, outer: tuple[Axis, ...]) -> bool:
    axes = (*outer, *access.axes)
    if any(axis.var is subscript and axis.stop is size for axis in outer):
        return False
    if any(_may_skip(axis) for axis in axes):
        return False
    least = _extreme(polynomial(subscript), axes, -1)
    excess = _extreme(polynomial(subscript), axes, 1) - polynomial(size)
    is_below = least.is_constant and least.constant < 0
    return is_below or (excess.is_constant and excess.constant >= 0)


def _may_skip(axis: Axis) -> bool:
    """Whether the axis can be empty just where another index is at its extreme."""
    length = polynomial(axis.stop) - polynomial(axis.start)
    is_empty = length.is_constant and length.constant <= 0
    return is_empty or any(var.kind is Kind.INDEX for var in axis.start.free | axis.stop.free)


def _extreme(form: Polynomial, axes: Iterable[Axis], direction: int) -> Polynomial:
    for axis in axes:
        slope, rest = form.split(axis.var)
        if slope.is_constant:
            is_last = slope.constant * direction > 0
            form = rest + slope * (polynomial(axis.stop) - 1 if is_last else polynomial(axis.start))
    return form
