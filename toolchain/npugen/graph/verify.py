"""The numeric check: a region, node by node, beside its operator's reference."""

from __future__ import annotations

import gc
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from npugen.graph.errors import Miss, Unsupported
from npugen.graph.fit import Fit, choose_column
from npugen.graph.inference import Inference
from npugen.graph.match import Region
from npugen.graph.passes import Pass
from npugen.graph.trials import Trials
from npugen.graph.values import short_decimal
from npugen.runtime.dtypes import DType
from npugen.spec import Column
from npugen.spec.fusion_check import attribute_value


@dataclass(frozen=True)
class Verdict:
    """`assumed` describes the inputs of which the graph leaves a size unknown."""

    column: Column
    attrs: dict[str, Any]
    assumed: tuple[str, ...]
    unverified: str = ""


class Verifier:
    """Repeats of one region, as layers make them, are checked once."""

    def __init__(self, inference: Inference, must_evaluate: bool = True) -> None:
        self._inference, self._must_evaluate = inference, must_evaluate
        self._outcomes: dict[Hashable, Verdict | str] = {}

    def check(
        self, fusing: Pass, region: Region, attrs: Mapping[str, Any], narrowed: Mapping[str, DType]
    ) -> Verdict:
        """Raises a `Miss` unless the operator computes what the region does.

        `narrowed` has the inputs that the operator is to get in another type than the nodes do.
        """
        stored = tuple(map(narrowed.get, region.inputs))
        key = fusing, self._fingerprint(region), tuple(attrs.items()), stored
        outcome = self._outcomes.get(key)
        if outcome is None:
            try:
                outcome = self._check(fusing, region, attrs, narrowed)
            except Miss as miss:
                outcome = str(miss)
            self._outcomes[key] = outcome
            # `fuse` pauses the collector, and a check leaves its arrays in reference cycles.
            gc.collect(generation=0)
        if isinstance(outcome, str):
            raise Miss(outcome)
        return outcome

    def _fingerprint(self, region: Region) -> Hashable:
        numbers, type_of = {"": -1}, self._inference.type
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

    def _check(
        self, fusing: Pass, region: Region, found: Mapping[str, Any], narrowed: Mapping[str, DType]
    ) -> Verdict:
        operator = fusing.operator
        try:
            attrs = {
                name: attribute_value(attribute, found.get(name, attribute.default))
                for name, attribute in operator.attrs.items()
            }
        except ValueError as fault:
            raise Miss(str(fault)) from None
        tensors = {name: t for name, t in zip(operator.inputs, region.inputs, strict=True) if t}
        for name in operator.inputs.keys() - tensors.keys() - operator.input_defaults.keys():
            raise Miss(f"nothing in it is the input `{name}`")
        types = {name: self._inference.type(tensor) for name, tensor in tensors.items()}
        dtypes = {name: narrowed.get(tensors[name], known.dtype) for name, known in types.items()}
        nearby = {*dtypes.values(), *(DType(c.dtype.name) for c in region.constants.values())}
        results = [self._inference.type(tensor).dtype for tensor in region.outputs]
        column = choose_column(operator, dtypes, results, nearby)
        if DType.FLOAT64 not in column.dtypes.values():
            attrs = {name: _as_stored(value) for name, value in attrs.items()}
        fit = Fit(operator, fusing.reference(column), types, attrs)
        assumed = tuple(
            f"{name} is {known}"
            for name, known in types.items()
            if known.shape is None or None in known.shape
        )
        try:
            Trials(self._inference, fusing, column, region, tensors, attrs).run(fit)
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
    """Both formats hold a float attribute in 32 bits. Only a float64 node gets all 64 beside it."""
    if isinstance(value, tuple):
        return tuple(map(_as_stored, value))
    with np.errstate(over="ignore"):
        return short_decimal(value) if isinstance(value, float) else value
