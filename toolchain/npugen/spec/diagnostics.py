"""Faults in a spec, with the place where they stand."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Span:
    """A stretch of one line of a file. Lines and columns count from 1."""

    path: Path
    line: int
    column: int
    length: int
    line_text: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    span: Span | None
    help: str
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        where = f"{self.span}: " if self.span else ""
        return f"{where}{self.severity}[{self.code}]: {self.message}\nhelp: {self.help}"


class SpecError(Exception):
    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


def error(code: str, message: str, span: Span | None, help: str) -> SpecError:
    """One fault. `code` is a stable kebab-case name, and `help` says what to do."""
    return SpecError(Diagnostic(code, message, span, help))


class Report:
    """Gathers diagnostics, so that one run shows them all, each once."""

    def __init__(self) -> None:
        self._found: dict[Diagnostic, None] = {}

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return tuple(self._found)

    @property
    def errors(self) -> tuple[Diagnostic, ...]:
        return tuple(found for found in self._found if found.severity == "error")

    def add(self, *diagnostics: Diagnostic) -> None:
        self._found.update(dict.fromkeys(diagnostics))

    def error(self, code: str, message: str, span: Span | None, help: str) -> None:
        self.add(Diagnostic(code, message, span, help))

    def warning(self, code: str, message: str, span: Span | None, help: str) -> None:
        self.add(Diagnostic(code, message, span, help, "warning"))

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Note a `SpecError` of the block, and carry on after it."""
        try:
            yield
        except SpecError as fault:
            self.add(*fault.diagnostics)

    def raise_errors(self) -> None:
        if errors := self.errors:
            raise SpecError(*errors)


def shown(value: object, limit: int = 60) -> str:
    """A user's text or value in backticks, cut to fit in a message."""
    text = " ".join(str(value).split())
    return f"`{text}`" if len(text) <= limit else f"`{text[:limit]}...`"


def nearest(name: str, choices: Iterable[str]) -> str | None:
    by_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(name[:100].lower(), by_case, n=1, cutoff=0.65)
    return by_case[close[0]] if close else None


def suggest(name: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """Help for an unknown name: the near one, or else `otherwise`, or else the choices."""
    choices = list(choices)
    if near := nearest(name, choices):
        return f"did you mean `{near}`?"
    return otherwise or f"choose from {', '.join(choices)}"
