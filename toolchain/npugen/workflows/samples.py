"""Seeded inputs that honour an operator's shapes, requirements and `sample` keys."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any

import numpy as np

from npugen.ir import compile_program, numerics
from npugen.ir.compiler import interface_scope
from npugen.ir.expr import (
    BATCH_SIZE,
    Axis,
    Call,
    Cast,
    Component,
    Expr,
    Kind,
    Read,
    Var,
    integer,
    walk,
)
from npugen.ir.grid import Grid
from npugen.ir.interface import sample_range
from npugen.ir.numerics import Array
from npugen.ir.program import Role, Tensor
from npugen.runtime.dtypes import DType
from npugen.runtime.errors import NpugenError
from npugen.runtime.tensor import Tensor as Labelled
from npugen.runtime.tensor import from_format, to_format
from npugen.spec import Attribute, Column, Operator, ReducerSpec
from npugen.spec.model import AttrType

# Below, at and past the widths of vectors and of blocks.
SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 67)
_ATTEMPTS = 200
_REPAIRS = 12
# NumPy has a `ValueError`, not a `MemoryError`, for an array far larger than this.
_BEYOND_MEMORY = 2**48
# What the reference could do in NumPy while Python takes one turn of a loop.
_STEPS_OF_A_TURN = 2000
_CANDIDATES = np.arange(4097)


@dataclass(frozen=True)
class Case:
    """The arguments of one call. `inputs` are in logical order, and `attrs` are all given."""

    operator: Operator
    column: Column
    inputs: dict[str, Array]
    attrs: dict[str, Any]

    def __str__(self) -> str:
        shapes = [f"{name}{list(array.shape)}" for name, array in self.inputs.items()]
        return ", ".join(shapes + [f"{name}={value}" for name, value in self.attrs.items()])

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments for the built operator, each input in the column's format."""
        return {name: self.stored(name, array) for name, array in self.inputs.items()} | self.attrs

    def stored(self, name: str, array: Array) -> Array | Labelled:
        format = self.column.formats[name]
        if format == "ND":
            return array
        return Labelled(array, format) if self._is_label(name) else to_format(array, format)

    def logical(self, name: str, result: Any) -> Array:
        """The inverse of `stored`."""
        is_label = isinstance(result, Labelled) and self._is_label(name)
        return result.data if is_label else from_format(result)

    def broadcast(self, random: np.random.Generator) -> Case:
        """The case with some axes of its broadcast inputs cut to 1, or left out.

        The sizes stay as they were drawn: an axis is cut only if another input still gives it.
        """
        inputs = dict(self.inputs)
        names = [name for name in inputs if self.operator.inputs[name].broadcast]
        for name in map(str, random.permutation(names)):
            for axis in range(-inputs[name].ndim, 0):
                array = inputs[name]
                if array.size and random.random() < 0.5 and self._is_spare(inputs, name, axis):
                    inputs[name] = array.take([0], axis)
            while inputs[name].shape[:1] == (1,) and self.column.formats[name] == "ND":
                if random.random() < 0.5:
                    break
                inputs[name] = inputs[name][0, ...]
        return replace(self, inputs=inputs)

    def _is_spare(self, inputs: Mapping[str, Array], name: str, axis: int) -> bool:
        def sizes(name: str) -> list[tuple[str | int, int]]:
            """Each axis from the last: its size as written or its batch position, and as given."""
            written = [size.value for size in reversed(self.operator.inputs[name].shape or ())]
            lengths = inputs[name].shape[::-1]
            return list(zip(chain(written, count()), lengths, strict=False))

        own = sizes(name)[-1 - axis]
        fixed = (x for x in inputs if not self.operator.axis_of(self.operator.inputs[x]))
        others = (size for other in fixed if other != name for size in sizes(other))
        return (isinstance(own[0], str) and own[0].isdecimal()) or own in others

    def _is_label(self, name: str) -> bool:
        return self.operator.ignores_format and not self.column.formats[name].is_blocked


class Sampler:
    def __init__(
        self, operator: Operator, column: Column, reducers: Mapping[str, ReducerSpec] | None = None
    ) -> None:
        self.operator, self.column = operator, column
        self.program = compile_program(operator, column, reducers)
        scope = interface_scope(operator, column, reducers or {})
        self.ranges = self._subscript_ranges() | {
            name: ends
            for name, spec in operator.inputs.items()
            if (ends := sample_range(scope, spec))
        }
        sizes = (size for tensor in self.program.arguments for size in tensor.shape)
        self._conditions = [requirement.condition for requirement in self.program.requires]
        self._conditions += [
            Call(DType.BOOL, "ge", (size, integer(0))) for size in sizes if isinstance(size, Call)
        ]

    def draw(
        self,
        random: np.random.Generator,
        *,
        sizes: Mapping[str, int] | None = None,
        near: Mapping[str, int] | None = None,
        attrs: Mapping[str, Any] | None = None,
        batch: tuple[int, ...] | None = None,
        elements: float = 20_000,
        steps: float = math.inf,
    ) -> Case:
        """A case with the `sizes`, `attrs` and `batch` shape given, and the rest chosen.

        A size in `near` moves only as far as the requirements need. The others are small, and are
        halved until no tensor has more than `elements`. Both kinds are halved until no stage takes
        more than `steps`. Raises `NpugenError` if nothing fits.
        """
        for _ in range(_ATTEMPTS):
            draw = _Draw(self, random, {**(sizes or {}), **(attrs or {})}, near or {}, batch)
            draw.shrink(draw.elements, elements, keep=near or ())
            draw.shrink(draw.steps, steps, keep=())
            if draw.elements() > _BEYOND_MEMORY:
                raise MemoryError
            if draw.settle(self._conditions) and (case := draw.case()):
                return case
        needs = "; ".join(requirement.message for requirement in self.program.requires)
        raise NpugenError(
            f"found no sizes and attributes for {self.operator.name} that fit its shapes, its "
            f"`sample` ranges and its requirements{needs and f' ({needs})'}"
        )

    def _subscript_ranges(self) -> dict[str, tuple[Expr, ...]]:
        """An input that is used plainly as a subscript should lie inside the axis."""
        ranges: dict[str, tuple[Expr, ...]] = {}
        elements = (result.element for stage in self.program.stages for result in stage.results)
        for node in chain(self.program.nodes(), elements):
            if not isinstance(node, Read):
                continue
            shape = self.program.tensors[node.tensor].shape
            for at, size in zip(node.subscripts, shape, strict=True):
                at = at.value if isinstance(at, Cast) else at
                if isinstance(at, Read) and at.tensor in self.operator.inputs:
                    known = ranges.get(at.tensor, (size,))[-1]
                    ranges[at.tensor] = (integer(0), Call(DType.INT64, "min", (known, size)))
        return ranges


class _Draw:
    """One attempt at a case."""

    def __init__(
        self,
        sampler: Sampler,
        random: np.random.Generator,
        fixed: Mapping[str, Any],
        near: Mapping[str, int],
        batch: tuple[int, ...] | None,
    ) -> None:
        self.operator, self.column, self.program = sampler.operator, sampler.column, sampler.program
        self.ranges, self.random, self.fixed = sampler.ranges, random, fixed
        if batch is None:
            batch = tuple(random.choice(SIZES[:5], random.integers(0, 3)).tolist())
        if self.operator.ignores_format and any(f.is_blocked for f in self.column.formats.values()):
            batch = (1, 1, 1, 1, *batch)[-4:]
        for name in fixed.keys() & {tensor.axis or "" for tensor in self.program.arguments}:
            listed = max(len(x.shape) - x.is_batched for x in self._placed_by(name))
            batch = (1,) * (max(fixed[name] + 1, -fixed[name]) - listed - len(batch)) + batch
        self.batch = batch
        self.words: dict[str, str] = {}
        self.variables: dict[Var, Array] = {BATCH_SIZE: np.array(math.prod(self.batch))}
        self.tensors: dict[str, Array] = {}
        for symbol in self.program.symbols:
            size = {**near, **fixed}.get(symbol.name, random.choice(SIZES))
            self.variables[symbol] = np.array(size, np.int64)
        for attr, spec in zip(self.program.attrs, self.operator.attrs.values(), strict=True):
            if isinstance(attr, Var):
                value = fixed[spec.name] if spec.name in fixed else self._attribute(spec, ())
                self.words |= {spec.name: value} if spec.type is AttrType.STRING else {}
                value = self.program.code_of(spec.name, value)
                self.variables[attr] = np.array(value, attr.dtype.numpy)
            elif spec.name in fixed:
                for length in self.program.tensors[attr].shape[0].free:
                    self.variables[length] = np.array(len(fixed[spec.name]))
                    self.fixed = {**self.fixed, length.name: len(fixed[spec.name])}

    def shrink(self, measure: Callable[[], int], limit: float, keep: Container[str]) -> None:
        free = [s for s in self.program.symbols if s.name not in self.fixed and s.name not in keep]
        while any(self.variables[symbol] > 1 for symbol in free) and measure() > limit:
            largest = max(free, key=lambda s: (self.variables[s] - 1) * self.random.random())
            self.variables[largest] = np.array(max(1, self.variables[largest] // 2))

    def elements(self) -> int:
        return max(math.prod(map(self._about, t.shape)) for t in self.program.tensors.values())

    def steps(self) -> int:
        def repeated(axes: Iterable[Axis], inner: Iterable[Expr]) -> int:
            return math.prod(self._about(axis.stop) for axis in axes) * max(cost[e] for e in inner)

        cost: dict[Expr, int] = {}
        for node in self.program.nodes():
            axes = node.reduction.axes if isinstance(node, Component) else ()
            cost[node] = repeated(axes, node.operands) if node.operands else 1
        return max(
            math.prod(self._about(turn.stop) for turn in stage.turns)
            * max(repeated(stage.axes, stage.exprs), _STEPS_OF_A_TURN * bool(stage.turns))
            for stage in self.program.stages
        )

    def _about(self, size: Expr) -> int:
        """A size, or the largest symbol for one that is not known yet."""
        reads = [node for node in walk([size]) if isinstance(node, Read)]
        if size.free <= self.variables.keys() and not reads:
            return max(1, int(Grid(self.variables).value(size)))
        return max([1, *(int(self.variables[symbol]) for symbol in self.program.symbols)])

    def settle(self, conditions: list[Expr]) -> bool:
        """Move one size or integer attribute at a time, until all the conditions hold."""
        for _ in range(_REPAIRS):
            if not self._draw_caller_tensors():
                return False
            grid = Grid(self.variables, self.tensors)
            broken = [c for c in conditions if grid.outside(c) or not grid.value(c)]
            if not broken:
                return True
            self._repair(broken[0])
        return False

    def case(self) -> Case | None:
        inputs = {}
        for tensor in self.program.with_role(Role.INPUT):
            values = self.tensors.get(tensor.name)
            if values is None and (values := self._input(tensor)) is None:
                return None
            inputs[tensor.name] = self._placed(tensor, values)
        attrs = {
            name: (self.variables[attr] if isinstance(attr, Var) else self.tensors[attr]).tolist()
            for name, attr in zip(self.operator.attrs, self.program.attrs, strict=True)
        }
        return Case(self.operator, self.column, inputs, attrs | self.words)

    def _placed_by(self, axis: str) -> list[Tensor]:
        return [x for x in self.program.with_role(Role.INPUT) if x.axis == axis]

    def _rank(self, axis: str) -> int:
        extra = len(self.batch) - 1
        return max(len(x.shape) + extra * x.is_batched for x in self._placed_by(axis))

    def _placed(self, tensor: Tensor, values: Array) -> Array:
        """With its last axis where an attribute says."""
        if not tensor.axis:
            return values
        axis, rank = (
            self.variables[Var(DType.INT64, tensor.axis, Kind.ATTR)],
            self._rank(tensor.axis),
        )
        place = int(axis) % rank - rank
        return np.moveaxis(values, -1, place).copy() if -place <= values.ndim else values

    def _repair(self, condition: Expr) -> None:
        movable = [
            variable
            for variable in self.variables
            if variable in condition.free and variable.dtype is DType.INT64
            if variable.name not in (*self.fixed, *self.words)
        ]
        if not movable:
            return
        variable = movable[self.random.integers(len(movable))]
        grid = Grid({**self.variables, variable: _CANDIDATES}, self.tensors, rank=1)
        fitting = _CANDIDATES[np.broadcast_to(grid.value(condition), _CANDIDATES.shape)]
        if variable.kind is Kind.SIZE and fitting.any():
            fitting = fitting[fitting > 0]
        if fitting.size:
            self.variables[variable] = np.array(
                fitting[abs(fitting - self.variables[variable]).argmin()]
            )

    def _draw_caller_tensors(self) -> bool:
        """List attributes and `value_depend` inputs, on which sizes and requirements may rest."""
        for tensor in self.program.with_role(Role.LIST_ATTR):
            given = self.fixed.get(tensor.name)
            spec = self.operator.attrs[tensor.name]
            values = self._attribute(spec, self._shape(tensor)) if given is None else given
            self.tensors[tensor.name] = np.array(values, tensor.dtype.numpy)
        pending = [name for name, spec in self.operator.inputs.items() if spec.value_depend]
        self.tensors = {name: x for name, x in self.tensors.items() if name not in pending}
        while pending:
            # The range of one may rest on the values of another.
            pending.remove(name := next(filter(self._can_bound, pending), pending[0]))
            if (drawn := self._input(self.program.tensors[name], (1, 8))) is None:
                return False
            self.tensors[name] = drawn
        return True

    def _can_bound(self, name: str) -> bool:
        """Whether all that an input's range reads is drawn."""
        reads = (node for node in walk(self.ranges.get(name, ())) if isinstance(node, Read))
        return all(read.tensor in self.tensors for read in reads)

    def _attribute(self, spec: Attribute, shape: tuple[int, ...]) -> Any:
        if spec.type is AttrType.AXIS:
            return self.random.integers(-self._rank(spec.name), self._rank(spec.name))
        if spec.type is AttrType.STRING:
            words = spec.choices or (*self.program.words[spec.name], str(spec.default or ""))
            return words[self.random.integers(len(words))]
        if (
            spec.default is not None
            and np.shape(spec.default) == shape
            and self.random.random() < 0.5
        ):
            return spec.default
        if spec.type.dtype is DType.BOOL:
            return self.random.random(shape) < 0.5
        is_float = spec.type.dtype.is_float
        values = (
            self.random.uniform(0.25, 2, shape) if is_float else self.random.integers(0, 5, shape)
        )
        low, high = spec.minimum, spec.maximum
        if low is not None and high is not None and is_float and math.isfinite(high - low):
            return np.clip(low + (values - 0.25) / 1.75 * min(high - low, 2), low, high)
        return np.clip(values + max(low or 0, 0), low, high)

    def _input(self, tensor: Tensor, otherwise: tuple[int, int] | None = None) -> Array | None:
        shape, dtype = self._shape(tensor), tensor.dtype
        shape = self.batch + shape[1:] if tensor.is_batched else shape
        if min(shape, default=0) < 0:
            return None
        grid = Grid(self.variables, self.tensors)
        bounds = self.ranges.get(tensor.name, ()) if self._can_bound(tensor.name) else ()
        ends = [grid.value(end).item() for end in bounds] or otherwise
        if math.prod(shape) == 0:
            return np.zeros(shape, dtype.numpy)
        values = (_floats if dtype.is_float else _integers)(self.random, shape, dtype, ends)
        if values is not None and shape and self.operator.inputs[tensor.name].sample.sorted:
            values.sort(axis=-1)
        return values

    def _shape(self, tensor: Tensor) -> tuple[int, ...]:
        grid = Grid(self.variables, self.tensors)
        return tuple(int(grid.value(size)) for size in tensor.shape)


def _floats(
    random: np.random.Generator, shape: tuple[int, ...], dtype: DType, ends: Any
) -> Array | None:
    if not ends:
        return numerics.cast(random.standard_normal(shape), dtype)
    low, high = ends
    if not (low <= high and math.isfinite(high - low)):
        return None
    values = numerics.cast(random.uniform(low, high, shape), dtype)
    # Rounding to the dtype may have left the range.
    exact = values.astype(np.float64)
    middle = numerics.cast(np.array((low + high) / 2), dtype)
    return np.where((low <= exact) & (exact < high), values, middle)


def _integers(
    random: np.random.Generator, shape: tuple[int, ...], dtype: DType, ends: Any
) -> Array | None:
    low, high = ends or ((0, 256) if dtype.is_unsigned else (-100, 100))
    low, high = max(low, int(dtype.lowest)), min(high, int(dtype.highest) + 1)
    if not low < high or math.ceil(low) >= math.ceil(high):
        return None
    return random.integers(math.ceil(low), math.ceil(high), shape, dtype.numpy)
