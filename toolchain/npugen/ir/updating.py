"""What an update does, in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from npugen.ir.expr import Call, Expr, Reducer, substitute, walk
from npugen.ir.grid import Grid
from npugen.ir.numerics import Array
from npugen.ir.program import Result, Stage, Update, map_stage, stage_nodes, written

# The updates that NumPy can make one after another by itself.
_AT: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}

# A grid over the elements at these places in the update's order, which reads these tensors.
Elements = Callable[[Array, Mapping[str, Array]], Grid]


def run_update(stage: Update, tensors: dict[str, Array], count: int, elements: Elements) -> None:
    """Changes `tensors`. Elements go in rounds, so that no two in a round meet at one place."""
    own = {x.element: replace(x.element, tensor=f"now.{x.tensor}") for x in stage.results}
    everything = np.arange(count)
    if own.keys().isdisjoint(stage_nodes(stage)):
        _assign(stage, elements(everything, tensors), tensors, count)
        return
    match stage.results:
        case [Result(value=Call(op=op, args=(old, term))) as result] if op in _AT and old in own:
            if old not in walk([term, stage.when]):
                _accumulate(stage, result, _AT[op], term, elements(everything, tensors), count)
                return
    rounds = _rounds(stage, elements(everything, tensors), count)
    before = {name: tensors[name].copy() for name in written(stage) if len(rounds) > 1}
    now = {f"now.{name}": tensors[name] for name in written(stage)}
    in_rounds = map_stage(stage, partial(substitute, values=own))
    for chosen in rounds:
        _assign(in_rounds, elements(chosen, tensors | before | now), tensors, len(chosen))


def _places(result: Result, grid: Grid, count: int) -> Array:
    """Each element's flat offset. One that is out of range raises elsewhere, or is filtered."""
    shape = np.maximum(grid.tensors[result.tensor].shape, 1).astype(int)
    at = [np.broadcast_to(grid.value(x), count) for x in result.subscripts]
    return np.ravel_multi_index(at, shape, mode="clip") if at else np.zeros(count, int)


def _live(stage: Stage, grid: Grid, count: int) -> Array:
    """Where the stage assigns. Raises `IndexError` as a kernel does."""
    grid.check(stage.when)
    live = np.broadcast_to(grid.value(stage.when), count)
    for result in stage.results if live.any() else ():
        grid.check(result.element, live)
        grid.check(result.value, live)
    return live


def _assign(stage: Stage, grid: Grid, tensors: Mapping[str, Array], count: int) -> None:
    if not (live := _live(stage, grid, count)).any():
        return
    writes = {}
    for name in written(stage):
        results = [x for x in stage.results if x.tensor == name]
        places = np.stack([_places(x, grid, count)[live] for x in results], axis=1).ravel()
        values = np.stack(
            [np.broadcast_to(grid.value(x.value), count)[live] for x in results], axis=1
        )
        # The last write to a place wins.
        places, last = np.unique(places[::-1], return_index=True)
        writes[name] = places, values.ravel()[::-1][last]
    for name, (places, values) in writes.items():
        tensors[name].reshape(-1)[places] = values


def _accumulate(
    stage: Stage, result: Result, op: np.ufunc, term: Expr, grid: Grid, count: int
) -> None:
    if (live := _live(stage, grid, count)).any():
        terms = np.broadcast_to(grid.value(term), count)[live]
        if op not in (np.minimum, np.maximum):
            terms = grid.precision.of_terms(Reducer("sum", ()), terms)
        with np.errstate(all="ignore"):
            op.at(
                grid.tensors[result.tensor].reshape(-1), _places(result, grid, count)[live], terms
            )


def _rounds(stage: Stage, grid: Grid, count: int) -> list[Array]:
    names = [result.tensor for result in stage.results]
    latest: dict[tuple[str, int], int] = {}
    numbers = np.zeros(count, int)
    columns = (_places(result, grid, count).tolist() for result in stage.results)
    for element, places in enumerate(zip(*columns, strict=True)):
        keys = list(zip(names, places, strict=True))
        numbers[element] = number = max(latest.get(key, -1) for key in keys) + 1
        latest.update(dict.fromkeys(keys, number))
    return np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
