"""How many threads a kernel may use."""

import operator
import os

from npugen.runtime import _native


def get_num_threads() -> int:
    """The most threads that one call uses, its own included."""
    if not _native.get_threads():
        chosen = _from_environment()
        _native.set_threads(
            min(chosen or _native.usable_cores(), _native.MAX_THREADS), bool(chosen)
        )
    return _native.get_threads()


def set_num_threads(count: int) -> None:
    """Set the most threads that one call uses. No result depends on it."""
    if operator.index(count) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    _native.set_threads(min(count, _native.MAX_THREADS), True)


def _from_environment() -> int | None:
    text = os.environ.get("NPUGEN_NUM_THREADS", "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"NPUGEN_NUM_THREADS must be a whole number from 1 up, not {text!r}")
    return int(text)
