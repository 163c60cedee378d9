"""Holds the formula of a gradient against finite differences of its operator, in float64."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npugen.ir import compile_program, evaluate
from npugen.ir.numerics import Array
from npugen.spec import Column, Operator, ReducerSpec
from npugen.workflows.samples import Case

_STEP = 1e-6
_RTOL = 1e-4
# How many last places the two ends of a difference may each be off.
_ROUNDING = 64 * np.finfo(np.float64).eps


@dataclass
class Findings:
    """`checked` has the inputs along which the operator was smooth enough to tell."""

    checked: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class GradientCheck:
    """Compares the slope of `sum(weights * outputs)` along one random direction for each input."""

    def __init__(
        self, operator: Operator, column: Column, reducers: Mapping[str, ReducerSpec]
    ) -> None:
        twin = gradient_column(operator, column)
        assert operator.backward and twin
        self.operator, self.backward = operator, operator.backward
        self.forward = compile_program(operator, column.in_float64(), reducers)
        self.gradient = compile_program(self.backward.operator, twin.in_float64(), reducers)

    def run(self, case: Case, random: np.random.Generator) -> Findings:
        """Raises `IndexError` if the operator does."""
        point, findings = _Point(self, case, random), Findings()
        try:
            gradients = point.gradients()
        except (IndexError, ValueError) as fault:
            return Findings(failures=[f"its gradient raises {type(fault).__name__}: {fault}"])
        for name in (name for name in self.backward.inputs if name in case.inputs):
            direction = random.standard_normal(case.inputs[name].shape)
            with np.errstate(all="ignore"):
                terms, slope = gradients[name] * direction, point.slope(name, direction)
            # An infinite output may spoil a gradient, though its weight is 0.
            if not slope or not (point.is_finite or np.isfinite(terms).all()):
                continue
            findings.checked.append(name)
            expected, error = slope
            if not abs(terms.sum() - expected) <= error + _RTOL * np.abs(terms).sum() < np.inf:
                findings.failures.append(
                    f"along a random direction, the gradient of `{name}` gives the slope"
                    f" {terms.sum():.8g}, and finite differences give {expected:.8g}"
                )
        return findings


class _Point:
    """One call in float64, with a random weight for each finite element of its outputs."""

    def __init__(self, check: GradientCheck, case: Case, random: np.random.Generator) -> None:
        self.check, self.attrs = check, case.attrs
        self.inputs: dict[str, Any] = check.operator.input_defaults | {
            name: x.astype(np.float64) if check.forward.tensors[name].dtype.is_float else x
            for name, x in case.inputs.items()
        }
        self.outputs = evaluate(check.forward, self.inputs, self.attrs, float64=True)
        self.finite = {name: np.isfinite(self.outputs[name]) for name in check.backward.outputs}
        self.is_finite = all(x.all() for x in self.finite.values())
        self.weights = {
            name: random.standard_normal(x.shape) * x for name, x in self.finite.items()
        }

    def gradients(self) -> dict[str, Array]:
        backward = self.check.backward
        values = [
            *(self.inputs[name] for name in self.check.operator.inputs),
            *self.weights.values(),
        ]
        values += (self.outputs[name] for name in backward.saved)
        inputs = dict(zip(backward.operator.inputs, values, strict=True))
        attrs = {name: self.attrs[name] for name in backward.operator.attrs}
        found = evaluate(self.check.gradient, inputs, attrs, float64=True)
        return dict(zip(backward.inputs, found.values(), strict=True))

    def slope(self, name: str, direction: Array) -> tuple[float, float] | None:
        """With its error. None at a kink or a jump, where the slopes to the two sides differ."""
        start = self._terms(self.outputs)

        def quotients(step: float) -> Array:
            inputs = self.inputs | {name: np.asarray(self.inputs[name] + step * direction)}
            moved = evaluate(self.check.forward, inputs, self.attrs, float64=True)
            return np.asarray((self._terms(moved) - start) / step)

        try:
            each = np.stack([quotients(_STEP * factor) for factor in (1, -1, 8, -8)])
        except (IndexError, ValueError):
            return None
        slopes, noise = each.sum(1), _ROUNDING * (np.abs(start).sum() + 1) / _STEP
        is_smooth = np.ptp(slopes) <= noise + 10 * _RTOL * np.abs(each[0]).sum() < np.inf
        return (slopes[:2].mean(), noise + np.ptp(slopes)) if is_smooth else None

    def _terms(self, outputs: Mapping[str, Array]) -> Array:
        terms = ((x * outputs[name])[self.finite[name]] for name, x in self.weights.items())
        return np.concatenate(list(terms))


def gradient_column(operator: Operator, column: Column) -> Column | None:
    """The first column of the gradient that takes this column's inputs."""
    columns = operator.backward.operator.columns if operator.backward else ()
    wanted = [column.dtypes[name] for name in operator.inputs]
    return next((x for x in columns if [*x.dtypes.values()][: len(wanted)] == wanted), None)
