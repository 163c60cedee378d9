"""Whether a region's dtypes and shapes suit an operator, and the sizes to try the two at."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from npugen.graph.errors import Miss
from npugen.graph.model import Shape, TensorType
from npugen.graph.size_search import search_sizes
from npugen.ir.expr import Var
from npugen.ir.grid import IN_FLOAT64
from npugen.ir.interface import binding
from npugen.ir.program import Program, Role
from npugen.ir.reference import Evaluation
from npugen.runtime.dtypes import DType
from npugen.spec import Column, Operator

Shapes = dict[str, tuple[int, ...]]
# One of the operator's symbols, or a batch axis counted from the last.
Axis = Var | int

# No two neighbours are equal, so that axes which are mixed up show.
_TRIAL_SIZES = ((5, 3, 7, 2, 4, 6), (8, 6, 3, 5, 2, 4))


def choose_column(
    operator: Operator,
    inputs: Mapping[str, DType | None],
    outputs: Sequence[DType | None],
    nearby: set[DType | None],
) -> Column:
    """The column that a host would run. An unknown dtype must be one of those `nearby`."""
    for column in operator.columns:
        fits = all(
            column.dtypes[name] is dtype if dtype else column.dtypes[name] in nearby
            for name, dtype in inputs.items()
        )
        if fits and all(format.as_listed for format in column.formats.values()):
            for name, dtype in zip(operator.outputs, outputs, strict=True):
                if dtype not in (None, column.dtypes[name]):
                    raise Miss(
                        f"no column fits its dtypes: `{name}` is {dtype} in the graph, "
                        f"and {column.dtypes[name]} in {operator.name}"
                    )
            return column
    found = ", ".join(f"{name}: {dtype or 'unknown'}" for name, dtype in inputs.items())
    raise Miss(f"no column of {operator.name} fits its dtypes ({found})")


class Fit:
    """The operator's sizes, as far as the graph's shapes settle them."""

    def __init__(
        self,
        operator: Operator,
        program: Program,
        types: Mapping[str, TensorType],
        attrs: Mapping[str, Any],
    ) -> None:
        self._operator, self._program, self._types, self._attrs = operator, program, types, attrs
        self._known: dict[Axis, int] = {}
        self._last_axes: set[Axis] = set()
        self._batches: dict[str, Shape | None] = {}
        open_axes: dict[Axis, str] = {}
        for tensor in program.with_role(Role.LIST_ATTR):
            if found := binding(tensor.shape[0]):
                self._known[found[0]] = len(attrs[tensor.name])
                self._last_axes.add(found[0])
        for name, known in types.items():
            for axis, size in self._read(name, known.shape):
                if size is None:
                    open_axes[axis] = name
                elif self._known.setdefault(axis, size) != size:
                    raise self._misfit("sizes that must be equal differ")
        for axis, name in open_axes.items():
            if isinstance(axis, Var) and self._known.get(axis) == 1:
                raise self._misfit(f"a size of 1 may be broadcast along `{name}`")
        self.open_axes = [axis for axis in open_axes if axis not in self._known]

    def within(self, bound: int) -> Fit:
        """With each large size that the operator leaves free cut to a little over `bound`."""
        types = {}
        lengths = sorted({size for size in self._known.values() if size > bound + 8})
        for name, (dtype, shape) in self._types.items():
            listed = self._program.tensors[name].shape[::-1]
            is_free = [
                k >= len(listed) or isinstance(listed[k], Var) for k in range(len(shape or ()))
            ]
            cut = (
                bound + 3 + lengths.index(size) if size in lengths and free else size
                for size, free in zip(shape or (), reversed(is_free), strict=True)
            )
            types[name] = TensorType(dtype, shape and tuple(cut))
        return Fit(self._operator, self._program, types, self._attrs)

    def _read(self, name: str, shape: Shape | None) -> Iterator[tuple[Axis, int | None]]:
        tensor = self._program.tensors[name]
        listed = tensor.shape[tensor.is_batched :]
        sizes = (None,) * len(listed) if shape is None else shape
        if tensor.broadcast:
            sizes = (1,) * (len(listed) - len(sizes)) + sizes
        extra = len(sizes) - len(listed)
        if extra < 0 or (extra and not tensor.is_batched):
            raise self._misfit(f"`{name}` has rank {len(sizes)}")
        self._batches[name] = None if shape is None and tensor.is_batched else sizes[:extra]
        yield from ((k, size) for k, size in enumerate(reversed(sizes[:extra])) if size != 1)
        if extra and not listed:
            self._last_axes.add(0)
        for expr, size in zip(listed, sizes[extra:], strict=True):
            if (found := binding(expr)) and not (tensor.broadcast and size == 1):
                symbol, scale, offset = found
                self._last_axes.update([symbol] * (expr is listed[-1]))
                yield symbol, None if size is None else max(0, (size - offset) // scale)

    def _misfit(self, why: str) -> Miss:
        operator = self._operator
        pairs = (
            f"{name} is {known} for {operator.inputs[name].shape_text}"
            for name, known in self._types.items()
        )
        return Miss(f"its shapes do not fit {operator.name}: {why} ({', '.join(pairs)})")

    def shapes(
        self, trial: int, shrink: bool = False, long: Mapping[Axis, int] | None = None
    ) -> Shapes:
        """Input shapes that the operator accepts. With `shrink`, large known sizes give way too."""
        fault, empty = "", None
        for shapes in self._candidates(trial, shrink, long or {}):
            try:
                outputs = self.output_shapes(shapes)
            except (ValueError, IndexError) as error:
                fault = fault or str(error)
            else:
                if all(map(math.prod, outputs)):
                    return shapes
                empty = empty or shapes
        if empty:
            return empty
        raise self._misfit(fault)

    def output_shapes(self, shapes: Shapes) -> list[tuple[int, ...]]:
        """Raises what the operator does where it refuses these shapes of its inputs."""
        ones = {
            name: np.broadcast_to(np.ones((), self._program.tensors[name].dtype.numpy), shape)
            for name, shape in shapes.items()
        }
        call = Evaluation(self._program, IN_FLOAT64)
        call.bind(self._operator.input_defaults | ones, self._attrs)
        return [call.shape(tensor) for tensor in self._program.with_role(Role.OUTPUT)]

    def _candidates(self, trial: int, shrink: bool, long: Mapping[Axis, int]) -> Iterator[Shapes]:
        numbers = [value for value in self._attrs.values() if type(value) is int and 0 < value < 65]
        # Requirements and expressions mostly ask for a multiple of something.
        for factor in (1, None, *dict.fromkeys((2, 4, *numbers, math.lcm(*numbers), 16, 48, 0))):
            yield self._shapes(trial, factor, shrink, long)

    def _shapes(
        self, trial: int, factor: int | None, shrink: bool, long: Mapping[Axis, int]
    ) -> Shapes:
        """With no `factor`, the sizes are searched for."""
        choices = cycle(_TRIAL_SIZES[trial])
        sizes = {
            axis: size
            for axis, size in self._known.items()
            if not shrink or size <= 8 or axis in self._last_axes
        }
        call = Evaluation(self._program, IN_FLOAT64)
        for attr in self._program.attrs:
            if isinstance(attr, Var):
                value = self._program.code_of(attr.name, self._attrs[attr.name])
                call.variables[attr] = np.array(value, attr.dtype.numpy)
            else:
                call.tensors[attr] = np.array(self._attrs[attr])
        for symbol in self._program.symbols:
            # The last resort makes all symbols equal.
            chosen = long.get(symbol, next(choices)) * (1 if factor is None else factor)
            call.variables[symbol] = np.array(sizes.get(symbol, chosen or _TRIAL_SIZES[trial][0]))
        if factor is None:
            free = [symbol for symbol in self._program.symbols if symbol not in sizes]
            search_sizes(call, sorted(free, key=lambda symbol: symbol not in long))
        rank = max([1, *(len(batch) for batch in self._batches.values() if batch)]) + trial
        batch = [sizes.get(k, long.get(k, next(choices))) for k in range(rank)]
        shapes = {}
        for name, known in self._types.items():
            tensor, own = self._program.tensors[name], self._batches[name]
            own = (None,) * rank if own is None else own
            lead = [1 if size == 1 else batch[k] for k, size in enumerate(reversed(own))][::-1]
            listed = [call.scalar(expr) for expr in tensor.shape[tensor.is_batched :]]
            shapes[name] = (*lead, *listed)
            if known.shape is not None:
                given = shapes[name][len(shapes[name]) - len(known.shape) :]
                shapes[name] = tuple(
                    ours if theirs is None or (shrink and theirs != 1) else theirs
                    for theirs, ours in zip(known.shape, given, strict=True)
                )
        return shapes
