"""Memo tables for the compiler's pure functions of expressions."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MOST_ENTRIES = 1 << 16
_clears: list[Callable[[], None]] = []


def memoized(function: _Function) -> _Function:
    table = lru_cache(_MOST_ENTRIES)(function)
    _clears.append(table.cache_clear)
    return cast(_Function, table)


def forget() -> None:
    """Empty the tables. They keep about 10 MB per operator alive, of no use to the next one."""
    for clear in _clears:
        clear()
