"""The error for a schedule that cannot be followed."""

from __future__ import annotations

from collections.abc import Iterable

from npugen.ir.program import Directive
from npugen.spec.diagnostics import SpecError, error


def refuse(directive: Directive, problem: str, help: str) -> SpecError:
    return error("illegal-schedule", f"{directive.name}: {problem}", directive.span, help)


def choices(what: str, names: Iterable[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in dict.fromkeys(names))
    return f"{what}: {listed}" if listed else f"{what}: none"
