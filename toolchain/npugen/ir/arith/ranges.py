"""Value-range analysis: the bounds of an integer, by the types of the data that it is made of."""

from __future__ import annotations

import math
from collections.abc import Mapping

from npugen.ir.arith.algebra import SMALL, constant, sub
from npugen.ir.bounds import Bounds, of_dtype, union
from npugen.ir.expr import Call, Cast, Component, Const, Expr, Kind, Read, Reduction, Var
from npugen.ir.operations import interval
from npugen.ir.program import Tensor
from npugen.runtime.dtypes import DType


class Ranges:
    """`attributes` is the largest magnitude that a tuned plan assumes of its attributes."""

    def __init__(self, tensors: Mapping[str, Tensor], attributes: int = SMALL) -> None:
        self.tensors, self.attributes = tensors, attributes
        self._known: dict[Expr, Bounds] = {}

    def __call__(self, value: Expr) -> Bounds:
        if value not in self._known:
            exact = self._unwrapped(value)
            self._known[value] = (
                exact if exact and exact.fit(value.dtype) else of_dtype(value.dtype)
            )
        return self._known[value]

    def fits_int32(self, value: Expr) -> bool:
        return self(value).fit(DType.INT32)

    def _unwrapped(self, value: Expr) -> Bounds | None:
        match value:
            case _ if not value.dtype.is_integer:
                return None
            case Const(value=number):
                return Bounds(int(number), int(number))
            case Var(kind=Kind.SMALL):
                return Bounds(-self.attributes, self.attributes)
            case Read(tensor=name):
                return of_dtype(self.tensors[name].dtype)
            case Cast(to=to, value=old):
                return self(old) if not old.dtype.is_float and self(old).fit(to) else of_dtype(to)
            case Call(op="select", args=(_, a, b)):
                return union(self(a), self(b))
            case Call(op=op, args=args) if all(arg.dtype is value.dtype for arg in args):
                return interval(op, *map(self, args))
            case Component(reduction=over) if over.reducer.name == "sum":
                if (terms := most_terms(over)) < math.inf:
                    return interval("mul", self(over.values[0]), Bounds(0, int(terms)))
        return None


def most_terms(reduction: Reduction) -> float:
    lengths = [constant(sub(axis.stop, axis.start)) for axis in reduction.axes]
    return math.prod(math.inf if n is None else max(n, 1) for n in lengths)
