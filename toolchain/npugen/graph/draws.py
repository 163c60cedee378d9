"""Seeded inputs for the check."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from npugen.graph.fit import Shapes
from npugen.graph.nodes.pointwise import LARGEST
from npugen.ir.numerics import Array
from npugen.runtime.dtypes import DType
from npugen.spec import Column, Operator

Inputs = dict[str, Array]

SCALES = (1, 1e-3, 100)
_FAR_SCALES = (1e4, 1e7, 1e12, 1e36, 1e-6, 1e-10, 1e-36, 0)
# One input alone is given these, since a term can hide beside others that grow with it.
_LONE_SCALES = (1e12, 1e-20)


class Draws:
    """`tensors` has the graph's name for each input. Where it `gathers`, integers are positions."""

    def __init__(
        self, operator: Operator, column: Column, tensors: Mapping[str, str], gathers: bool
    ) -> None:
        self._operator, self._dtypes = operator, column.dtypes
        self._tensors, self.gathers = tensors, gathers
        self._random, self._are_positions_zero = np.random.default_rng(0), False

    def narrow_positions(self) -> bool:
        """Makes all positions 0, as an axis of size 1 needs. Returns whether that is a change."""
        is_change = self.gathers and not self._are_positions_zero
        self._are_positions_zero |= is_change
        return is_change

    def at_scale(self, shapes: Shapes, scale: float, is_signed: bool = True) -> Inputs:
        inputs = {name: self._draw(name, shapes, scale) for name in shapes}
        return self._tied(inputs if is_signed else {name: abs(x) for name, x in inputs.items()})

    def far(self, shapes: Shapes) -> Iterator[tuple[Inputs, str]]:
        """Inputs from 0 to the ends of their types, each with a description."""
        for scale in _FAR_SCALES:
            yield self.at_scale(shapes, scale), f"inputs of scale {scale:g}"
        for name in shapes if len(shapes) > 1 else ():
            for scale in _LONE_SCALES:
                inputs = self.at_scale(shapes, 1) | {name: self._draw(name, shapes, scale)}
                yield self._tied(inputs), f"`{name}` of scale {scale:g}"

    def holding(self, shapes: Shapes, value: float, names: Sequence[str]) -> Inputs:
        """Inputs of scale 1, where those named have `value` here and there, if they can."""
        inputs = self.at_scale(shapes, 1)
        for name in names:
            x, dtype = inputs[name], self._dtypes[name]
            fits = dtype.is_integer and dtype.lowest <= value <= dtype.highest
            if x.size and (dtype.is_float or (fits and not self._holds_positions(name))):
                # A few in a row leave most reductions something else to show.
                count = max(1, x.size // max(2 * x.shape[-1], 4)) if x.ndim > 1 else 1 + x.size // 4
                x.flat[self._random.integers(x.size, size=count)] = value
        return self._tied(inputs)

    def uniform(self, shapes: Shapes) -> Inputs:
        """Inputs whose elements are all equal."""
        inputs = self.at_scale(shapes, 1)
        return {name: np.full_like(x, x.flat[0]) if x.size else x for name, x in inputs.items()}

    def disturbed(self, amount: float, x: Array) -> Array:
        return np.asarray(x * (1 + amount * self._random.standard_normal(x.shape)))

    def _tied(self, inputs: Inputs) -> Inputs:
        """Inputs that are one tensor in the graph get one value."""
        by_tensor = {self._tensors[name]: np.asarray(x) for name, x in inputs.items()}
        return {name: by_tensor[self._tensors[name]] for name in inputs}

    def _holds_positions(self, name: str) -> bool:
        return self.gathers or bool(self._operator.inputs[name].sample.range)

    def _draw(self, name: str, shapes: Shapes, scale: float) -> Array:
        dtype, shape = self._dtypes[name], shapes[name]
        if dtype is DType.BOOL:
            share = 0.5 if scale in SCALES else scale / (1 + scale)
            values: Array = self._random.random(shape) < share
        elif dtype.is_float:
            reach = min(scale, LARGEST[dtype] / 6)
            values = self._random.standard_normal(shape) * reach + 0.0
        elif self._holds_positions(name):
            lengths = [n for each in shapes.values() for n in each if n > 1]
            high = 1 if self._are_positions_zero else min(lengths, default=1)
            values = self._random.integers(0, high, shape, dtype.numpy)
        else:
            reach = max(3, int(scale)) if scale else 0
            low, high = max(-reach, int(dtype.lowest)), min(reach, int(dtype.highest))
            values = self._random.integers(low, high, shape, dtype.numpy, endpoint=True)
        is_sorted = self._operator.inputs[name].sample.sorted and shape
        return np.asarray(np.sort(values) if is_sorted else values)
