"""What the number of lanes says of an instruction set."""

_AVX2_LANES = 8


def works_in_halves(width: int) -> bool:
    """Whether shuffles are quick only within each half of a register."""
    return width == _AVX2_LANES


def has_quads(width: int) -> bool:
    """Whether a register has several parts of four words, which can be loaded and shuffled apart."""
    return width >= _AVX2_LANES
