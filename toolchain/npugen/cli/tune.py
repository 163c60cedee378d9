from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

import npugen
from npugen.cli import output
from npugen.cli.options import (
    AsJson,
    Attrs,
    OperatorNames,
    SpecPaths,
    Threads,
    call_settings,
    spec_paths,
)

if TYPE_CHECKING:
    from npugen.workflows.tune import Outcome


def tune(
    specs: SpecPaths = None,
    names: OperatorNames = None,
    sizes: Annotated[
        list[str] | None,
        typer.Option("--size", metavar="NAME=N", help="Each size; `batch` is that of `...`."),
    ] = None,
    attrs: Attrs = None,
    column: Annotated[int, typer.Option(min=1, help="The column of the table, from 1.")] = 1,
    seconds: Annotated[float, typer.Option(min=0, help="The time for each operator.")] = 60,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Time other schedules at these sizes, and write a faster one beside the spec."""
    from npugen.workflows.tune import tune_operators
    from npugen.workflows.validate import validate_operators

    settings = call_settings(sizes, attrs)
    validation = validate_operators(spec_paths(specs), names or ())
    output.print_diagnostics(validation.diagnostics)
    npugen.set_num_threads(threads or npugen.get_num_threads())
    with output.progress("Tuning") as progress:
        outcomes = tune_operators(validation, settings, column, seconds, progress)
    if as_json:
        output.print_json({"ok": True, "results": [*map(_data, outcomes)]})
        return
    for outcome in outcomes:
        output.echo(_sentence(outcome))


def _data(outcome: Outcome) -> dict[str, Any]:
    return vars(outcome) | {"path": outcome.path and str(outcome.path)}


def _sentence(outcome: Outcome) -> str:
    tried = f"{outcome.op}: {output.counted(outcome.tried, 'schedule')} timed"
    if outcome.wrong:
        tried += f", and {outcome.wrong} left out for differing from the reference"
    usual = f"the default's {outcome.default_seconds * 1e6:.1f} us"
    if outcome.path is None:
        return f"{tried}. None is clearly faster than {usual}."
    return (
        f"{tried}. The best is {outcome.speedup:.2f}x as fast as {usual}, and is in {outcome.path}."
    )
