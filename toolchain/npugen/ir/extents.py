"""How far a stage's indices run, and which of its reads cannot be in range."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from npugen.ir import numbers
from npugen.ir.arith.polynomial import Polynomial, polynomial
from npugen.ir.expr import Axis, Const, Expr, Kind, Var
from npugen.ir.printer import format_expr
from npugen.ir.scope import Access, Reader
from npugen.spec.diagnostics import Report


def inferred_extent(index: Var, reader: Reader) -> Expr | None:
    """The size of an axis that `index` addresses plainly. Of several, the shortest."""
    sizes: dict[bool, list[Expr]] = {False: [], True: []}
    for access in reader.accesses:
        shape = reader.scope.tensors[access.read.tensor].shape
        pairs = zip(access.read.subscripts, shape, strict=True)
        sizes[access.guarded] += [size for subscript, size in pairs if subscript is index]
    candidates = list(dict.fromkeys(sizes[False] or sizes[True][:1]))
    return reduce(_smaller, candidates) if candidates else None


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
            if access.guarded or not _always_leaves(subscript, size, access, axes):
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
