"""Short, distinct ASCII names for variables, close to those in the formula."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from npugen.ir.expr import Kind, Var

_BATCH = {"...": "batch", "...outer": "outer"}
_LONGEST = 40


class Names:
    def __init__(self, is_reserved: Callable[[str], bool] = lambda name: False) -> None:
        self._is_reserved = is_reserved
        self._given: dict[object, str] = {}
        self._taken: set[str] = set()
        self._idle: set[str] = set()

    def __call__(self, var: Var) -> str:
        if (key := _key(var)) not in self._given:
            self._given[key] = self._unused(var, self._taken)
        return self._given[key]

    @contextmanager
    def counter(self, var: Var) -> Iterator[str]:
        """A name for the time of one loop, which the next loop may have again."""
        name = self._given[_key(var)] = self._unused(var, self._taken - self._idle)
        self._idle.discard(name)
        yield name
        self._idle.add(name)

    def _unused(self, var: Var, taken: set[str]) -> str:
        stem = stem_of(var)
        if self._is_reserved(stem):
            stem = f"{stem}_" if not self._is_reserved(f"{stem}_") else f"my_{stem}_"
        candidates = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(1)))
        name = next(name for name in candidates if name not in taken)
        self._taken.add(name)
        return name


def _key(var: Var) -> object:
    # A buffer is the same one whatever has become of its shape.
    return (var.name, var.serial) if var.kind is Kind.POINTER else var


def stem_of(var: Var) -> str:
    name = re.sub(r"\.\.\.(outer)?", lambda found: _BATCH[found[0]], var.name)
    if name != var.name and var.kind is Kind.SIZE:
        name = name.upper()
    plain = unicodedata.normalize("NFKD", name.rpartition(".")[2]).encode("ascii", "ignore")
    stem = re.sub(r"[\W_]+", "_", plain.decode()).strip("_")[:_LONGEST]
    return stem if stem[:1].isalpha() else f"v{stem}"
