"""Math functions are long chains of instructions, each of which waits for the one before.

On AVX2 a processor sees too few of them at once to stay busy, unless several are interleaved.
"""

from __future__ import annotations

from collections.abc import Iterable

from npugen.ir.costs import is_series
from npugen.ir.expr import Expr
from npugen.loops.blocks import is_register_tile, loops, nodes
from npugen.loops.nest import Block
from npugen.runtime.targets import Target

_CHAINS_AT_ONCE = 4


def copies_for_chains(values: Iterable[Expr], target: Target) -> int:
    """How many vectors of these values make up enough chains."""
    chains = sum(map(is_series, values))
    return max(_CHAINS_AT_ONCE // chains, 1) if chains and target.has_short_window else 1


def gains_from_interleaving(block: Block, target: Target) -> bool:
    """A register tile has no registers to spare, and would be spilled."""
    has_chains = target.has_short_window and any(map(is_series, nodes(block)))
    return has_chains and not any(map(is_register_tile, loops(block)))
