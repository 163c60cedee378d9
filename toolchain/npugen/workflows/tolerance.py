"""How far a right kernel may stand from the reference.

No fixed tolerance suits both a copy and a sum that cancels. So the reference is run again with
each rounding disturbed, and each element is allowed a few times the distance that it moves.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from npugen.ir import evaluate
from npugen.ir.grid import Precision
from npugen.ir.numerics import Array
from npugen.ir.program import Program
from npugen.ir.reference import Evaluation

_DISTURBANCE_IN_ULP = 16
_MARGIN = 8


@dataclass(frozen=True)
class Expectation:
    """The reference's results for one call."""

    program: Program
    inputs: Mapping[str, Any]
    attrs: Mapping[str, Any]

    @cached_property
    def outputs(self) -> dict[str, Array]:
        return evaluate(self.program, self.inputs, self.attrs)

    def mismatch(self, name: str, actual: Array, expected: Array, slack: Any = 0) -> str | None:
        """Where `actual` is further from `expected` than rounding and `slack` can explain."""
        if actual.shape != expected.shape:
            return f"`{name}` has the shape {list(actual.shape)}, expected {list(expected.shape)}"
        distance = distance_between(actual, expected)
        wrong = distance > slack
        if wrong.any():
            wrong &= distance > slack + self._allowance(name)
        if not wrong.any():
            return None
        at = np.unravel_index(np.where(wrong, distance, -1).argmax(), wrong.shape)
        element = f"{name}[{', '.join(map(str, at))}]" if at else name
        return (
            f"{element} is {actual[at]!s}, expected {expected[at]!s} "
            f"({wrong.sum()} of {wrong.size} elements differ)"
        )

    def _allowance(self, name: str) -> Any:
        exact = self.outputs[name]
        moved = np.zeros(exact.shape)
        for outputs in self._disturbed:
            moved = np.maximum(moved, distance_between(outputs[name], exact))
        if not self.program.tensors[name].dtype.is_float:
            return np.where(moved > 0, np.maximum(moved, 1) * _MARGIN, 0)
        with np.errstate(all="ignore"):
            size = np.abs(exact)
            following = np.nextafter(size, np.array(np.inf, size.dtype))
        last_place = np.nan_to_num(distance_between(following, size), posinf=0)
        # What a narrow output moves by is mostly its own last place, which needs no margin.
        moved = np.where(moved <= last_place, 0, moved)
        # One element's disturbances may cancel by chance, so the typical one counts as well.
        typical = np.median(np.nan_to_num(moved, posinf=0))
        return last_place * (1 if exact.itemsize < 4 else 4) + _MARGIN * (moved + typical)

    @cached_property
    def _disturbed(self) -> list[dict[str, Array]]:
        runs = []
        # Each run has its mirror image, so a value near a threshold crosses it in one of the two.
        for seed in range(2):
            for sign in (1, -1):
                precision = Precision(disturb=_Disturbance(np.random.default_rng(seed), sign))
                with suppress(IndexError):
                    runs.append(
                        Evaluation(self.program, precision).outputs(self.inputs, self.attrs)
                    )
        return runs


@dataclass(frozen=True)
class _Disturbance:
    random: np.random.Generator
    sign: int

    def __call__(self, values: Array) -> Array:
        noise = self.random.uniform(-0.5, 0.5, values.shape)
        noise = (noise + np.copysign(0.5, noise)) * self.sign * _DISTURBANCE_IN_ULP
        with np.errstate(all="ignore"):
            return np.asarray(values * (1 + noise * np.finfo(values.dtype).eps), values.dtype)


def distance_between(a: Array, b: Array) -> Array:
    """0 between equal values and between NaNs, and infinite between a NaN and a number."""
    x, y = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        distance = np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf)
    if a.dtype.kind in "iub" and b.dtype.kind in "iub":
        return np.where(a == b, 0, np.maximum(distance, 1))
    return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, distance)
