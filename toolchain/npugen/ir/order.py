"""Proving that an element is assigned before it is read, and finding an order in which it is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from npugen.ir import pieces
from npugen.ir.arith.algebra import call, simplify
from npugen.ir.arith.prover import in_range, proves
from npugen.ir.expr import Axis, Expr, Kind, Read, Turn, Var, substitute
from npugen.ir.memo import memoized
from npugen.ir.places import evaluations
from npugen.ir.printer import format_expr
from npugen.ir.program import Result, Stage
from npugen.ir.scope import Scope
from npugen.runtime.dtypes import DType


@dataclass(frozen=True)
class Use:
    """A read of the tensor that `result` assigns, with what holds wherever it is made."""

    read: Read
    result: Result
    facts: tuple[Expr, ...]

    def at(self, index: Var) -> Expr:
        """The value that `index` had when the element was assigned."""
        return tamed(self.read.subscripts[self.result.subscripts.index(index)])

    def __str__(self) -> str:
        return f"`{format_expr(self.result.element)}` depends on `{format_expr(self.read)}`"


def uses_of(stage: Stage, results: Iterable[Result], scope: Scope) -> Iterator[Use]:
    """The reads of `stage` that may be of an element of `results`."""
    for node, place in evaluations(stage, guards=True):
        for result in results:
            if not (isinstance(node, Read) and node.tensor == result.tensor):
                continue
            if pieces.overlap(*map(pieces.piece_of, (node.subscripts, result.subscripts))):
                shape = scope.tensors[node.tensor].shape
                # A read that is out of range raises, whatever the order.
                inside = [call("ge", at, 0) for at in node.subscripts]
                inside += map(partial(call, "lt"), node.subscripts, shape)
                ranges = (fact for axis in place.axes for fact in in_range(axis))
                known = (*(x.condition for x in scope.requires), *ranges, *place.guards, *inside)
                yield Use(node, result, tuple(map(tamed, known)))


def undecided(uses: Iterable[Use], turns: Iterable[Turn]) -> list[Use] | None:
    """Those that may read an element of the very same turns. None if one may read a later one's."""
    left = list(uses)
    for turn in turns:
        tied = []
        for use in left:
            if turn.var not in use.result.subscripts:
                tied.append(use)
                continue
            early, late = (use.at(turn.var), turn.var)[:: -1 if turn.backwards else 1]
            if not proves(use.facts, call("le", early, late)):
                return None
            if not proves(use.facts, call("lt", early, late)):
                tied.append(replace(use, facts=(*use.facts, call("eq", early, late))))
        left = tied
    return left


def find_order(uses: list[Use], axes: Sequence[Axis]) -> list[Turn] | None:
    """The axes that must run in order, outermost first, for each use to be of an earlier one."""
    if not uses:
        return []
    for axis in axes:
        if moving := [use for use in uses if use.at(axis.var) is not axis.var]:
            for backwards in (False, True):
                turn = Turn(axis.var, axis.start, axis.stop, backwards, str(moving[0]))
                if (left := undecided(uses, [turn])) is not None:
                    inner = find_order(left, [x for x in axes if x is not axis])
                    return None if inner is None else [turn, *inner]
    return None


@memoized
def tamed(expr: Expr) -> Expr:
    """With integer attributes taken to be too small to overflow, as the prover needs."""
    attrs = (x for x in expr.free if x.kind is Kind.ATTR and x.dtype is DType.INT64)
    return simplify(substitute(expr, {x: replace(x, kind=Kind.SMALL) for x in attrs}))
