"""Has a process reuse freed memory as npugen does, so that no peer is timed on page faults."""

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

GENERATED = Path(__file__).with_name("generated")
_SOURCE = Path(__file__).with_name("reuse.c")
# One heap for all threads, which is never given back, on huge pages as npugen's blocks are.
_TUNABLES = {"mmap_max": 0, "trim_threshold": 2**62, "arena_max": 1, "hugetlb": 1}


@functools.cache
def _library() -> Path:
    library, draft = GENERATED / "reuse.so", GENERATED / f"reuse.{os.getpid()}"
    GENERATED.mkdir(exist_ok=True)
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-pthread", _SOURCE, "-o", draft], check=True)
    return draft.replace(library)


def environment() -> dict[str, str]:
    """What a process must be started with."""
    tunables = ":".join(f"glibc.malloc.{name}={value}" for name, value in _TUNABLES.items())
    return {"GLIBC_TUNABLES": tunables, "LD_PRELOAD": str(_library())}


def restart_reusing() -> None:
    """Run this program again from its start, unless it reuses memory already."""
    if "glibc.malloc.mmap_max=0" not in os.environ.get("GLIBC_TUNABLES", ""):
        os.execve(sys.executable, sys.orig_argv, os.environ | environment())


def release_blocks() -> None:
    """Hand the kept blocks back to the heap, where blocks of other sizes can be cut from them."""
    if empty_shelf := getattr(ctypes.CDLL(None), "empty_shelf", None):
        empty_shelf()
