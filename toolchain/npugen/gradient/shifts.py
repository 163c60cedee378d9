"""Finding the maxima that only keep a formula stable, as a softmax's does.

No output changes with such a one, so its gradient is 0 and need not be computed.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

from npugen.gradient.blocks import Assignment, Block, assignments, definitions
from npugen.ir.expr import Call, Component, Const, Expr, Read, substitute
from npugen.ir.program import tensors_in


class _Irregular(Exception):
    """A value depends on the maximum in some other way."""


@dataclass(frozen=True)
class _Change:
    """If the maximum at `row` grows by `d`, a value grows by `rate * d`, or by that exponential."""

    rate: int
    is_factor: bool
    row: tuple[Expr, ...]


def stabilisers(block: Block, outputs: Collection[str]) -> set[str]:
    peaks = (x for x in definitions(block) if isinstance(x.value, Component))
    found = (x for x in peaks if x.value.reduction.reducer.name == "max")  # type: ignore[attr-defined]
    return {x.tensor for x in found if _cancels(x, block, outputs)}


def _cancels(peak: Assignment, block: Block, outputs: Collection[str]) -> bool:
    changes = {peak.tensor: (peak.target, _Change(1, False, peak.target.subscripts))}
    writers = [x.tensor for x in assignments(block)]

    @cache
    def change(node: Expr) -> _Change | None:
        if tensors_in(node).isdisjoint(changes):
            return None
        match node:
            case Read(tensor=name, subscripts=place) if not any(map(change, place)):
                element, known = changes[name]
                indices = dict(zip(element.subscripts, place, strict=True))
                return replace(known, row=tuple(substitute(x, indices) for x in known.row))
            case Call(op="select", args=(condition, a, b)) if not change(condition):
                return _of_choice([(x, change(x)) for x in (a, b)])
            case Call(op=op, args=args):
                return _of_call(op, [*map(change, args)])
            case Component(reduction=over) if not any(map(change, node.operands[:-1])):
                if (own := change(over.values[0])) is None:
                    return None
                is_one_row = all(x.var not in at.free for x in over.axes for at in own.row)
                if over.reducer.name == "sum" and own.is_factor and is_one_row:
                    return own
        if any(map(change, node.operands)) or isinstance(node, Read):
            raise _Irregular
        return None

    try:
        for statement in block[block.index(peak) + 1 :]:
            if statement.reads.isdisjoint(changes):
                continue
            if not isinstance(statement, Assignment) or writers.count(statement.tensor) > 1:
                return False
            if own := change(statement.value):
                if statement.tensor in statement.reads:
                    return False
                changes[statement.tensor] = statement.target, own
    except _Irregular:
        return False
    return writers.count(peak.tensor) == 1 and changes.keys().isdisjoint(outputs)


def _of_choice(arms: list[tuple[Expr, _Change | None]]) -> _Change | None:
    """0 stays as it is under any factor, and infinity under any shift."""
    found = next((change for _, change in arms if change), None)
    for value, change in arms if found else ():
        is_fixed_point = (
            isinstance(value, Const)
            and found
            and (value.value == 0 if found.is_factor else math.isinf(value.value))
        )
        if change != found and not is_fixed_point:
            raise _Irregular
    return found


def _of_call(op: str, changes: list[_Change | None]) -> _Change | None:
    if not (found := [x for x in changes if x]):
        return None
    first, signs = found[0], {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}
    if any((x.is_factor, x.row) != (first.is_factor, first.row) for x in found):
        raise _Irregular
    if op == ("log" if first.is_factor else "exp"):
        return replace(first, is_factor=not first.is_factor)
    if first.is_factor:
        signs = {"mul": (1, 1), "div": (1, -1)}
    if op not in signs:
        raise _Irregular
    rate = sum(sign * x.rate for sign, x in zip(signs[op], changes, strict=True) if x)
    return replace(first, rate=rate) if rate else None
