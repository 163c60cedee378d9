"""How far a stage's indices run, and which of its reads cannot be in range."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from npugen.ir import numbers
from npugen.ir.expr import Axis, Const, Expr, Kind, Var
from npugen.ir.linear import Linear, combine, constant_of, difference, linear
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
    excess = combine((1, linear(a)), (-1, linear(b)))
    if all(term is None or (isinstance(term, Var) and term.kind is Kind.SIZE) for term in excess):
        if all(coefficient <= 0 for coefficient in excess.values()):
            return a
        if all(coefficient >= 0 for coefficient in excess.values()):
            return b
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
    form = linear(subscript)
    least = constant_of(_extreme(form, axes, -1))
    excess = constant_of(combine((1, _extreme(form, axes, 1)), (-1, linear(size))))
    return (least is not None and least < 0) or (excess is not None and excess >= 0)


def _may_skip(axis: Axis) -> bool:
    """Whether the axis can be empty just where another index is at its extreme."""
    length = difference(axis.stop, axis.start)
    variables = axis.start.free | axis.stop.free
    return (length is not None and length <= 0) or any(v.kind is Kind.INDEX for v in variables)


def _extreme(form: Linear, axes: Iterable[Axis], direction: int) -> Linear:
    for axis in axes:
        if factor := form.get(axis.var, 0):
            last = combine((1, linear(axis.stop)), (-1, {None: 1}))
            end = last if factor * direction > 0 else linear(axis.start)
            form = combine((1, form), (-factor, {axis.var: 1}), (factor, end))
    return form
