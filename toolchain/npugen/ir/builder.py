"""Making stages in Python, with no spec. Nothing is checked: the caller sees to the types."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from npugen.ir.arith.algebra import ONE, ZERO, call, cast, product, sub
from npugen.ir.expr import (
    BATCH_INDEX,
    BATCH_SIZE,
    OUTER_INDEX,
    OUTER_SIZE,
    TRUE,
    Axis,
    Component,
    Expr,
    Kind,
    Read,
    Reducer,
    Reduction,
    Var,
    free_in,
    integer,
)
from npugen.ir.numbers import Value
from npugen.ir.program import Program, Result, Role, Stage, Tensor
from npugen.ir.promotion import Type
from npugen.ir.reducers import built_in
from npugen.runtime.dtypes import DType

# Reads a tensor at the subscripts that it is called with.
Element = Callable[..., Read]


class Builder:
    """Starts from the name of a new operator, or from a program to which it adds."""

    def __init__(self, start: Program | str) -> None:
        self._start = Program(start, {}, (), (), (), ()) if isinstance(start, str) else start
        self.tensors, self.stages = dict(self._start.tensors), list(self._start.stages)
        self._symbols = list(self._start.symbols)

    def size(self, name: str) -> Var:
        self._symbols.append(Var(DType.INT64, name, Kind.SIZE))
        return self._symbols[-1]

    def input(self, name: str, dtype: DType, *shape: Expr) -> Element:
        return self._declared(Tensor(name, Role.INPUT, dtype, shape))

    def output(self, name: str, dtype: DType, axes: Sequence[Axis], value: Expr) -> Element:
        tensor = Tensor(name, Role.OUTPUT, dtype, tuple(axis.stop for axis in axes))
        return self._staged(axes, [(tensor, cast(dtype, value))])[0]

    def locals(self, axes: Sequence[Axis], *values: tuple[str, Expr]) -> list[Element]:
        """One stage that computes all of them. Each name gets a number, so that it is new."""
        shape, results = tuple(axis.stop for axis in axes), []
        for stem, value in values:
            tensor = Tensor(unused_name(stem, self.tensors), Role.LOCAL, value.dtype, shape)
            self.tensors[tensor.name] = tensor
            results.append((tensor, value))
        return self._staged(axes, results)

    def program(self) -> Program:
        return replace(
            self._start,
            tensors=dict(self.tensors),
            symbols=(*self._symbols,),
            stages=(*self.stages,),
        )

    def _declared(self, tensor: Tensor) -> Element:
        self.tensors[tensor.name] = tensor
        return lambda *subscripts: Read(tensor.dtype.wide, tensor.name, subscripts)

    def _staged(self, axes: Sequence[Axis], values: Sequence[tuple[Tensor, Expr]]) -> list[Element]:
        place = tuple(axis.var for axis in axes)
        self.stages.append(Stage(tuple(axes), tuple(Result(x.name, place, v) for x, v in values)))
        return [self._declared(tensor) for tensor, _ in values]


def index(name: str, stop: Expr) -> Axis:
    return Axis(Var(DType.INT64, name, Kind.INDEX), integer(0), stop)


def fold(reducer: str, value: Expr, *axes: Axis) -> Expr:
    """For a built-in reducer of single values, such as `sum`."""
    typed = built_in(reducer, (Value(value, Type(value.dtype)),))
    return Component(typed.values[0].dtype, Reduction(typed.reducer, axes, TRUE, typed.values), 0)


def unused_name(base: str, taken: Iterable[str]) -> str:
    names = set(taken)
    return next(name for n in range(1, len(names) + 2) if (name := f"{base}_{n}") not in names)


def count_of(axes: Sequence[Axis], when: Expr) -> Expr:
    """How many tuples a generator gives."""
    limits = free_in(limit for axis in axes for limit in (axis.start, axis.stop))
    if when is TRUE and limits.isdisjoint(axis.var for axis in axes):
        return product(call("max", sub(axis.stop, axis.start), 0) for axis in axes)
    ones = Reduction(Reducer("sum", (ZERO,)), tuple(axes), when, (ONE,))
    return Component(DType.INT64, ones, 0)


def copy_stage(source: Tensor, target: Tensor) -> Stage:
    """For tensors of one shape."""
    batch: dict[Expr, Var] = {BATCH_SIZE: BATCH_INDEX, OUTER_SIZE: OUTER_INDEX}
    names = iter("ijklmnpqrstuvwabc")
    axes = tuple(
        Axis(batch[x], ZERO, x) if x in batch else index(next(names), x) for x in target.shape
    )
    place = tuple(axis.var for axis in axes)
    value: Expr = Read(source.dtype.wide, source.name, place)
    if target.dtype not in (source.dtype, source.dtype.wide):
        value = cast(target.dtype, value)
    return Stage(axes, (Result(target.name, place, value),))
