"""Tensors that several assignments fill between them, as `y[i, 0]` and `y[i, 1]` do."""

from __future__ import annotations

import math
from collections.abc import Sequence

from npugen.ir.expr import Const, Expr

# For each axis a literal position, or None for the whole axis.
Piece = tuple[int | None, ...]


def piece_of(subscripts: Sequence[Expr]) -> Piece:
    return tuple(int(at.value) if isinstance(at, Const) else None for at in subscripts)


def overlap(a: Piece, b: Piece) -> bool:
    return all(p is None or q is None or p == q for p, q in zip(a, b, strict=True))


def gap(region: Piece, pieces: Sequence[Piece], shape: Sequence[Expr]) -> Piece | None:
    """A part of `region` that none of the disjoint `pieces` holds, if there is one."""
    inside = [piece for piece in pieces if overlap(piece, region)]
    if not inside:
        return region
    for axis, size in enumerate(shape):
        cuts = {piece[axis] for piece in inside}
        if region[axis] is not None or cuts == {None}:
            continue
        # Positions that no piece names are all alike, so the first stands for them all.
        unnamed = next(k for k in range(len(cuts) + 1) if k not in cuts)
        limit = size.value if isinstance(size, Const) else math.inf
        for position in sorted({cut for cut in cuts if cut is not None} | {unnamed}):
            part = (*region[:axis], position, *region[axis + 1 :])
            if position < limit and (found := gap(part, inside, shape)) is not None:
                return found
        break
    return None


def describe(name: str, piece: Piece) -> str:
    positions = ", ".join(":" if at is None else str(at) for at in piece)
    return f"`{name}[{positions}]`" if any(at is not None for at in piece) else f"`{name}`"
