"""Expressions evaluated with NumPy, at every combination of their indices at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npugen.ir import numerics, operations
from npugen.ir.expr import (
    DESCENDING,
    Call,
    Cast,
    Component,
    Const,
    Expr,
    Ranked,
    Read,
    Reducer,
    Reduction,
    Var,
)
from npugen.ir.numerics import Array, stable_order
from npugen.ir.operations import OPERATIONS
from npugen.ir.program import own_name
from npugen.runtime.dtypes import DType

# A grid is evaluated in parts where a reduction would span more elements than this.
_MOST_ELEMENTS = 2**22
# A longer fold by an associative reducer is done in pieces, side by side.
_LONGEST_FOLD = 2048

_NOWHERE = np.array(False)


class TooLarge(Exception):
    """Asks for the grid to be split."""


@dataclass(frozen=True)
class Precision:
    """`disturb`, if given, is applied to each float that a kernel may round in another way."""

    float64: bool = False
    disturb: Callable[[Array], Array] | None = None

    def dtype(self, dtype: DType) -> DType:
        return DType.FLOAT64 if self.float64 and dtype.is_float else dtype

    def of_result(self, op: str, result: Array) -> Array:
        if self.disturb is None or result.dtype.kind != "f" or not OPERATIONS[op].is_inexact:
            return result
        # A result that ends in zero bits is as good as always exact.
        is_exact = result.view(f"u{result.itemsize}") & 0x3F == 0
        return np.where(is_exact, result, self.disturb(result))

    def of_terms(self, reducer: Reducer, terms: Array) -> Array:
        rounds = reducer.name in ("sum", "prod") and terms.dtype.kind == "f"
        return self.disturb(terms) if self.disturb and rounds else terms


AS_TYPED, IN_FLOAT64 = Precision(), Precision(float64=True)


class Grid:
    """Each index is an array along an axis of its own, so that values broadcast together.

    A reduction's axes go in front of those that enclose it. Both branches of a condition are
    evaluated, so a read out of range gives an arbitrary value, and `outside` says where it counts.
    """

    def __init__(
        self,
        variables: Mapping[Var, Array],
        tensors: Mapping[str, Array] | None = None,
        *,
        rank: int = 0,
        precision: Precision = AS_TYPED,
        divisible: bool = False,
    ) -> None:
        self.variables = dict(variables)
        self.tensors = tensors or {}
        self.rank, self.precision, self.divisible = rank, precision, divisible
        self._values: dict[Expr, Array] = {}
        self._outside: dict[Expr, dict[str, Array]] = {}
        self._folds: dict[Reduction, tuple[Sequence[Array], dict[str, Array]]] = {}

    def value(self, expr: Expr) -> Array:
        if expr not in self._values:
            self._values[expr] = self._compute(expr)
        return self._values[expr]

    def outside(self, expr: Expr) -> dict[str, Array]:
        """For each tensor that evaluating `expr` reads out of range, where it does."""
        if expr not in self._outside:
            self._outside[expr] = self._find_outside(expr)
        return self._outside[expr]

    def check(self, expr: Expr, where: Array | None = None) -> None:
        for name, outside in self.outside(expr).items():
            if where is None or (outside & where).any():
                raise IndexError(f"a subscript of {own_name(name)} is out of range")

    def _compute(self, expr: Expr) -> Array:
        held_as = self.precision.dtype
        dtype = held_as(expr.dtype)
        match expr:
            case Const(_, number):
                return np.array(number, dtype.numpy)
            case Var():
                return self.variables[expr]
            case Cast(_, to, value):
                return numerics.cast_wide(self.value(value), held_as(to))
            case Read(_, name, subscripts):
                tensor = self.tensors[name]
                if tensor.size == 0:
                    return np.zeros((), dtype.numpy)
                sized = zip(subscripts, tensor.shape, strict=True)
                at = tuple(np.clip(self.value(index), 0, size - 1) for index, size in sized)
                return np.asarray(tensor[at]).astype(dtype.numpy, copy=False)
            case Call(_, op, args):
                # An operand that is never reached may hold a reduction without end.
                skipped = [guard is not None and not guard.any() for guard in self._guards(expr)]
                operands = (
                    np.zeros((), held_as(arg.dtype).numpy) if skip else self.value(arg)
                    for arg, skip in zip(args, skipped, strict=True)
                )
                return self.precision.of_result(op, operations.apply(op, *tuple(operands)))
            case Component(_, reduction, position):
                return self._reduce(reduction)[0][position]
            case Ranked(_, order, rank):
                if len(ordered := self.value(order)) == 0:
                    return np.zeros((), dtype.numpy)
                ranks = np.array(self.value(rank).clip(0, len(ordered) - 1), ndmin=ordered.ndim)
                return np.asarray(np.take_along_axis(ordered, ranks, axis=0)[0])
        raise TypeError(f"cannot evaluate {expr!r}")

    def _guards(self, expr: Expr) -> list[Array | None]:
        """Where each operand is evaluated, with None for everywhere."""
        if isinstance(expr, Call) and expr.op in ("select", "and", "or"):
            first = self.value(expr.args[0])
            later = {"select": [first, ~first], "and": [first], "or": [~first]}[expr.op]
            return [None, *later]
        return [None] * len(expr.operands)

    def _find_outside(self, expr: Expr) -> dict[str, Array]:
        if isinstance(expr, Component):
            return self._reduce(expr.reduction)[1]
        found: dict[str, Array] = {}
        for operand, guard in zip(expr.operands, self._guards(expr), strict=True):
            if guard is None or guard.any():
                _merge(found, self.outside(operand), guard)
        if isinstance(expr, Read):
            for subscript, size in zip(expr.operands, self.tensors[expr.tensor].shape, strict=True):
                at = self.value(subscript)
                _merge(found, {expr.tensor: (at < 0) | (at >= size)})
        if isinstance(expr, Ranked):
            at, count = self.value(expr.rank), self._reduce(expr.order.reduction)[0][-1]
            _merge(found, {"a sort": (at < 0) | (at >= count)})
        return found

    def _reduce(self, reduction: Reduction) -> tuple[Sequence[Array], dict[str, Array]]:
        if reduction not in self._folds:
            self._folds[reduction] = self._evaluate_reduction(reduction)
        return self._folds[reduction]

    def _evaluate_reduction(self, reduction: Reduction) -> tuple[Sequence[Array], dict[str, Array]]:
        used = Component(reduction.values[0].dtype, reduction, 0).free
        outer = np.broadcast_shapes((1,) * self.rank, *(self.variables[v].shape for v in used))
        inner, shape, live = self, outer, np.array(True)
        outside: dict[str, Array] = {}
        for axis in reduction.axes:
            _merge(outside, inner.outside(axis.start), live)
            _merge(outside, inner.outside(axis.stop), live)
            start, stop = inner.value(axis.start), inner.value(axis.stop)
            count = np.where(live & (start < stop), stop - start, 0)
            shape = (int(count.max(initial=0)), *shape)
            if self.divisible and math.prod(shape) > _MOST_ELEMENTS:
                raise TooLarge
            steps = np.arange(shape[0]).reshape(-1, *[1] * inner.rank)
            inner, live = inner._with_index(axis.var, start + steps), steps < count
        _merge(outside, inner.outside(reduction.when), live)
        live = live & inner.value(reduction.when)
        for value in reduction.values:
            _merge(outside, inner.outside(value), live)

        def in_sequence(array: Array) -> Array:
            axes = len(reduction.axes)
            ordered = np.broadcast_to(array, shape).transpose(
                *reversed(range(axes)), *range(axes, len(shape))
            )
            return ordered.reshape(math.prod(shape[:axes]), *outer)

        def at_any_step(where: Array) -> Array:
            """A limit is read even if the range then turns out empty."""
            return np.broadcast_to(where.any(axis=tuple(range(where.ndim - self.rank))), outer)

        values = [in_sequence(inner.value(value)) for value in reduction.values]
        state = self.fold(reduction.reducer, values, in_sequence(live))
        return state, {name: at_any_step(where) for name, where in outside.items()}

    def _with_index(self, index: Var, values: Array) -> Grid:
        return Grid(
            {**self.variables, index: values},
            self.tensors,
            rank=self.rank + 1,
            precision=self.precision,
            divisible=self.divisible,
        )

    def fold(self, reducer: Reducer, values: Sequence[Array], live: Array) -> Sequence[Array]:
        """The state after folding along the first axis, over the elements that are `live`."""
        if reducer.sorts:
            return _sorted(values, live, reverse=reducer.name == DESCENDING)
        identity = [np.broadcast_to(self.value(e), live.shape[1:]) for e in reducer.identity]
        if len(live) == 0:
            return identity
        if not reducer.combine:
            terms = [self.precision.of_terms(reducer, value) for value in values]
            return _fold_built_in(reducer.name, identity, terms, live)
        if reducer.associative and len(live) > _LONGEST_FOLD:
            counted = _in_pieces(live)
            states = self.fold(reducer, [_in_pieces(value) for value in values], counted)
            merged = self.fold(reducer, states, _anywhere(counted))
            # Laws are tested on finite values only, so a NaN may be due to the pieces.
            if not any(np.isnan(component).any() for component in (*states, *merged)):
                return merged
        state: Sequence[Array] = identity
        for step, counts in enumerate(live):
            merged = self.combine(reducer, state, [value[step] for value in values])
            state = [np.where(counts, new, old) for new, old in zip(merged, state, strict=True)]
        return state

    def combine(self, reducer: Reducer, a: Sequence[Array], b: Sequence[Array]) -> list[Array]:
        variables = dict(zip(reducer.left + reducer.right, (*a, *b), strict=True))
        return list(map(Grid(variables, precision=self.precision).value, reducer.combine))


def _merge(found: dict[str, Array], more: Mapping[str, Array], guard: Array | None = None) -> None:
    for name, where in more.items():
        where = where if guard is None else where & guard
        if where.any():
            found[name] = found.get(name, _NOWHERE) | where


def _anywhere(sequence: Array) -> Array:
    return np.asarray(sequence.any(axis=0))


def _in_pieces(sequence: Array) -> Array:
    """Consecutive pieces side by side along a new second axis, the last padded with zeros."""
    length = min(math.isqrt(len(sequence)), _LONGEST_FOLD)
    count = -(-len(sequence) // length)
    padded = np.zeros((count * length, *sequence.shape[1:]), sequence.dtype)
    padded[: len(sequence)] = sequence
    return padded.reshape(count, length, *sequence.shape[1:]).swapaxes(0, 1)


def _sorted(values: Sequence[Array], live: Array, reverse: bool) -> list[Array]:
    """Each component in order along the first axis, and then how many are live."""
    order = stable_order(values[-1], reverse)
    live_first = np.argsort(~np.take_along_axis(live, order, axis=0), axis=0, kind="stable")
    order = np.take_along_axis(order, live_first, axis=0)
    return [*(np.take_along_axis(x, order, axis=0) for x in values), live.sum(axis=0)]


_FOLDS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "any": np.logical_or,
    "all": np.logical_and,
    "max": np.maximum,
    "min": np.minimum,
}


def _fold_built_in(
    name: str, identity: Sequence[Array], values: Sequence[Array], live: Array
) -> list[Array]:
    filled = np.where(live, values[-1], identity[-1])
    # Along a contiguous last axis NumPy sums pairwise, and float64 leaves only the last rounding.
    exact = np.float64 if name == "sum" and filled.dtype.kind == "f" else filled.dtype
    with np.errstate(all="ignore"):
        rows = np.ascontiguousarray(np.moveaxis(filled, 0, -1), exact)
        total = _FOLDS[name.removeprefix("arg")].reduce(rows, axis=-1, dtype=exact)
        total = np.asarray(total).astype(filled.dtype)
    if name in _FOLDS:
        return [total]
    winners = live & ((filled == total) | np.isnan(filled))
    first = winners.argmax(axis=0)[np.newaxis]
    return [
        np.where(_anywhere(winners), np.take_along_axis(value, first, axis=0)[0], start)
        for value, start in zip(values, identity, strict=True)
    ]
