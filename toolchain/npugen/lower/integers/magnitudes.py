"""How large an integer can be, by the types of the data that it is made of."""

from __future__ import annotations

import math
from collections.abc import Mapping

from npugen.ir.expr import Call, Cast, Component, Const, Expr, Read, Reduction, walk
from npugen.ir.program import Tensor
from npugen.lower.integers.algebra import constant, sub
from npugen.runtime.dtypes import DType

_ANY = 1 << 31


def magnitude(value: Expr, tensors: Mapping[str, Tensor]) -> int:
    """A bound on the size of a signed integer, which is at most 2**31."""
    known: dict[Expr, float] = {}
    for node in walk([value]):
        sizes = [known[operand] for operand in node.operands]
        size: float = _ANY
        match node:
            case _ if node.dtype not in (DType.INT32, DType.INT64):
                pass
            case Const(value=number):
                size = abs(int(number))
            case Read(tensor=name):
                size = _largest(tensors[name].dtype)
            case Cast(to=to, value=old):
                size = 1 if old.dtype is DType.BOOL else _largest(to)
                size = min(size, known[old]) if to is to.wide else size
            case Call(op="add" | "sub"):
                size = sum(sizes)
            case Call(op="mul"):
                size = math.prod(sizes)
            case Call(op="neg" | "abs" | "min" | "max" | "select"):
                size = max(sizes[-2:])
            case Component(reduction=reduction) if reduction.reducer.name == "sum":
                term = math.prod(known[factor] for factor in reduction.values)
                size = most_terms(reduction) * max(term, 1)
        known[node] = min(size, _ANY)
    return int(known[value])


def most_terms(reduction: Reduction) -> float:
    lengths = [constant(sub(axis.stop, axis.start)) for axis in reduction.axes]
    return math.prod(math.inf if n is None else max(n, 1) for n in lengths)


def _largest(dtype: DType) -> int:
    return int(max(-dtype.lowest, dtype.highest))
