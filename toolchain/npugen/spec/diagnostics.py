"""Faults in a spec, with the place where they stand."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Span:
    """A stretch of one line of a file. Lines and columns count from 1."""

    path: Path
    line: int
    column: int
    length: int
    line_text: str


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    span: Span | None
    help: str


class SpecError(Exception):
    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics


def error(code: str, message: str, span: Span | None, help: str) -> SpecError:
    """One fault. `code` is a stable kebab-case name, and `help` says what to do."""
    return SpecError(Diagnostic(code, message, span, help))
