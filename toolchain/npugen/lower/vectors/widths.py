"""What the number of lanes says of an instruction set."""

_AVX2_LANES = 8


def works_in_halves(width: int) -> bool:
    """Whether shuffles are quick only within each half of a register."""
    return width == _AVX2_LANES
