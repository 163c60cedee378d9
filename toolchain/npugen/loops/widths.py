"""What the number of lanes says of an instruction set."""

_AVX2_LANES, _AVX512_LANES = 8, 16


def works_in_halves(width: int) -> bool:
    """Whether shuffles are quick only within each half of a register."""
    return width == _AVX2_LANES


def has_quads(width: int) -> bool:
    """Whether a register has several parts of four words, to load and shuffle by themselves."""
    return width >= _AVX2_LANES


def has_masks(width: int) -> bool:
    """Whether a masked store costs no more than a plain one."""
    return width == _AVX512_LANES


def divides_slowly(width: int) -> bool:
    """Whether a division takes longer than the product and correction of `div_by_vf32`."""
    return width == _AVX512_LANES


def fetches_into_second_cache(width: int) -> bool:
    """Whether lines from main memory wait there, where they have more room. See `npg_fetch_far`."""
    return width == _AVX512_LANES
