"""Tests the laws that a reducer declares, by folding in the ways that they permit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial, reduce

import numpy as np

from npugen.ir import numerics
from npugen.ir.expr import (
    TRUE,
    Call,
    Component,
    Const,
    Expr,
    Kind,
    Ranked,
    Read,
    Reducer,
    Reduction,
    Var,
    substitute,
    walk,
)
from npugen.ir.grid import IN_FLOAT64, Grid
from npugen.ir.numbers import Value, weak
from npugen.ir.numerics import Array
from npugen.ir.program import Program
from npugen.ir.promotion import Type
from npugen.ir.reducers import user_written
from npugen.ir.rules import Rules
from npugen.runtime.dtypes import DType
from npugen.spec.diagnostics import Diagnostic, Report, SpecError
from npugen.spec.model import ReducerSpec

_LENGTHS = (2, 3, 4, 6, 9)
_TRIALS = 240
_FEWEST_USABLE = 0.2
_TOLERANCE = 1e-9
# The smallest scales come first, which gives ties and the counterexample that is easiest to read.
_SCALES = np.repeat([2, 4, 10, 100, 1000], _TRIALS // 5)
# Up to here, sums of the numbers that are drawn are exact in float64.
_HIGHEST_THRESHOLD = 2**44
_ORDERINGS = ("min", "max", "lt", "le", "gt", "ge")

State = Sequence[Array]
Pieces = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class _Leaf:
    """What the tuple is computed from. It is drawn for each element, or once for a sequence."""

    dtype: DType
    varies: bool = True
    counts: bool = False
    positive: bool = False


def has_laws(program: Program, specs: Mapping[str, ReducerSpec]) -> bool:
    return any(_lawful_calls(program, specs))


def check_laws(program: Program, specs: Mapping[str, ReducerSpec], report: Report) -> None:
    """`program` is compiled in float64, so that its literals are exact enough."""
    for call in _lawful_calls(program, specs):
        reduction = call.reduction
        exprs = (reduction.when, *reduction.values)
        leaves = {
            node: _leaf(node, reduction, program)
            for node in walk(exprs)
            if isinstance(node, Read | Component | Ranked | Var)
        }
        # Numbered variables in their place let the calls of other columns share the answer.
        names = {node: Var(node.dtype, str(number)) for number, node in enumerate(leaves)}
        when, *values = (substitute(expr, names) for expr in exprs)
        drawn = tuple(zip(names.values(), leaves.values(), strict=True))
        if found := _counterexample(reduction.reducer, tuple(values), drawn, when):
            report.add(_false_law(specs[reduction.reducer.name], *found))


def _leaf(node: Expr, reduction: Reduction, program: Program) -> _Leaf:
    return _Leaf(
        program.tensors[node.tensor].dtype if isinstance(node, Read) else node.dtype,
        varies=any(axis.var in node.free for axis in reduction.axes),
        counts=node is reduction.axes[-1].var,
        positive=isinstance(node, Var) and node.kind is not Kind.ATTR,
    )


def check_uncalled(spec: ReducerSpec, report: Report) -> None:
    """Check a reducer that no operator calls. It need only compile for some type of tuple."""
    faults, attrs = [], [Var(attr.type.dtype, name) for name, attr in spec.attrs.items()]
    for dtype in (DType.FLOAT64, DType.INT64, DType.BOOL):
        leaves = [Var(dtype, name) for name in spec.state]
        values = tuple(Value(leaf, Type(dtype)) for leaf in leaves)
        try:
            fold = user_written(spec, values, Rules(DType.FLOAT64), [*map(weak, attrs)])
        except SpecError as fault:
            faults.append(fault)
            continue
        drawn = tuple((leaf, _Leaf(dtype, positive=True)) for leaf in leaves)
        drawn += tuple((attr, _Leaf(attr.dtype, varies=False)) for attr in attrs)
        if found := _counterexample(fold.reducer, fold.values, drawn, TRUE):
            false_law = _false_law(spec, *found)
            # With several components, the law may rest on literals that only a call can show.
            report.add(false_law if len(leaves) == 1 else replace(false_law, severity="warning"))
        return
    report.add(*faults[0].diagnostics)


def _lawful_calls(program: Program, specs: Mapping[str, ReducerSpec]) -> Iterator[Component]:
    for node in program.nodes():
        if isinstance(node, Component) and (reducer := node.reduction.reducer).name in specs:
            yield from [node] * (reducer.associative or reducer.commutative)


def _false_law(spec: ReducerSpec, law: str, counterexample: str) -> Diagnostic:
    span = spec.place["laws"][spec.document.data["laws"].index(law)].span
    help = f"remove `{law}`, or correct the reducer: each piece starts from the identity"
    return Diagnostic("false-law", f"`{spec.name}` is not {law}: {counterexample}", span, help)


@lru_cache(maxsize=1024)
def _counterexample(
    reducer: Reducer, values: tuple[Expr, ...], leaves: tuple[tuple[Var, _Leaf], ...], when: Expr
) -> tuple[str, str] | None:
    """The law that fails, and how."""
    for reach in (0, *_thresholds(reducer)):
        trials = _trials(reducer, values, leaves, when, reach)
        for law in ("associative", "commutative"):
            for length in _LENGTHS if getattr(reducer, law) else ():
                for pieces in _cuts(length) if law == "associative" else _interleavings(length):
                    if found := trials.disagreement(pieces):
                        return law, found
    return None


def _thresholds(reducer: Reducer) -> list[int]:
    """Sizes at which `combine` changes course, as a sum does where it saturates.

    These are only the few largest that the usual scales fall short of.
    """
    calls = (node for node in walk(reducer.combine) if isinstance(node, Call))
    operands = (arg for call in calls if call.op in _ORDERINGS for arg in call.args)
    sizes = (abs(operand.value) for operand in operands if isinstance(operand, Const))
    return sorted({int(size) for size in sizes if 100 < size <= _HIGHEST_THRESHOLD})[-4:]


def _trials(
    reducer: Reducer,
    values: Sequence[Expr],
    leaves: Sequence[tuple[Var, _Leaf]],
    when: Expr,
    reach: int,
) -> _Trials:
    draw = partial(_draw, random=np.random.default_rng(0), reach=reach)
    passes, *sequence = _sequence((when, *values), leaves, draw)
    usable = _finite(sequence)
    if (filtered := usable & passes.all(axis=0)).mean() >= _FEWEST_USABLE:
        usable = filtered
    elif usable.mean() < _FEWEST_USABLE:
        # The tuple is finite too rarely to test with, so only its literals are kept.
        free = [Var(value.dtype, str(number)) for number, value in enumerate(values)]
        kept = [v if isinstance(v, Const) else leaf for v, leaf in zip(values, free, strict=True)]
        sequence = _sequence(kept, [(leaf, _Leaf(leaf.dtype)) for leaf in free], draw)
        usable = np.ones(_TRIALS, bool)
    return _Trials(reducer, sequence, usable)


def _sequence(
    values: Sequence[Expr], leaves: Sequence[tuple[Var, _Leaf]], draw: Callable[[_Leaf], Array]
) -> list[Array]:
    """Each component's elements along the first axis, and the trials along the second."""
    grid = Grid({variable: draw(leaf) for variable, leaf in leaves}, precision=IN_FLOAT64)
    return [np.broadcast_to(grid.value(value), (max(_LENGTHS), _TRIALS)) for value in values]


def _draw(leaf: _Leaf, random: np.random.Generator, reach: int) -> Array:
    """A `reach` other than 0 takes the place of the largest scale."""
    dtype, length = leaf.dtype, max(_LENGTHS) if leaf.varies else 1
    if leaf.counts:
        return np.arange(length)[:, np.newaxis]
    if dtype is DType.BOOL:
        return random.random((length, _TRIALS)) < 0.5
    if dtype.is_integer and dtype.itemsize < 4:
        # Narrow integers have room to be added up from anywhere in their range.
        reach = int(dtype.highest)
    largest = min(reach * 8 if dtype.is_float else reach, dtype.highest) or _SCALES.max()
    scales = np.where(_SCALES.max() == _SCALES, largest, _SCALES)
    # Every other trial is not negative, for tuples that hold a logarithm or a root.
    signed = np.arange(_TRIALS) % 2 * (not dtype.is_unsigned)
    low = 1 if leaf.positive else -scales * signed
    drawn = random.integers(low, scales, (length, _TRIALS), endpoint=True)
    if dtype.is_float:
        # Eighths add up exactly, so a tie stays a tie in any order.
        return drawn / np.where(scales > 4, 8, 1)
    return numerics.cast(drawn, dtype.wide)


def _finite(sequence: State) -> Array:
    return np.asarray(
        np.all([np.isfinite(component).all(axis=0) for component in sequence], axis=0)
    )


def _cuts(length: int) -> list[Pieces]:
    whole = tuple(range(length))
    halves: list[Pieces] = [(whole[:cut], whole[cut:]) for cut in range(1, length)]
    evenly = [tuple(whole[k : k + size] for k in range(0, length, size)) for size in (1, 2)]
    return [pieces for pieces in dict.fromkeys(halves + evenly) if len(pieces) > 1]


def _interleavings(length: int) -> list[Pieces]:
    whole = tuple(range(length))
    dealt = [
        tuple(whole[lane::lanes] for lane in range(lanes)) for lanes in range(2, min(length, 4) + 1)
    ]
    return dealt + [pieces[::-1] for pieces in dealt]


class _Trials:
    def __init__(self, reducer: Reducer, sequence: State, usable: Array) -> None:
        self.reducer, self.sequence, self.usable = reducer, sequence, usable
        self.grid = Grid({}, precision=IN_FLOAT64)
        self.fold = cache(self._fold)

    def disagreement(self, pieces: Pieces) -> str | None:
        whole = tuple(range(sum(map(len, pieces))))
        expected, states = self.fold(whole), [self.fold(piece) for piece in pieces]
        from_left = reduce(self._combine, states)
        from_right = reduce(lambda later, earlier: self._combine(earlier, later), states[::-1])
        seen = [*states, *(self.fold(whole[: end + 1]) for end in whole)]
        for merged in (from_left, from_right):
            differs = [self._differs(k, merged[k], expected[k], seen) for k in range(len(merged))]
            for trial in np.flatnonzero(np.any(differs, axis=0) & self.usable).tolist():
                listed = " and ".join(self._listed(piece, trial) for piece in pieces)
                return (
                    f"folding {self._listed(whole, trial)} gives {_shown(expected, trial)}, "
                    f"but merging the folds of {listed} gives {_shown(merged, trial)}"
                )
        return None

    def _fold(self, positions: tuple[int, ...]) -> State:
        if not positions:
            return [np.broadcast_to(self.grid.value(e), _TRIALS) for e in self.reducer.identity]
        element = [component[positions[-1]] for component in self.sequence]
        return self._combine(self.fold(positions[:-1]), element)

    def _combine(self, a: State, b: State) -> State:
        return [np.broadcast_to(each, _TRIALS) for each in self.grid.combine(self.reducer, a, b)]

    def _differs(self, position: int, a: Array, b: Array, seen: Sequence[State]) -> Array:
        if a.dtype.kind != "f":
            return np.asarray(a != b)
        # A result may cancel to nearly 0, so the error is measured against what went into it.
        floats = [component for component in self.sequence if component.dtype.kind == "f"]
        sizes = np.abs(np.vstack([*floats, *(state[position] for state in seen)]))
        scale = np.where(np.isfinite(sizes), sizes, 0).max(axis=0)
        with np.errstate(all="ignore"):
            agree = (a == b) | (np.isnan(a) & np.isnan(b)) | (np.abs(a - b) <= _TOLERANCE * scale)
        return np.asarray(~agree & (scale < 1e150))

    def _listed(self, positions: tuple[int, ...], trial: int) -> str:
        elements = ([component[k] for component in self.sequence] for k in positions)
        return f"[{', '.join(_shown(element, trial) for element in elements)}]"


def _shown(state: State, trial: int) -> str:
    parts = [f"{c[trial]:.12g}" if c.dtype.kind == "f" else str(c[trial]) for c in state]
    return f"({', '.join(parts)})" if len(parts) > 1 else parts[0]
