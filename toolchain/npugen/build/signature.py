"""What a caller must know of a program, as data for the manifest.

`npugen.runtime.signature` reads it, and says how expressions are written.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from npugen.ir.arith.algebra import ZERO, is_fixed, sub
from npugen.ir.arith.polynomial import slope
from npugen.ir.expr import (
    BATCH_INDEX,
    BATCH_SIZE,
    Axis,
    Call,
    Cast,
    Component,
    Const,
    Expr,
    Kind,
    Presence,
    Read,
    Var,
    integer,
    presence,
    walk,
)
from npugen.ir.interface import binding
from npugen.ir.program import Program, Role, Tensor, own_name, tensors_read
from npugen.lower import mergeable_sizes
from npugen.passes.monoids import may_start_again
from npugen.runtime.dtypes import DType
from npugen.runtime.manifest import Json
from npugen.runtime.signature import Expression, Op
from npugen.spec import Operator
from npugen.spec.diagnostics import Span, SpecError, error

_FOLDS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "any": "or", "all": "and"}
_MAX_FOLDS = 16  # NPG_MAX_FOLDS


class _NotForCallers(Exception):
    """Something that only a kernel can compute."""


def describe(operator: Operator, program: Program) -> Json:
    """Raises `SpecError` for a size or a requirement that cannot be evaluated before the call."""
    requires = []
    for requirement in program.requires:
        span = operator.place["requires"].span
        condition = _expression(program, requirement.condition, span)
        requires.append({"condition": condition, "message": requirement.message})
    lists = program.with_role(Role.LIST_ATTR)
    reads_presence = any(x.optional for x in program.arguments) or any(
        isinstance(node, Presence) for node in program.nodes()
    )
    return {
        "symbols": [symbol.name for symbol in program.symbols],
        "tensors": [_tensor(operator, program, tensor) for tensor in program.arguments],
        "lengths": {attr.name: _encode(program, attr.shape[0], ()) for attr in lists},
        "requires": requires + _local_limits(program),
        "loops_over_sizes": _loops_over_sizes(program),
        "mixes_batch": _mixes_batch(program),
        "steps": _steps(program),
        "merges": [[outer.name, inner.name] for outer, inner in mergeable_sizes(program)],
        **({"words": {k: list(x) for k, x in program.words.items()}} if program.words else {}),
        **({"presence": True} if reads_presence else {}),
    }


def _tensor(operator: Operator, program: Program, tensor: Tensor) -> Json:
    texts = operator.tensors[tensor.name].shape or ()
    axes = []
    for text, size in zip(texts, tensor.shape[tensor.is_batched :], strict=True):
        axis = {"text": text.value, "size": _expression(program, size, text.place.span)}
        if tensor.role is Role.INPUT and (bound := binding(size)):
            axis |= {"binds": bound[0].name, "scale": bound[1], "offset": bound[2]}
        axes.append(axis)
    described: Json = {"batched": tensor.is_batched, "format": tensor.format, "axes": axes}
    if (source := operator.tensors[tensor.name].updates) and _runs_in_place(
        program, tensor, source
    ):
        described["in_place"] = source
    return described | ({"axis": tensor.axis} if tensor.axis else {})


def _runs_in_place(program: Program, output: Tensor, source: str) -> bool:
    """Only the first copy may read the input, and the kernel must never start again."""
    is_there = presence(output.name, in_place=True)
    readers = (stage for stage in program.stages if source in tensors_read(stage))
    return all(is_there in stage.when.free for stage in readers) and not may_start_again(program)


def _mixes_batch(program: Program) -> bool:
    """Whether `...` is anything but the first subscript of batched tensors, in stages over it."""
    for stage in program.stages:
        if any(axis.var is BATCH_INDEX for axis in stage.axes) and not all(
            program.tensors[result.tensor].is_batched for result in stage.results
        ):
            return True
    return any(
        {BATCH_INDEX, BATCH_SIZE}.intersection(node.operands[isinstance(node, Read) :])
        for node in program.nodes()
    )


def _loops_over_sizes(program: Program) -> bool:
    """Whether each loop runs along an axis of an argument, so that small ones mean little work."""
    # A broadcast input can stretch to a size that no array has.
    sizes = {s for x in program.arguments for s in x.shape if type(s) is Var or not x.broadcast}
    axes = [axis for stage in program.stages for axis in (*stage.turns, *stage.axes)]
    for node in program.nodes():
        axes += node.reduction.axes if isinstance(node, Component) else ()
    return all(axis.start is integer(0) and axis.stop in sizes for axis in axes)


def _steps(program: Program) -> Expression | None:
    """About how often innermost loops turn at most for each batch element, if that is known."""

    def extent(axis: Axis, body: Iterable[Expr]) -> Expr:
        """A range that rests on data or on an index is no longer than an axis that it addresses."""
        own = sub(axis.stop, axis.start)
        if is_fixed(own):
            return own
        for read in (node for node in walk(body) if isinstance(node, Read)):
            for at, size in zip(read.subscripts, program.tensors[read.tensor].shape, strict=True):
                if slope(at, axis.var) not in (None, ZERO):
                    return size
        return own

    def nest(axes: Iterable[Axis], body: Iterable[Expr] = ()) -> list[Expr]:
        return [extent(axis, body) for axis in axes if axis.var is not BATCH_INDEX]

    @functools.cache
    def nests(expr: Expr) -> list[tuple[Expr, ...]]:
        inner = dict.fromkeys(found for operand in expr.operands for found in nests(operand))
        outer = nest(expr.reduction.axes, expr.operands) if isinstance(expr, Component) else []
        return [(*outer, *found) for found in inner or [()]]

    found = dict.fromkeys(
        (*nest((*stage.turns, *stage.axes), stage.exprs), *inner)
        for stage in program.stages
        for inner in [each for expr in stage.exprs for each in nests(expr) if each] or [()]
    )
    extents = {extent for each in found for extent in each}
    if any(isinstance(x, Read | Component) for x in walk(extents)):
        return None
    try:
        factors = [[["max", DType.INT64, 1, _encode(program, x, ())] for x in n] for n in found]
    except _NotForCallers:
        return None
    return ["add", DType.INT64, 0, *(["mul", DType.INT64, 1, *each] for each in factors)]


def _local_limits(program: Program) -> list[Json]:
    """A kernel counts the bytes of an intermediate unchecked, so the caller does it first."""
    arguments = {tensor.shape[tensor.is_batched :] for tensor in program.arguments}
    limits = {}
    for local in program.with_role(Role.LOCAL):
        shape = local.shape[local.is_batched :]
        if shape and shape not in arguments and shape not in limits:
            size: Expr = integer(local.dtype.itemsize)
            for extent in shape:
                size = Call(DType.INT64, "mul", (size, extent))
            if all(
                node.op.upper() in Op.__members__ for node in walk([size]) if type(node) is Call
            ):
                message = f"the intermediate '{own_name(local.name)}' is too large"
                limits[shape] = {"condition": _expression(program, size, None), "message": message}
    return list(limits.values())


def _expression(program: Program, expr: Expr, span: Span | None) -> Expression:
    try:
        return _encode(program, expr, ())
    except _NotForCallers as fault:
        raise _refusal(str(fault), span) from None


def _refusal(what: str, span: Span | None) -> SpecError:
    message = f"{what} cannot stand in a shape or a requirement, which the caller evaluates"
    help = "use arithmetic and comparisons of sizes, attributes and `value_depend` inputs"
    return error("not-for-callers", message, span, help)


def _encode(program: Program, expr: Expr, indices: tuple[Var, ...]) -> Expression:
    """`indices` are those of the enclosing reductions."""
    if isinstance(expr, Component):
        return _fold(program, expr, indices, 0)
    operands = [_encode(program, operand, indices) for operand in expr.operands]
    match expr:
        case Const(dtype=DType.INT64):
            return int(expr.value)
        case Const() if expr.dtype.is_float:
            finite = math.isfinite(expr.value)
            return ["const", expr.dtype, float(expr.value) if finite else str(expr.value)]
        case Const() if expr.value <= DType.INT64.highest:
            return ["const", expr.dtype, int(expr.value)]
        case Var() if expr in indices:
            return ["index", expr.dtype, len(indices) - 1 - indices[::-1].index(expr)]
        case Var() if expr in program.symbols:
            return expr.name
        case Var(kind=Kind.ATTR):
            return ["attr", expr.dtype, expr.name]
        case Read() if program.tensors[expr.tensor].role is Role.LIST_ATTR:
            return ["attr", expr.dtype, expr.tensor, *operands]
        case Read() if _is_readable(program.tensors[expr.tensor]):
            return ["read", expr.dtype, expr.tensor, *operands]
        case Read():
            raise _NotForCallers(f"a value of `{expr.tensor}`")
        case Cast() if expr.to.wide is expr.to or expr.to.is_integer:
            return ["cast", expr.to, *operands]
        case Call() if expr.op.upper() in Op.__members__:
            return [expr.op, expr.dtype, *operands]
        case Call():
            raise _NotForCallers(f"`{expr.op}`")
    raise _NotForCallers(f"this {expr.to if isinstance(expr, Cast) else expr.dtype} value")


def _is_readable(tensor: Tensor) -> bool:
    is_narrow_float = tensor.dtype.is_float and tensor.dtype.wide is not tensor.dtype
    is_plain = tensor.format.as_listed and not tensor.is_batched
    return tensor.role is Role.INPUT and is_plain and not is_narrow_float


def _fold(program: Program, fold: Component, indices: tuple[Var, ...], depth: int) -> Expression:
    """A reduction from its axis at `depth` inwards, as one fold an axis."""
    reduction = fold.reduction
    if reduction.reducer.combine or reduction.reducer.name not in _FOLDS:
        raise _NotForCallers(f"`{reduction.reducer.name}`")
    if len(indices) >= _MAX_FOLDS:
        raise _NotForCallers(f"a nest of over {_MAX_FOLDS} reductions")
    axis = reduction.axes[depth]
    inner = (*indices, axis.var)
    head = [
        _encode(program, e, indices) for e in (*reduction.reducer.identity, axis.start, axis.stop)
    ]
    if depth + 1 < len(reduction.axes):
        body = [1, _fold(program, fold, inner, depth + 1)]
    else:
        body = [_encode(program, e, inner) for e in (reduction.when, *reduction.values)]
    return ["fold", fold.dtype, _FOLDS[reduction.reducer.name], *head, *body]
