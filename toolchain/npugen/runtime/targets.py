"""The instruction sets that kernels are built for, with their features and caches."""

import platform
from dataclasses import dataclass

LINE_BYTES = 64  # of a cache line


@dataclass(frozen=True)
class Target:
    """The caches are typical ones: a build does not look at the machine that it runs on."""

    name: str
    machine: str
    lanes: int
    registers: int
    flags: tuple[str, ...]
    # A register has several parts of four words, to load and shuffle by themselves.
    transposes_4x4: bool = False
    # A division takes longer than the product and correction of `div_by_vf32`.
    divides_slowly: bool = False
    # The core sees too few instructions at once to overlap one math function with the next.
    has_short_window: bool = False
    # How far ahead to prefetch. It is further where lines wait in L2: see `npg_fetch_far`.
    prefetch_bytes: int = 1024
    l1_bytes: int = 40 << 10
    last_cache_bytes: int = 16 << 20

    @property
    def panel_lanes(self) -> int:
        """The columns that a micro-kernel takes at a time: see `NPG_VECTORS`."""
        return self.lanes * self.registers // 8


# Within a machine, each target needs all that the one before it does.
TARGETS = {
    target.name: target
    for target in (
        Target("x86-64-v2", "x86_64", lanes=4, registers=16, flags=("-march=x86-64-v2",)),
        Target(
            "x86-64-v3",
            "x86_64",
            lanes=8,
            registers=16,
            flags=("-march=x86-64-v3",),
            transposes_4x4=True,
            has_short_window=True,
        ),
        Target(
            "x86-64-v4",
            "x86_64",
            lanes=16,
            registers=32,
            flags=("-march=x86-64-v4",),
            transposes_4x4=True,
            divides_slowly=True,
            prefetch_bytes=8192,
        ),
        Target("aarch64", "aarch64", lanes=4, registers=32, flags=("-march=armv8-a",)),
    )
}


def own_targets() -> list[str]:
    """All of this machine's architecture, whichever of them its CPU runs."""
    return [name for name, target in TARGETS.items() if target.machine == platform.machine()]
