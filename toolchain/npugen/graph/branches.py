"""Holds each clamp and comparison of a region and of a formula to account.

Trial inputs say nothing of a way that a branch never took. So it must be seen to go both ways,
or else have a twin on the other side, which shows when the two are steered alike.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from npugen.graph.compare import FINE_NOISE, TOLERANCE, Comparison
from npugen.graph.draws import SCALES, Inputs
from npugen.graph.errors import Miss
from npugen.graph.exact import Disturb
from npugen.graph.fit import Shapes
from npugen.graph.steering import CLAMPS, Branch, Steering, pinned, poisoned, scrambled
from npugen.ir.numerics import Array

_WAYS = (False, True)
# A branch is to decide this many elements in all, in at most so many rounds.
_ENOUGH, _MOST_ROUNDS = 32, 12
# Operands that differ by a thousandth are decided differently for one element in twelve.
_FREQUENCY = 256


class BranchCheck:
    def __init__(self, comparison: Comparison, shapes: Shapes, is_signed: bool) -> None:
        self._comparison, self._draws = comparison, comparison.draws
        self._shapes, self._is_signed = shapes, is_signed
        every = (*comparison.nodes.branches, *comparison.formula.branches)
        self._branches = [branch for branch in every if not branch.is_at_edge]
        fewest = min(comparison.nodes.branches.values(), default=_ENOUGH)
        self._rounds = min(_MOST_ROUNDS, math.ceil(_ENOUGH / max(fewest, 1)))

    def run(self) -> None:
        """Raises a `Miss` for a branch that went one way only, and has no twin."""
        if self._have_twins(self._branches):
            return
        # The two sides spell something differently, such as `abs(x)` and `-x if x < 0 else x`.
        doubtful = [branch for branch in self._one_way() if not self._guards_rounding(branch)]
        if self._have_twins(doubtful):
            return
        bounds = [n for n in _bounds(doubtful) if not self._agree_when_scrambled(doubtful, n)]
        branch = next((each for each in doubtful if each.bound in bounds), doubtful[0])
        kind = "a clamp" if branch.op in CLAMPS else "a comparison"
        where = "" if branch.bound is None else f" at {branch.bound:g}"
        other = self._comparison.operator.name if self._is_of_nodes(branch) else "the graph"
        raise Miss(
            f"{branch.description} has {kind}{where} that no trial showed to go both ways, "
            f"and {other} does not have the same"
        )

    def _have_twins(self, branches: Collection[Branch]) -> bool:
        # Each bound gets a turn alone, as one of 1e30 drowns what the others do.
        bounds = _bounds(branches)
        return not branches or all(self._agree_when_scrambled(branches, n) for n in (None, *bounds))

    def _agree_when_scrambled(self, branches: Collection[Branch], bound: float | None) -> bool:
        for turn in range(self._rounds if bound is None else 1):
            inputs = self._draws.at_scale(self._shapes, 1, self._is_signed)
            for sign in (1, -1):
                rule = partial(scrambled, _FREQUENCY + turn, sign, bound)
                if not self._agree(inputs, dict.fromkeys(branches, rule)):
                    return False
        return True

    def _agree(self, inputs: Inputs, steering: Steering) -> bool:
        """Steering may send a position out of range. Then both sides must refuse it."""
        comparison, ours = self._comparison, None
        with suppress(Miss):
            ours = comparison.of_nodes(inputs, steering)
        try:
            if ours is not None:
                return not comparison.difference(inputs, ours, steering, noise=FINE_NOISE)
            comparison.of_formula(inputs, steering)
        except Miss:
            return ours is None
        return False

    def _one_way(self) -> list[Branch]:
        """The branches that could be pinned to one way without the trials noticing."""
        unseen = [(branch, way) for branch in self._branches for way in _WAYS]
        for inputs, is_ordinary in self._trials():
            with suppress(Miss):
                sides = self._comparison.of_nodes(inputs), self._comparison.of_formula(inputs)
                shows = partial(self._shows, inputs, sides, is_ordinary)
                unseen = [(branch, way) for branch, way in unseen if not shows(branch, way)]
            if not unseen:
                break
        return list(dict.fromkeys(branch for branch, _ in unseen))

    def _trials(self) -> Iterator[tuple[Inputs, bool]]:
        shapes = self._shapes
        for _ in range(self._rounds):
            for scale in SCALES:
                yield self._draws.at_scale(shapes, scale, self._is_signed), True
        for bound in _bounds(self._branches):
            yield self._draws.holding(shapes, bound, list(shapes)), True
        yield from ((inputs, False) for inputs, _ in self._draws.far(shapes))

    def _shows(
        self,
        inputs: Inputs,
        sides: tuple[list[Array], list[Array]],
        is_ordinary: bool,
        branch: Branch,
        way: bool,
    ) -> bool:
        """Whether pinning the branch changes elements on which the two sides agree.

        That it went the other way is not enough: a select may have dropped those elements, or
        larger ones have hidden them.
        """
        own, other = sides if self._is_of_nodes(branch) else sides[::-1]
        mutant = self._run(branch, inputs, {branch: partial(pinned, way)})
        for arrays in zip(own, other, mutant, strict=True) if mutant else ():
            x, y, z = (np.asarray(array, np.float64) for array in arrays)
            with np.errstate(all="ignore"):
                changed = np.isfinite(x) & (x != z)
                agrees = abs(x - y) <= TOLERANCE * abs(x)
                is_nearer = ~(abs(z - y) <= 4 * abs(x - y))
            if (changed & agrees & is_nearer).any():
                return True
            # A softplus that turns into `x` beyond 20 changes too little to be nearer.
            if is_ordinary and changed.any() and agrees[changed].all():
                return True
        return False

    def _guards_rounding(self, branch: Branch) -> bool:
        """Whether rounding alone takes it both ways, as in `max(mean(x**2) - mean(x)**2, 0)`."""
        if branch.op not in CLAMPS:
            return False
        inputs = self._draws.uniform(self._shapes)

        def goes_both_ways(disturb: Disturb | None, runs: int) -> bool:
            marks = []
            for way in _WAYS:
                steering = {branch: partial(poisoned, way)}
                outputs = [self._run(branch, inputs, steering, disturb) for _ in range(runs)]
                if not all(outputs):
                    return False
                flat = [np.concatenate([np.ravel(x) for x in each]) for each in outputs]
                marks.append(np.isnan(flat).any(axis=0))
            return bool((marks[0] & marks[1]).any())

        disturb = partial(self._draws.disturbed, FINE_NOISE)
        return not goes_both_ways(None, 1) and goes_both_ways(disturb, self._rounds + 1)

    def _is_of_nodes(self, branch: Branch) -> bool:
        return branch in self._comparison.nodes.branches

    def _run(
        self, branch: Branch, inputs: Inputs, steering: Steering, disturb: Disturb | None = None
    ) -> list[Array]:
        """The outputs of the side that has the branch, or none if it refuses."""
        comparison = self._comparison
        run = comparison.of_nodes if self._is_of_nodes(branch) else comparison.of_formula
        with suppress(Miss):
            return run(inputs, steering, disturb)
        return []


def _bounds(branches: Collection[Branch]) -> list[float]:
    return list(dict.fromkeys(branch.bound for branch in branches if branch.bound is not None))
