"""The instruction sets that kernels are built for."""

from dataclasses import dataclass

LINE_BYTES = 64  # of a cache line


@dataclass(frozen=True)
class Target:
    name: str
    machine: str
    lanes: int
    registers: int
    flags: tuple[str, ...]


# Within a machine, each target needs all that the one before it does.
TARGETS = {
    target.name: target
    for target in (
        Target("x86-64-v2", "x86_64", lanes=4, registers=16, flags=("-march=x86-64-v2",)),
        Target("x86-64-v3", "x86_64", lanes=8, registers=16, flags=("-march=x86-64-v3",)),
        Target("x86-64-v4", "x86_64", lanes=16, registers=32, flags=("-march=x86-64-v4",)),
        Target("aarch64", "aarch64", lanes=4, registers=32, flags=("-march=armv8-a",)),
    )
}
