"""Rules that keep integer arithmetic in narrow lanes, wherever that changes no result."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import call, cast, has_data
from npugen.ir.arith.narrowing import low_word, unwidened
from npugen.ir.arith.polynomial import sort_key
from npugen.ir.arith.ranges import Ranges, most_terms
from npugen.ir.expr import Call, Cast, Component, Const, Expr, Kind
from npugen.ir.operations import ROUNDINGS
from npugen.loops.nest import Monoid
from npugen.passes.monoids import plain_monoid
from npugen.runtime.dtypes import DType
from npugen.simplify.engine import Context

# An attribute up to this large, such as a zero point, may multiply a 16-bit value.
_MODEST = (1 << 15) - 1
_FEWEST_TERMS = 64
# What division.h allows.
_LARGEST_DIVIDEND, _LARGEST_DIVISOR = 1 << 21, 1 << 16


def narrow_lanes(node: Expr, context: Context) -> Expr | None:
    """int64 arithmetic on data is done in int32."""
    if not (isinstance(node, Call) and node.dtype is DType.INT64 and has_data(node)):
        return None
    is_sure = context.ranges.fits_int32(node)
    known = context.ranges if is_sure else Ranges(context.plan.program.tensors, _MODEST)
    low = low_word(node, known.fits_int32, has_data)
    if not (known.fits_int32(node) and isinstance(low, Call)):
        return None
    for var in () if is_sure else sorted(node.free, key=sort_key):
        if var.kind is Kind.SMALL:
            context.assumed.extend((call("le", -_MODEST, var), call("le", var, _MODEST)))
    return cast(DType.INT64, low)


def narrow_sum(node: Expr, context: Context) -> Expr | None:
    """A short sum becomes one of int32. A long one learns how many terms an int32 can hold."""
    if not (context.plan.tuned and isinstance(node, Component)):
        return None
    old, monoid, term = node.reduction, node.reduction.reducer, unwidened(node.reduction.values[0])
    if not isinstance(monoid, Monoid) or monoid.name != "sum" or term is None:
        return None
    terms = int(DType.INT32.highest) // max(context.ranges(term).magnitude, 1)
    if most_terms(old) <= terms:
        small = replace(monoid, identity=(Const(term.dtype, 0),))
        short = plain_monoid(replace(old, reducer=small, values=(term,)))
        return cast(node.dtype, Component(term.dtype, short, 0))
    blocked = replace(old, reducer=replace(monoid, int32_terms=terms))
    return replace(node, reduction=blocked) if terms >= _FEWEST_TERMS else None


def narrow_quotient(node: Expr, context: Context) -> Expr | None:
    """Small integers, such as sums of pixels, are divided in float32, which is exact for them."""
    ranges = context.ranges
    match node if context.plan.tuned else None:
        case Cast(to=to, value=value) if to is DType.FLOAT32 or to.is_integer:
            return cast(to, _ratio(value, ranges) or value)
        case Call(op="floordiv" | "mod", args=(_, Const(value=int(d)))) if d.bit_count() == 1:
            pass  # A shift is quicker still.
        case Call(op="floordiv" | "mod" as op, args=(a, b)) if has_data(a):
            fits = a.dtype.is_integer and ranges(b).magnitude <= _LARGEST_DIVISOR
            if fits and ranges(a).magnitude <= _LARGEST_DIVIDEND:
                narrow = (cast(DType.INT32, x) for x in (a, b))
                return cast(node.dtype, call(f"{op}_small", *narrow))
    return None


def _in_float32(value: Expr, ranges: Ranges) -> Expr | None:
    """A small integer that is held as a float64."""
    match value:
        case Const(value=number) if abs(number) <= _LARGEST_DIVIDEND and number % 1 == 0:
            return Const(DType.FLOAT32, number)
        case Cast(value=whole) if whole.dtype.is_integer:
            is_small = ranges(whole).magnitude <= _LARGEST_DIVIDEND
            return cast(DType.FLOAT32, whole) if is_small else None
    return None


def _ratio(value: Expr, ranges: Ranges) -> Expr | None:
    """A ratio of small integers is too far from any whole or half to be rounded across one."""
    match value:
        case Call(dtype=DType.FLOAT64, op="div", args=(a, b)):
            top, bottom = _in_float32(a, ranges), _in_float32(b, ranges)
            return top and bottom and call("div", top, bottom)
        case Call(op=op, args=(a,)) if op in ROUNDINGS and (inner := _ratio(a, ranges)):
            return call(op, inner)
    return None
