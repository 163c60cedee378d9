"""A region beside an operator's formula, on one set of inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from npugen.graph.draws import Draws, Inputs
from npugen.graph.errors import Miss
from npugen.graph.exact import Disturb, ExactRegion
from npugen.graph.exact_formula import ExactFormula
from npugen.graph.steering import Steering
from npugen.graph.values import holds_floats
from npugen.ir.numerics import Array
from npugen.spec import Operator

TOLERANCE = 1e-6
# The relative error of one rounding in float32, and of a good many in float64.
COARSE_NOISE, FINE_NOISE = 1e-7, 1e-13
# This share of an output's usual size is nothing, even where the output is as small as that.
_NEGLIGIBLE = 1e-12


@dataclass
class Comparison:
    """`tensors` has the graph's name for each input.

    `usual` has the size of each output in the first trial that gave it a finite element.
    """

    operator: Operator
    tensors: Mapping[str, str]
    nodes: ExactRegion
    formula: ExactFormula
    draws: Draws
    usual: dict[str, float] = field(default_factory=dict)

    def of_nodes(
        self, inputs: Inputs, steering: Steering | None = None, disturb: Disturb | None = None
    ) -> list[Array]:
        feed = {self.tensors[name]: array for name, array in inputs.items()}
        return self.nodes.run(feed, steering, disturb)

    def of_formula(
        self, inputs: Inputs, steering: Steering | None = None, disturb: Disturb | None = None
    ) -> list[Array]:
        try:
            return self.formula.run(inputs, steering, disturb)
        except (ValueError, IndexError) as fault:
            raise Miss(f"{self.operator.name} refuses the trial inputs: {fault}") from None

    def difference(
        self,
        inputs: Inputs,
        ours: list[Array],
        steering: Steering | None = None,
        *,
        noise: float = 0,
        only_finite: bool = False,
    ) -> str:
        """How the formula's outputs differ from the nodes', which are `ours`, or "".

        A difference does not count if an error of `noise` in each of the nodes' roundings could
        make it, nor with `only_finite` where the nodes give NaN or an infinity.
        """
        theirs = self.of_formula(inputs, steering)
        found = self._first_difference(ours, theirs, ours, only_finite)
        if found and noise:
            try:
                noisy = self.of_nodes(inputs, steering, partial(self.draws.disturbed, noise))
            except Miss:
                return found
            return self._first_difference(ours, theirs, noisy, only_finite)
        return found

    def _first_difference(
        self, ours: list[Array], theirs: list[Array], noisy: list[Array], only_finite: bool
    ) -> str:
        for name, *arrays in zip(self.operator.outputs, ours, theirs, noisy, strict=True):
            with np.errstate(all="ignore"):
                if found := self._difference(name, arrays[0], arrays[1], arrays[2], only_finite):
                    return f"`{name}` {found}"
        return ""

    def _difference(
        self, name: str, ours: Array, theirs: Array, noisy: Array, only_finite: bool
    ) -> str:
        if ours.shape != theirs.shape:
            return f"has the shape {list(ours.shape)} in the graph, not {list(theirs.shape)}"
        if not holds_floats(theirs):
            self.usual.setdefault(name, 0)
            spread = abs(noisy.astype(float) - ours).max(initial=0)
            is_near = spread and abs(theirs.astype(float) - ours).max() <= 10 * spread
            return "" if is_near or np.array_equal(ours, theirs) else "has other values"
        ours = ours.astype(np.float64)
        beyond, finite = (f(ours) & f(noisy) for f in (lambda x: ~np.isfinite(x), np.isfinite))
        if not only_finite and not np.array_equal(ours[beyond], theirs[beyond], equal_nan=True):
            return "is NaN or infinite in the graph alone"
        if not finite.any():
            return ""
        ours, theirs, noisy = ours[finite], theirs[finite], noisy[finite]
        if not np.isfinite(theirs).all():
            return "is NaN or infinite in the operator alone"
        error, scale = abs(ours - theirs).max(), abs(ours).max()
        allowed = TOLERANCE * scale + 10 * abs(noisy - ours).max()
        allowed += _NEGLIGIBLE * self.usual.setdefault(name, scale)
        return f"is off by {error / scale:.2g} of its scale" if error > allowed else ""
