"""The numeric check: a region, node by node, beside its operator's reference."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npugen.graph.errors import Miss, Unsupported
from npugen.graph.exact import ExactRegion
from npugen.graph.facts import Facts
from npugen.graph.fit import Fit, Shapes, choose_column
from npugen.graph.match import Region
from npugen.graph.nodes.indexing import FAR
from npugen.graph.nodes.table import NodeTable
from npugen.graph.passes import Pass
from npugen.graph.values import holds_floats, short_decimal
from npugen.ir import evaluate
from npugen.runtime.dtypes import DType
from npugen.spec import Column
from npugen.spec.fusion_check import attribute_value

Array = NDArray[Any]

TOLERANCE = 1e-6
SCALES = (1, 1e-3, 100)
# Counts of elements: too few to trust one draw, worth shrinking, and too many to hold.
_FEW, _MANY, _TOO_MANY = 32, 1 << 15, 1 << 24


@dataclass(frozen=True)
class Verdict:
    """`assumed` describes the inputs of which the graph leaves a size unknown."""

    column: Column
    attrs: dict[str, Any]
    assumed: tuple[str, ...]
    unverified: str = ""


class Verifier:
    """Repeats of one region, as layers make them, are checked once."""

    def __init__(self, facts: Facts, must_evaluate: bool = True) -> None:
        self._facts, self._must_evaluate = facts, must_evaluate
        self._outcomes: dict[Hashable, Verdict | str] = {}

    def check(self, fusing: Pass, region: Region, attrs: Mapping[str, Any]) -> Verdict:
        """Raises a `Miss` unless the operator computes what the region does."""
        key = fusing, self._fingerprint(region), tuple(attrs.items())
        outcome = self._outcomes.get(key)
        if outcome is None:
            try:
                outcome = self._check(fusing, region, attrs)
            except Miss as miss:
                outcome = str(miss)
            self._outcomes[key] = outcome
        if isinstance(outcome, str):
            raise Miss(outcome)
        return outcome

    def _fingerprint(self, region: Region) -> Hashable:
        numbers, type_of = {"": -1}, self._facts.type
        parts: list[Hashable] = []
        for tensor in region.inputs:
            parts += numbers.setdefault(tensor, len(numbers)), tensor and type_of(tensor)
        for tensor, value in region.constants.items():
            numbers[tensor] = len(numbers)
            parts.append(_hashable(value))
        for node in region.nodes:
            parts += node.type, len(node.outputs)
            for tensor in node.inputs:
                parts.append(numbers.get(tensor))
            for name, attr in node.attrs.items():
                parts += name, _hashable(attr)
            for tensor in node.outputs:
                numbers.setdefault(tensor, len(numbers))
        for tensor in region.outputs:
            parts += numbers[tensor], type_of(tensor)
        return tuple(parts)

    def _check(self, fusing: Pass, region: Region, found: Mapping[str, Any]) -> Verdict:
        operator = fusing.operator
        try:
            attrs = {
                name: _as_stored(attribute_value(attribute, found.get(name, attribute.default)))
                for name, attribute in operator.attrs.items()
            }
        except ValueError as fault:
            raise Miss(str(fault)) from None
        tensors = {name: t for name, t in zip(operator.inputs, region.inputs, strict=True) if t}
        for name in operator.inputs.keys() - tensors.keys() - operator.input_defaults.keys():
            raise Miss(f"nothing in it is the input `{name}`")
        types = {name: self._facts.type(tensor) for name, tensor in tensors.items()}
        dtypes = {name: known.dtype for name, known in types.items()}
        nearby = {*dtypes.values(), *(DType(c.dtype.name) for c in region.constants.values())}
        results = [self._facts.type(tensor).dtype for tensor in region.outputs]
        column = choose_column(operator, dtypes, results, nearby)
        fit = Fit(operator, fusing.reference(column), types, attrs)
        assumed = tuple(
            f"{name} is {known}"
            for name, known in types.items()
            if known.shape is None or None in known.shape
        )
        try:
            _Trials(self._facts.table, fusing, column, region, tensors, attrs).run(fit)
        except Unsupported as fault:
            if self._must_evaluate:
                raise Miss(f"it holds a node that npugen cannot evaluate: {fault}") from None
            return Verdict(column, attrs, assumed, str(fault))
        except MemoryError:
            raise Miss("it is too large to check in this machine's memory") from None
        return Verdict(column, attrs, assumed)


def _hashable(value: Any) -> Hashable:
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def _as_stored(value: Any) -> Any:
    """Both formats hold a float attribute in 32 bits."""
    if isinstance(value, tuple):
        return tuple(map(_as_stored, value))
    with np.errstate(over="ignore"):
        return short_decimal(value) if isinstance(value, float) else value


@dataclass
class _Trials:
    table: NodeTable
    fusing: Pass
    column: Column
    region: Region
    tensors: Mapping[str, str]
    attrs: Mapping[str, Any]

    def __post_init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._exact = ExactRegion(self.table, self.region, self.column.dtypes.values())
        self._constants = self.region.constants
        self._unproven = set(self.fusing.operator.outputs)

    def run(self, fit: Fit) -> None:
        real = [fit.shapes(trial) for trial in range(2)]
        entries = [self.table.get(node.type) for node in self.region.nodes]
        for node, entry in zip(self.region.nodes, entries, strict=True):
            if entry is None:
                raise Unsupported(f"there is no formula for {node.type}")
        is_blind = all(entry and entry.is_size_blind for entry in entries) and all(
            value.size == 1 or not holds_floats(value) for value in self._constants.values()
        )
        if is_blind and _size(real[1]) > _MANY:
            try:
                return self._compare_all([fit.shapes(trial, shrink=True) for trial in range(2)])
            except Miss:
                # A constant in it may stand for one of the sizes that were shrunk.
                if _size(real[1]) > _TOO_MANY:
                    raise
        self._compare_all(real)
        if bound := max(self._slice_bounds(), default=0):
            # A slice that is clamped at small sizes does something else at large ones.
            for axis in fit.open_axes:
                shapes = fit.shapes(0, long={axis: bound + 3})
                if _size(shapes) > _TOO_MANY:
                    raise Miss(f"it slices up to {bound}, which is too far to check")
                self._compare(shapes, 1)
        return None

    def _slice_bounds(self) -> Iterator[int]:
        for node in self.region.nodes:
            entry = self.table.get(node.type)
            if entry and entry.calls & {"slice", "strided_slice"}:
                bounds = [self._constants.get(name) for name in node.inputs[1:]]
                bounds += [node.attrs.get(name) for name in entry.static]
                numbers = (
                    abs(int(n)) for each in bounds if each is not None for n in np.ravel(each)
                )
                yield from (n for n in numbers if 1 < n < FAR)

    def _compare_all(self, trials: list[Shapes]) -> None:
        for shapes in trials:
            for scale in SCALES:
                for _ in range(min(8, math.ceil(_FEW / max(_size(shapes), 1)))):
                    self._compare(shapes, scale)
        if self._unproven:
            # Roots and logarithms leave nothing of signed inputs, once those are reduced.
            for shapes in trials:
                for scale in SCALES:
                    self._compare(shapes, scale, is_signed=False)
        for name in sorted(self._unproven):
            raise Miss(f"it agrees with {self.fusing.operator.name} only on NaN, in `{name}`")

    def _compare(self, shapes: Shapes, scale: float, is_signed: bool = True) -> None:
        operator = self.fusing.operator
        feed = {self.tensors[name]: self._draw(name, shapes, scale, is_signed) for name in shapes}
        inputs = {name: feed[tensor] for name, tensor in self.tensors.items()}
        program = self.fusing.reference(self.column)
        try:
            with np.errstate(all="ignore"):
                expected = evaluate(program, operator.input_defaults | inputs, self.attrs)
        except (ValueError, IndexError) as fault:
            raise Miss(f"{operator.name} refuses the trial inputs: {fault}") from None
        for (name, theirs), ours in zip(expected.items(), self._exact.run(feed), strict=True):
            if difference := self._difference(name, ours, theirs):
                sizes = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
                raise Miss(
                    f"it does not compute {operator.name}: `{name}` {difference}, "
                    f"on inputs of scale {scale} ({sizes})"
                )

    def _draw(self, name: str, shapes: Shapes, scale: float, is_signed: bool) -> Array:
        dtype, shape = self.column.dtypes[name], shapes[name]
        sample = self.fusing.operator.inputs[name].sample
        if dtype is DType.BOOL:
            return np.asarray(self._random.random(shape) < 0.5)
        if dtype.is_float:
            values = np.asarray(self._random.standard_normal(shape) * scale)
        else:
            reach = max(3, int(scale))
            if sample.range or any("take" in self._calls(node.type) for node in self.region.nodes):
                # It holds positions, and these are valid along every axis.
                low, high = 0, min([n for each in shapes.values() for n in each if n > 1] or [1])
            else:
                low, high = 0 if dtype.is_unsigned else -reach, reach
            values = np.asarray(self._random.integers(low, high, shape), dtype.numpy)
        values = np.sort(values) if sample.sorted and shape else values
        return values if is_signed else np.asarray(abs(values))

    def _calls(self, node_type: str) -> frozenset[str]:
        entry = self.table.get(node_type)
        return entry.calls if entry else frozenset()

    def _difference(self, name: str, ours: Array, theirs: Array) -> str:
        if ours.shape != theirs.shape:
            return f"has the shape {list(ours.shape)} in the graph, not {list(theirs.shape)}"
        if not holds_floats(theirs):
            self._unproven.discard(name)
            return "" if np.array_equal(ours, theirs) else "has other values"
        ours = ours.astype(np.float64)
        finite = np.isfinite(ours)
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return "is NaN or infinite in the graph alone"
        if not finite.any():
            return ""
        self._unproven.discard(name)
        ours, theirs = ours[finite], theirs[finite]
        if not np.isfinite(theirs).all():
            return "is NaN or infinite in the operator alone"
        with np.errstate(over="ignore", divide="ignore"):
            error, scale = abs(ours - theirs).max(), abs(ours).max()
            return (
                f"is off by {error / scale:.2g} of its scale" if error > TOLERANCE * scale else ""
            )


def _size(shapes: Shapes) -> int:
    return max(map(math.prod, shapes.values()), default=1)
