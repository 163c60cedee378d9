"""The sizes and values at which a region must agree with its operator."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from npugen.graph.branches import BranchCheck
from npugen.graph.compare import COARSE_NOISE, FINE_NOISE, Comparison
from npugen.graph.draws import SCALES, Draws, Inputs
from npugen.graph.errors import Miss, Unsupported
from npugen.graph.exact import ExactRegion, is_exact_cast, recorded, work
from npugen.graph.exact_formula import ExactFormula
from npugen.graph.fit import Fit, Shapes
from npugen.graph.inference import Inference
from npugen.graph.lift.recognise import is_lifted_from
from npugen.graph.match import Region
from npugen.graph.model import Node
from npugen.graph.nodes.indexing import FAR
from npugen.graph.nodes.pointwise import LARGEST
from npugen.graph.nodes.symbolic import Input
from npugen.graph.passes import Pass
from npugen.graph.steering import CLAMPS
from npugen.graph.values import holds_floats
from npugen.runtime.dtypes import DType
from npugen.spec import Column

# Counts of elements: too few to trust one draw, worth shrinking, and too many to hold.
_FEW, _MANY, _TOO_MANY = 32, 1 << 15, 1 << 24
# With more elements than this in one step, the trials take seconds.
_LABORIOUS = 1 << 18


class _Strays(Miss):
    """The nodes compute subscripts, and no trial inputs kept those in range."""


class Trials:
    """`tensors` has the graph's name for each input. Raises `Unsupported` for an unknown node."""

    def __init__(
        self,
        inference: Inference,
        fusing: Pass,
        column: Column,
        region: Region,
        tensors: Mapping[str, str],
        attrs: Mapping[str, Any],
    ) -> None:
        self._inference, self._operator, self._region = inference, fusing.operator, region
        self._tensors, self._attrs, self._column = tensors, attrs, column
        self._entries = {}
        for node in region.nodes:
            if (entry := inference.table.get(node.type)) is None:
                raise Unsupported(f"there is no formula for {node.type}")
            self._entries[node] = entry
        gathers = any(entry.positions for entry in self._entries.values())
        self._draws = Draws(fusing.operator, column, tensors, gathers)
        self._formula = ExactFormula(fusing, column, tensors, attrs)
        stored = list(column.dtypes.values())
        self._nodes = ExactRegion(
            inference.table, region, stored, self._largest, self._narrow(stored)
        )
        self._both = Comparison(fusing.operator, tensors, self._nodes, self._formula, self._draws)

    def run(self, fit: Fit) -> None:
        """Raises a `Miss` unless the two agree."""
        real = [fit.shapes(trial) for trial in range(2)]
        if (steps := self._work(real[1])) > _LABORIOUS and self._is_own_formula:
            return
        if steps > max(_LABORIOUS, _size(real[1])):
            try:
                bound = _farthest((*self._slice_bounds(), *self._formula.size_bounds()))
                self._run(fit.within(bound))
                return
            except Miss:
                # A constant in it may stand for one of the sizes that were shrunk.
                if steps > _TOO_MANY:
                    raise
        self._run(fit)

    def _run(self, fit: Fit) -> None:
        real = [fit.shapes(trial) for trial in range(2)]
        if self._work(real[0]) > max(_TOO_MANY, _size(real[0])):
            raise Miss("it is too large to check, and the formula is not the one that it lifts to")
        try:
            is_signed = self._at_both_sizes(fit, real)
        except _Strays:
            if self._is_own_formula:
                return
            raise
        shapes = self._smallest(fit, real[0])
        self._at_edges(shapes)
        try:
            BranchCheck(self._both, shapes, is_signed).run()
        except Miss:
            # Branches that compute subscripts cannot be steered.
            if not self._is_own_formula:
                raise

    @cached_property
    def _is_own_formula(self) -> bool:
        return is_lifted_from(self._inference, self._region, self._operator, self._attrs)

    def _work(self, shapes: Shapes) -> int:
        dtypes = self._column.dtypes
        inputs = {t: Input(shapes[name], dtypes[name]) for name, t in self._tensors.items()}
        try:
            return work(recorded(self._inference.table, self._region, inputs))
        except Unsupported:
            return 0

    def _largest(self, node: Node) -> float:
        """Where a `Clip` lacks a bound, a formula need not bring infinity back to this."""
        largest = LARGEST[self._inference.type(node.inputs[0]).dtype or DType.FLOAT32]
        return math.inf if self._formula.constants.isdisjoint((largest, -largest)) else largest

    def _narrow(self, stored: list[DType]) -> dict[str, DType]:
        """TensorFlow rounds each 16-bit result, which counts where the stored tensors are wider."""
        if self._inference.graph.framework != "tensorflow":
            return {}
        types = {t: self._inference.type(t).dtype for node in self._entries for t in node.outputs}
        return {
            tensor: dtype
            for tensor, dtype in types.items()
            if dtype and dtype.is_float and dtype is not dtype.wide
            if not is_exact_cast(dtype, stored)
        }

    def _at_both_sizes(self, fit: Fit, real: list[Shapes]) -> bool:
        """Returns whether inputs of both signs left something finite to compare."""
        is_blind = (
            all(entry.is_size_blind for entry in self._entries.values())
            and all(x.size == 1 or not holds_floats(x) for x in self._region.constants.values())
            and not _farthest(self._formula.size_bounds())
        )
        if is_blind and _size(real[1]) > _MANY:
            try:
                return self._at_scales([fit.shapes(trial, shrink=True) for trial in range(2)])
            except Miss:
                # A constant in it may stand for one of the sizes that were shrunk.
                if _size(real[1]) > _TOO_MANY:
                    raise
        is_signed = self._at_scales(real)
        bounds = *self._slice_bounds(), *self._nodes.size_bounds
        if bound := _farthest((*bounds, *self._formula.size_bounds(fit.open_axes))):
            # What is clamped at small sizes does something else at large ones.
            for axis in fit.open_axes:
                shapes = fit.shapes(0, long={axis: bound + 3})
                if _size(shapes) > _TOO_MANY:
                    raise Miss(f"it slices or compares sizes up to {bound}, too far to check")
                self._at_scale(shapes, 1)
        return is_signed

    def _slice_bounds(self) -> Iterator[float]:
        for node, entry in self._entries.items():
            if entry.calls & {"slice", "strided_slice"}:
                bounds = [self._region.constants.get(name) for name in node.inputs[1:]]
                bounds += [node.attrs.get(name) for name in entry.static]
                yield from (int(n) for each in bounds if each is not None for n in np.ravel(each))

    def _at_scales(self, trials: list[Shapes]) -> bool:
        self._both.usual = dict.fromkeys(self._outputs_without_values(), 0)
        for shapes in trials:
            for scale in SCALES:
                for _ in range(_repeats(shapes)):
                    self._at_scale(shapes, scale)
        if is_signed := len(self._both.usual) == len(self._operator.outputs):
            return is_signed
        # Roots and logarithms leave nothing of signed inputs, once those are reduced.
        for shapes in trials:
            for scale in SCALES:
                self._at_scale(shapes, scale, is_signed)
        for name in sorted(self._operator.outputs.keys() - self._both.usual.keys()):
            raise Miss(f"it agrees with {self._operator.name} only on NaN, in `{name}`")
        return is_signed

    def _outputs_without_values(self) -> list[str]:
        """Those that the graph fixes as empty, or all if every input is. No draw changes them."""

        def is_empty(tensor: str) -> bool:
            return 0 in (self._inference.type(tensor).shape or ())

        reads_nothing = all(map(is_empty, self._tensors.values()))
        outputs = zip(self._operator.outputs, self._region.outputs, strict=True)
        return [name for name, tensor in outputs if reads_nothing or is_empty(tensor)]

    def _at_scale(self, shapes: Shapes, scale: float, is_signed: bool = True) -> None:
        while True:
            inputs = self._draws.at_scale(shapes, scale, is_signed)
            try:
                ours = self._both.of_nodes(inputs)
                break
            except Miss as miss:
                if not self._draws.narrow_positions():
                    raise (_Strays if self._draws.gathers else Miss)(str(miss)) from None
        difference = self._both.difference(inputs, ours)
        self._refuse(difference, inputs, f"inputs of scale {scale}")

    def _smallest(self, fit: Fit, real: Shapes) -> Shapes:
        """Shapes for the many trials that are about values alone."""
        with suppress(Miss):
            if _size(real) > _MANY and (shrunk := fit.shapes(0, shrink=True)) != real:
                self._at_scale(shrunk, 1)
                return shrunk
        return real

    def _at_edges(self, shapes: Shapes) -> None:
        """Far out, at the bounds of comparisons, and at infinities.

        Where the nodes give NaN or an infinity, the formula may do better, unless either side
        tests for those. Only then is NaN fed as well.
        """
        for inputs, description in self._draws.far(shapes):
            self._at_edge(inputs, description, COARSE_NOISE, only_finite=True)
        branches = *self._nodes.branches, *self._formula.branches
        tested = [b.bound for b in branches if b.op not in CLAMPS and b.bound is not None]
        only_finite = all(map(math.isfinite, tested))
        for value in dict.fromkeys((*tested, math.inf, -math.inf)):
            groups = [list(shapes), *([name] for name in shapes if len(shapes) > 1)]
            for names in groups * (_repeats(shapes) if value in tested else 1):
                inputs = self._draws.holding(shapes, value, names)
                is_lenient = only_finite or math.isfinite(value)
                self._at_edge(inputs, f"inputs that hold {value:g}", FINE_NOISE, is_lenient)

    def _at_edge(self, inputs: Inputs, description: str, noise: float, only_finite: bool) -> None:
        try:
            ours = self._both.of_nodes(inputs)
        except Miss:
            return
        difference = self._both.difference(inputs, ours, noise=noise, only_finite=only_finite)
        self._refuse(difference, inputs, description)

    def _refuse(self, difference: str, inputs: Inputs, description: str) -> None:
        if difference:
            sizes = ", ".join(f"{name} {list(x.shape)}" for name, x in inputs.items())
            name = self._operator.name
            raise Miss(f"it does not compute {name}: {difference}, on {description} ({sizes})")


def _farthest(bounds: Iterable[float]) -> int:
    return max((math.ceil(abs(n)) for n in bounds if 1 < abs(n) < FAR), default=0)


def _size(shapes: Shapes) -> int:
    return max(map(math.prod, shapes.values()), default=1)


def _repeats(shapes: Shapes) -> int:
    return min(8, math.ceil(_FEW / max(_size(shapes), 1)))
