"""From nodes of a graph to an operator spec and a fusion spec."""

from npugen.graph.lift.pieces import Piece, find_pieces
from npugen.graph.lift.record import Lifted, Unliftable, lift
from npugen.graph.lift.specs import Family, fold_repeats

__all__ = [
    "Family",
    "Lifted",
    "Piece",
    "Unliftable",
    "find_pieces",
    "fold_repeats",
    "lift",
]
