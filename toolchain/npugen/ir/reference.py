"""The reference evaluator: a program run stage by stage in NumPy, with nothing of lowering."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from npugen.ir import numerics
from npugen.ir.expr import BATCH_SIZE, Expr, Var, presence
from npugen.ir.grid import Grid, Precision, TooLarge
from npugen.ir.interface import binding
from npugen.ir.numerics import Array
from npugen.ir.printer import format_expr
from npugen.ir.program import Program, Role, Stage, Tensor, Update, in_loops, written
from npugen.ir.updating import run_update
from npugen.runtime.dtypes import DType


def evaluate(
    program: Program,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any] | None = None,
    *,
    float64: bool = False,
) -> dict[str, Array]:
    """The outputs by name. Arrays, in and out, have their axes in logical order.

    Every input and attribute must be given; `Operator.input_defaults` and `attr_defaults` have the
    defaults. A Python number stands for a tensor that is filled with it. With `float64`, every
    float is held, computed and returned in float64.

    Raises `ValueError` for sizes that do not fit and for a broken requirement, and `IndexError`
    for a read out of range.
    """
    return Evaluation(program, Precision(float64)).outputs(inputs, attrs or {})


class Evaluation:
    """The variables and tensors of one call. Batch axes are flattened into one."""

    def __init__(self, program: Program, precision: Precision) -> None:
        self.program, self.precision = program, precision
        self.variables: dict[Var, Array] = {}
        self.tensors: dict[str, Array] = {}
        self.batch: tuple[int, ...] = ()
        # Each axis attribute, counted from the end.
        self.places: dict[str, int] = {}

    def outputs(self, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> dict[str, Array]:
        self.bind(inputs, attrs)
        outputs = self.program.with_role(Role.OUTPUT)
        # As in a kernel, a call whose outputs are all empty evaluates nothing.
        is_idle = all(0 in self.shape(tensor) for tensor in outputs)
        for name in dict.fromkeys(name for stage in self.program.stages for name in written(stage)):
            self._allocate(self.program.tensors[name])
        self._run_block_of(() if is_idle else self.program.stages, 0)
        return {tensor.name: self.result(tensor) for tensor in outputs}

    def scalar(self, expr: Expr) -> Any:
        grid = Grid(self.variables, self.tensors, precision=Precision(self.precision.float64))
        grid.check(expr)
        return grid.value(expr).item()

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(self.scalar(size) for size in tensor.shape)

    def bind(self, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
        program = self.program
        names = [attr.name if isinstance(attr, Var) else attr for attr in program.attrs]
        _check_names("attributes", attrs, names)
        _check_names("inputs", inputs, [tensor.name for tensor in program.with_role(Role.INPUT)])
        for attr in program.attrs:
            if isinstance(attr, Var):
                value = program.code_of(attr.name, attrs[attr.name])
                self.variables[attr] = np.array(value, attr.dtype.numpy)
        given = {**attrs, **inputs}
        tensors = program.with_role(Role.LIST_ATTR) + program.with_role(Role.INPUT)
        arrays = {t: self._converted(given[t.name], t.dtype) for t in tensors}
        fillers = [t for t in tensors if type(given[t.name]) in (bool, int, float)]
        for tensor in program.arguments:
            self.variables[presence(tensor.name)] = np.array(tensor not in fillers)
            self.variables[presence(tensor.name, in_place=True)] = np.array(False)
        self._move_axes(
            {t: x for t, x in arrays.items() if t.axis and t not in fillers}, arrays, attrs
        )
        self._bind_sizes({t: array for t, array in arrays.items() if t not in fillers})
        # Requirements may read these, and come before the shapes that they may protect.
        self.tensors.update((t.name, array) for t, array in arrays.items() if t not in fillers)
        for tensor in fillers:
            self.tensors[tensor.name] = np.broadcast_to(arrays[tensor], self.shape(tensor))
        for requirement in program.requires:
            if not self.scalar(requirement.condition):
                raise ValueError(requirement.message)
        for tensor in tensors:
            if tensor not in fillers:
                self.tensors[tensor.name] = self._flattened(tensor, arrays[tensor])
        for tensor in program.with_role(Role.OUTPUT):
            if min(self.shape(tensor), default=0) < 0:
                raise ValueError(f"{tensor.name} would have the shape {self.shape(tensor)}")

    def _allocate(self, tensor: Tensor) -> None:
        shape = [max(0, size) for size in self.shape(tensor)]
        self.tensors[tensor.name] = np.zeros(shape, self.precision.dtype(tensor.dtype).numpy)

    def _run_block_of(self, stages: Iterable[Stage], depth: int) -> None:
        for turn, group in in_loops(stages, depth):
            if turn is None:
                for stage in group:
                    self._run(stage)
                continue
            for step in range(self.scalar(turn.start), self.scalar(turn.stop))[
                :: 1 - 2 * turn.backwards
            ]:
                self.variables[turn.var] = np.array(step)
                self._run_block_of(group, depth + 1)

    def _run(self, stage: Stage) -> None:
        pending = [[range(self.scalar(axis.stop)) for axis in stage.axes]]
        if isinstance(stage, Update):
            self._update(stage, [*map(len, pending.pop())])
        while pending:
            block = pending.pop()
            try:
                if all(block):
                    self._run_block(stage, block)
            except TooLarge:
                axis, steps = next((k, steps) for k, steps in enumerate(block) if len(steps) > 1)
                for half in (steps[len(steps) // 2 :], steps[: len(steps) // 2]):
                    pending.append([*block[:axis], half, *block[axis + 1 :]])

    def _update(self, stage: Update, extents: list[int]) -> None:
        def elements(chosen: Array, tensors: Mapping[str, Array]) -> Grid:
            steps = np.unravel_index(chosen, extents) if extents else ()
            indices = {axis.var: at for axis, at in zip(stage.axes, steps, strict=True)}
            return Grid(self.variables | indices, tensors, rank=1, precision=self.precision)

        if count := math.prod(extents):
            run_update(stage, self.tensors, count, elements)

    def result(self, tensor: Tensor) -> Array:
        array = self.tensors[tensor.name]
        array = array.reshape(self.batch + array.shape[1:]) if tensor.is_batched else array
        return np.moveaxis(array, -1, self._place(tensor, array)) if tensor.axis else array

    def _place(self, tensor: Tensor, array: Array) -> int:
        """Where the caller has the tensor's last axis."""
        place = self.places.get(tensor.axis or "", -1)
        return place if -place <= array.ndim else -1

    def _run_block(self, stage: Stage, block: list[range]) -> None:
        steps = np.ix_(*(np.arange(each.start, each.stop) for each in block))
        indices = {axis.var: at for axis, at in zip(stage.axes, steps, strict=True)}
        grid = Grid(
            self.variables | indices,
            self.tensors,
            rank=len(block),
            precision=self.precision,
            divisible=any(len(each) > 1 for each in block),
        )
        for result in stage.results:
            grid.check(result.value)
            at = tuple(map(grid.value, result.subscripts))
            dtype = self.precision.dtype(self.program.tensors[result.tensor].dtype)
            self.tensors[result.tensor][at] = numerics.cast(grid.value(result.value), dtype)

    def _converted(self, value: Any, dtype: DType) -> Array:
        if dtype.is_float:
            return numerics.cast(np.asarray(value), self.precision.dtype(dtype))
        return np.asarray(value, dtype.numpy)

    def _move_axes(
        self, moved: Mapping[Tensor, Array], arrays: dict[Tensor, Array], attrs: Mapping[str, Any]
    ) -> None:
        for name in dict.fromkeys(x.axis for x in self.program.arguments if x.axis):
            own = (x.ndim for tensor, x in moved.items() if tensor.axis == name)
            rank = max(own, default=0)
            if not -rank <= attrs[name] < rank:
                raise ValueError(f"{name} is {attrs[name]}, for a tensor of {rank} axes")
            self.places[name] = attrs[name] % rank - rank
        arrays.update(
            {t: np.moveaxis(x, self._place(t, x), -1) for t, x in moved.items() if x.ndim}
        )

    def _bind_sizes(self, arrays: Mapping[Tensor, Array]) -> None:
        batches, axes = [], []
        for tensor, array in arrays.items():
            listed = tensor.shape[tensor.is_batched :]
            given = _padded_shape(tensor, array)
            extra = len(given) - len(listed)
            if extra < 0 or (extra and not tensor.is_batched):
                raise _misfit(tensor, array)
            batches.append(given[:extra])
            for size, length in zip(listed, given[extra:], strict=True):
                axes.append((tensor.broadcast and length == 1, size, length))
        # An axis that can be stretched binds its symbol only if no other does.
        for stretches, size, length in sorted(axes, key=lambda x: (x[0], type(x[1]) is not Var)):
            if (found := binding(size)) and found[0] not in self.variables:
                symbol, scale, offset = found
                value = max(0, (length - offset) // scale)
                if not stretches or scale * value + offset == length:
                    self.variables[symbol] = np.array(value)
        self.batch = np.broadcast_shapes(*batches)
        self.variables[BATCH_SIZE] = np.array(math.prod(self.batch))
        for symbol in self.program.symbols:
            if symbol not in self.variables:
                raise ValueError(f"no input gives the size {symbol.name}")

    def _flattened(self, tensor: Tensor, array: Array) -> Array:
        shape = self.shape(tensor)
        listed = shape[tensor.is_batched :]
        for size, length in zip(listed[::-1], _padded_shape(tensor, array)[::-1], strict=False):
            if length != size and not (tensor.broadcast and length == 1 and size >= 0):
                raise _misfit(tensor, array)
        return np.broadcast_to(array, self.batch * tensor.is_batched + listed).reshape(shape)


def _padded_shape(tensor: Tensor, array: Array) -> tuple[int, ...]:
    """With a 1 for each leading axis that a broadcast input leaves out."""
    missing = len(tensor.shape) - tensor.is_batched - array.ndim if tensor.broadcast else 0
    return (1,) * missing + array.shape


def _check_names(what: str, given: Mapping[str, Any], needed: list[str]) -> None:
    if given.keys() != set(needed):
        raise TypeError(f"expected the {what} {needed}, but got {list(given)}")


def _misfit(tensor: Tensor, array: Array) -> ValueError:
    expected = ", ".join(map(format_expr, tensor.shape))
    return ValueError(f"{tensor.name} has the shape {array.shape}, which does not fit [{expected}]")
