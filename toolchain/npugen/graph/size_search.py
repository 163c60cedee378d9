"""Finds sizes that meet an operator's requirements, by a search with backjumping."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from npugen.ir.arith.algebra import replace_in
from npugen.ir.expr import FALSE, Call, Component, Const, Expr, Kind, Read, Var, integer, walk
from npugen.ir.grid import Grid
from npugen.ir.reference import Evaluation
from npugen.runtime.dtypes import DType

# No larger number in a spec is taken for a size, and the search gives up after so many tries.
_LONGEST, _MOST_TRIES = 1 << 20, 5000
# Of the sizes that a scan finds, so many are tried.
_MOST_SOLUTIONS = 4


def search_sizes(call: Evaluation, free: Sequence[Var]) -> None:
    """Changes these symbols until the requirements hold and no axis is empty, if it can."""
    program = call.program
    # No size is tried at 0, so `P == 2 * M or Q == 0` need not wait for `Q`.
    not_empty = {Call(DType.BOOL, "eq", (symbol, integer(0))): FALSE for symbol in free}
    conditions = [replace_in(each.condition, not_empty) for each in program.requires]
    conditions += [size for tensor in program.tensors.values() for size in tensor.shape]
    # Each condition is tested once its last symbol has a value.
    due: dict[Var, list[Expr]] = {symbol: [] for symbol in free}
    for condition in dict.fromkeys(conditions):
        own = [symbol for symbol in free if symbol in condition.free]
        if own and not any(isinstance(part, Read) for part in walk([condition])):
            due[own[-1]].append(condition)
    first = {var: size.item() for var, size in call.variables.items() if var.kind is Kind.SIZE}
    written = [part.value for part in walk(conditions) if isinstance(part, Const)]
    known = [size for symbol, size in first.items() if symbol not in free]
    marks = [int(n) for n in (*known, *written) if 1 < n < _LONGEST and n == int(n)]
    tries = iter(range(_MOST_TRIES))

    def settle(count: int) -> set[Var] | None:
        """Nothing if all after the first `count` have a size, and else the symbols to blame."""
        if count == len(free):
            return None
        symbol, blamed = free[count], set[Var]()
        chosen = [call.variables[each].item() for each in free[:count]]
        for size in _choices(call, symbol, due[symbol], first[symbol], [*chosen, *marks]):
            if next(tries, None) is None:
                return set()
            call.variables[symbol] = np.array(size)
            broken = next((each for each in due[symbol] if not call.scalar(each) > 0), None)
            at_fault = settle(count + 1) if broken is None else set(broken.free)
            if at_fault is None or symbol not in at_fault:
                return at_fault
            blamed |= at_fault
        return blamed - {symbol}

    settle(0)


def _choices(
    call: Evaluation, symbol: Var, conditions: Sequence[Expr], first: int, others: Sequence[int]
) -> Iterator[int]:
    """Slices and joins give sizes near the others. A size of 1 tests the least, so it is last."""
    near = [n + step for step in (1, -1, 2, -2, 3, -3) for n in others]
    scaled = [size for n in others for size in (2 * n, n // 2)]
    guesses = dict.fromkeys([first, *others, *range(2, 10), *near, *scaled])
    yield from (size for size in guesses if size > 1)
    # The scan reaches a small multiple of the product of any two other sizes.
    stop = min(4 * max([32, *others]) ** 2, _LONGEST)
    yield from (size for size in _scan(call, symbol, conditions, stop) if size not in guesses)
    yield 1


def _scan(call: Evaluation, symbol: Var, conditions: Sequence[Expr], stop: int) -> list[int]:
    """The least sizes that meet the conditions. No guess finds `P` in `P == 2 * M + 2 * V`."""
    sizes = np.arange(2, stop)
    for condition in conditions:
        # A reduction would be as long as the size, for each of the sizes.
        if not any(isinstance(part, Component) for part in walk([condition])):
            grid = Grid(call.variables | {symbol: sizes}, rank=1, precision=call.precision)
            sizes = sizes[np.broadcast_to(grid.value(condition) > 0, sizes.shape)]
    return [int(size) for size in sizes[:_MOST_SOLUTIONS]]
