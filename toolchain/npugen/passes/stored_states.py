"""The states of many folds, kept in buffers because their reduction's loop is further out."""

from __future__ import annotations

from collections.abc import Iterable

from npugen.ir.arith.algebra import call
from npugen.ir.expr import TRUE, Expr, Var
from npugen.loops.nest import Block, If, Let, Monoid, Store, load, scratch, twin
from npugen.passes.nans import abandoned_on_nan
from npugen.passes.sums import settled


class StoredStates:
    """The element `at` of buffers of `shape` holds `state` between updates."""

    def __init__(
        self, monoid: Monoid, state: tuple[Var, ...], shape: tuple[Expr, ...], at: tuple[Expr, ...]
    ) -> None:
        self.monoid, self.state, self.at = monoid, state, at
        self.kept = (*state, twin(state[0], name="total")) if monoid.is_float_sum else state
        self.buffers = [scratch(f"{var.name}_row", var.dtype, shape) for var in self.kept]
        self._loads = tuple(load(buffer, *at) for buffer in self.buffers)

    def _stores(self, values: Iterable[Expr]) -> Block:
        return tuple(Store(b, self.at, v) for b, v in zip(self.buffers, values, strict=False))

    def cleared(self) -> Block:
        return self._stores(self.monoid.identity * 2)

    def updated(self, update: Block, settles: Expr = TRUE) -> Block:
        """A float sum moves its part into its total where `settles` holds."""
        if self.monoid.is_float_sum:
            (part, total), store = self.kept, self._stores(self.kept)[1]
            settle = Let(total, self._loads[1]), settled(part, total), store
            update += settle if settles is TRUE else (If(settles, settle),)
        return (*map(Let, self.state, self._loads), *update, *self._stores(self.state))

    def finished(self, names: tuple[Var, ...]) -> Block:
        """Gives the final state those names."""
        results = (call("add", *self._loads),) if self.monoid.is_float_sum else self._loads
        return (*map(Let, names, results), *abandoned_on_nan(self.monoid, names))
