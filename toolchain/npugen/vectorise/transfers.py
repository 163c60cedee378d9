"""The tiles that the vector layer moves by shuffles."""

from __future__ import annotations

from npugen.ir.expr import integer
from npugen.loops.nest import Transfer
from npugen.runtime.targets import Target

QUAD = 4
SHUFFLED_FIELDS = (2, 3, 4, 6, 8)


def is_quad(transfer: Transfer, target: Target) -> bool:
    """Loads of four words do the costly part of the transposition."""
    is_words = target.has_quads and transfer.buffer.dtype.itemsize == 4
    return is_words and not transfer.outward and transfer.count is integer(QUAD)
