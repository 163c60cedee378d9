"""Finding and running the C compiler."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npugen.build.errors import BuildError
from npugen.resources import HEADERS

_DEFAULT_FLAGS = ("-O2", "-pipe")
# These come after the user's, since results depend on them.
_FIXED_FLAGS = (
    *("-ffp-contract=off", "-fwrapv", "-fno-math-errno", "-fno-strict-aliasing"),
    *("-shared", "-fPIC", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"),
)
# These would change results, and the float mode of every process that loads a binary.
_UNSAFE_FLAGS = (
    *("-Ofast", "-ffast-math", "-funsafe-math-optimizations", "-ffinite-math-only"),
    *("-fassociative-math", "-freciprocal-math", "-fno-signed-zeros"),
    *("-ffp-model=fast", "-ffp-model=aggressive", "-fno-honor-nans", "-fno-honor-infinities"),
    *("-fapprox-func", "-mdaz-ftz"),
)
_GCC_INTERLEAVING = ("-fschedule-insns", "-fsched-pressure")
_OUTPUT_LINES = 30


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    flags: tuple[str, ...]

    @classmethod
    def find(cls, machine: str, flags: Sequence[str] = ()) -> Compiler:
        """The compiler for a machine, by `CC`, `CFLAGS` and `LDFLAGS`. It need not exist yet."""
        given = _words("CFLAGS") + _words("LDFLAGS")
        # A sanitizer's symbols come from the process, at run time.
        sanitized = any(flag.startswith("-fsanitize") for flag in given + _words("CC"))
        strict = () if sanitized else ("-Wl,--no-undefined",)
        return cls(_command(machine), (*_DEFAULT_FLAGS, *given, *_FIXED_FLAGS, *strict, *flags))

    def interleaving(self) -> Compiler:
        """The same compiler, told to reorder instructions. Clang does so unasked."""
        is_gcc = any("gcc" in path.name for path in self._programs())
        return replace(self, flags=(*_GCC_INTERLEAVING, *self.flags)) if is_gcc else self

    def _programs(self) -> list[Path]:
        return [Path(found).resolve() for found in map(shutil.which, self.command) if found]

    def identity(self) -> list[object]:
        """Changes whenever the output may. Finding it out starts no program."""
        stamps = [(str(x), x.stat().st_size, x.stat().st_mtime_ns) for x in self._programs()]
        return [self.command, stamps, self.flags]

    def link(self, source: Path, exports: Sequence[str], arguments: Sequence[str] = ()) -> bytes:
        """Compile a file, in its folder, to a shared library that exports only `exports`."""
        script = f"{{ global: {'; '.join(exports)}; local: *; }};\n"
        source.with_name("exports.map").write_text(script)
        options = ("-Wl,--version-script=exports.map", *arguments, "-lm")
        return self._run(source, source.with_suffix(".so"), options).read_bytes()

    def compile(self, source: Path, arguments: Sequence[str] = ()) -> Path:
        """Compile a C file to an object file beside it."""
        return self._run(source, source.with_suffix(".o"), ("-c", *arguments))

    def _run(self, source: Path, output: Path, arguments: Sequence[str]) -> Path:
        if not (program := shutil.which(self.command[0])):
            raise BuildError(
                f"there is no C compiler `{self.command[0]}`; install it (on Debian, `gcc`, or"
                " `gcc-aarch64-linux-gnu` to cross-compile), or name another in CC"
            )
        folder = source.parent
        command = [
            *(str(Path(program).absolute()), *self.command[1:], *self.flags),
            *(f"-I{HEADERS}", source.name, "-o", output.name, *arguments),
        ]
        try:
            done = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False
            )
        except OSError as fault:
            raise BuildError(f"cannot run the C compiler {program}: {fault.strerror}") from None
        if done.returncode or not output.exists():
            lines = (done.stderr + done.stdout).decode(errors="replace").splitlines()
            headline = f"`{shlex.join(self.command)}` failed with status {done.returncode}"
            raise BuildError("\n".join([headline, *lines[:_OUTPUT_LINES]]))
        return output


def _words(variable: str) -> list[str]:
    """Less the unsafe flags, which may stand in `CC` as well as in `CFLAGS`."""
    try:
        words = shlex.split(os.environ.get(variable, ""))
    except ValueError as fault:
        raise BuildError(f"cannot split {variable} into words: {fault}") from None
    return [word for word in words if word not in _UNSAFE_FLAGS]


def _command(machine: str) -> tuple[str, ...]:
    if own := _words(f"CC_{machine}"):
        return tuple(own)
    chosen = _words("CC")
    # A cross compiler's name starts with its machine, as in aarch64-linux-gnu-gcc.
    named = {word.rsplit("/")[-1].removeprefix("--target=").split("-")[0] for word in chosen}
    if machine in named:
        return tuple(chosen)
    if machine == platform.machine():
        if chosen and not named & {"aarch64", "x86_64"}:
            return tuple(chosen)
        return (next(filter(shutil.which, ("cc", "gcc", "clang")), "cc"),)
    if "clang" in named:
        return (*chosen, f"--target={machine}-linux-gnu")
    return (f"{machine}-linux-gnu-gcc",)
