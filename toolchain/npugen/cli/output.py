"""How commands print: diagnostics, JSON, tables and progress."""

from __future__ import annotations

import json
import os
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from npugen.spec.diagnostics import Diagnostic, Span

_EXCERPT_WIDTH = 120
_COLOURS = {"error": "red", "warning": "yellow"}


def echo(text: str = "", *, err: bool = False) -> None:
    """Styles show only on a terminal, and not under `NO_COLOR`."""
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    typer.echo(text, err=err, color=stream.isatty() and not os.environ.get("NO_COLOR"))


def print_json(data: object) -> None:
    """JSON has no NaN or infinity, so those become strings."""
    echo(json.dumps(json.loads(json.dumps(data), parse_constant=str), indent=2))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """The first row is the heading. A row stays on one line, so that `grep` finds it whole."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        echo(line if number else typer.style(line, bold=True))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    """Text from a file, with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of the steps done and the total. It draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        echo(render(diagnostic) + "\n", err=True)


def render(diagnostic: Diagnostic) -> str:
    colour, span = _COLOURS[diagnostic.severity], diagnostic.span
    label = typer.style(f"{diagnostic.severity}[{diagnostic.code}]", fg=colour, bold=True)
    where = f"{printable(str(span))}: " if span else ""
    message, help = (
        "\n    ".join(map(printable, text.split("\n")))
        for text in (diagnostic.message, diagnostic.help)
    )
    lines = [f"{where}{label}: {message}"]
    if span:
        text, underline = _excerpt(span)
        lines.append(f"  {span.line} | {text}".rstrip())
        lines.append(f"  {' ' * len(str(span.line))} | {typer.style(underline, fg=colour)}")
    return "\n".join([*lines, f"  {typer.style('help', bold=True)}: {help}"])


def _excerpt(span: Span) -> tuple[str, str]:
    start = span.column - 1
    first = 0 if start < _EXCERPT_WIDTH - 20 else start - _EXCERPT_WIDTH // 2
    text, start = printable(span.line_text[first : first + _EXCERPT_WIDTH]), start - first
    marked = text[start : start + span.length]
    return text, " " * _width(text[:start]) + "^" * max(1, _width(marked))


def _width(text: str) -> int:
    visible = (character for character in text if not unicodedata.combining(character))
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in visible)


def diagnostic_data(diagnostic: Diagnostic) -> dict[str, Any]:
    span = diagnostic.span
    return {
        "severity": diagnostic.severity,
        "code": diagnostic.code,
        "message": diagnostic.message,
        "help": diagnostic.help,
        "file": span and str(span.path),
        "line": span and span.line,
        "column": span and span.column,
        "end_column": span and span.column + span.length,
    }


def annotation(diagnostic: Diagnostic) -> str:
    """A workflow command, which GitHub Actions shows beside the line."""
    properties: dict[str, object] = {}
    if span := diagnostic.span:
        end = span.column + span.length
        properties = {"file": span.path, "line": span.line, "col": span.column, "endColumn": end}
    properties["title"] = diagnostic.code
    listed = ",".join(f"{key}={_escaped(str(value), ':,')}" for key, value in properties.items())
    message = _escaped(f"{diagnostic.message}\nhelp: {diagnostic.help}")
    return f"::{diagnostic.severity} {listed}::{message}"


def _escaped(text: str, also: str = "") -> str:
    return "".join(f"%{ord(c):02X}" if c in "%\r\n" + also else c for c in text)


def input_faults() -> tuple[type[Exception], ...]:
    """The exceptions whose messages are written for the user."""
    from npugen.runtime.errors import NpugenError
    from npugen.spec import SpecError

    return SpecError, NpugenError, OSError, MemoryError


def print_fault(fault: Exception, *, as_json: bool = False) -> None:
    diagnostics = getattr(fault, "diagnostics", ())
    message = "out of memory" if isinstance(fault, MemoryError) else str(fault)
    if isinstance(fault, OSError) and fault.filename:
        message = f"{fault.filename}: {fault.strerror}"
    if as_json:
        details = list(map(diagnostic_data, diagnostics))
        print_json({"ok": False, "error": message, "diagnostics": details})
    elif diagnostics:
        print_diagnostics(diagnostics)
    else:
        lines = "\n".join(map(printable, message.split("\n")))
        echo(f"{typer.style('error', fg='red', bold=True)}: {lines}", err=True)
