"""What the number of lanes says of an instruction set."""

_LANES_IN_A_LINE = 16
_AVX2_LANES = 8


def is_narrow(width: int) -> bool:
    """Whether it takes several vectors of floats to make up a cache line."""
    return width < _LANES_IN_A_LINE


def works_in_halves(width: int) -> bool:
    """Whether shuffles are quick only within each half of a register."""
    return width == _AVX2_LANES
