from enum import StrEnum
from typing import Annotated

import typer

from npugen.cli import output
from npugen.cli.options import AsJson, SpecPaths, spec_paths


class Style(StrEnum):
    TEXT = "text"
    JSON = "json"
    GITHUB = "github"


def validate(
    specs: SpecPaths = None,
    style: Annotated[
        Style, typer.Option("--format", help="Print text, JSON or GitHub annotations.")
    ] = Style.TEXT,
    tracked: Annotated[
        bool,
        typer.Option("--tracked", help="Check the specs that git tracks under SPECS, or anywhere."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run every check short of compiling."""
    from npugen.workflows.project import tracked_specs
    from npugen.workflows.validate import validate

    result = validate(tracked_specs(specs or ()) if tracked else spec_paths(specs))
    found = {
        kind: list(getattr(result.specs, kind)) for kind in ("operators", "reducers", "fusions")
    }
    if as_json or style is Style.JSON:
        diagnostics = list(map(output.diagnostic_data, result.diagnostics))
        output.print_json({"ok": result.is_valid, **found, "diagnostics": diagnostics})
    elif style is Style.GITHUB:
        for diagnostic in result.diagnostics:
            output.echo(output.annotation(diagnostic))
    else:
        output.print_diagnostics(result.diagnostics)
        if result.is_valid:
            counts = (
                output.counted(len(names), kind[:-1]) for kind, names in found.items() if names
            )
            output.echo(f"Valid: {', '.join(counts) or 'no specs'}")
        else:
            errors = sum(each.severity == "error" for each in result.diagnostics)
            output.echo(f"Found {output.counted(errors, 'error')}", err=True)
    if not result.is_valid:
        raise typer.Exit(1)
