from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from npugen.cli import output
from npugen.cli.options import AsJson, OperatorNames, SpecPaths, spec_paths


class Form(StrEnum):
    MSOPGEN = "msopgen"
    OPDEF = "opdef"


def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE.json", help="msopgen prototypes.")],
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where the specs go.")
    ] = Path("ops"),
    partial: Annotated[
        bool,
        typer.Option("--partial", help="Leave out what a spec cannot express, with a warning."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Turn Ascend msopgen prototypes into specs, with shapes and formulas still to write."""
    from npugen.spec import Report
    from npugen.workflows.ascend.importing import import_prototypes

    report = Report()
    written: list[Path] = []
    for file in files:
        with report.catching():
            written += import_prototypes(file, folder, report, partial)
    if as_json:
        diagnostics = list(map(output.diagnostic_data, report.diagnostics))
        paths = list(map(str, written))
        output.print_json({"ok": not report.errors, "written": paths, "diagnostics": diagnostics})
    else:
        output.print_diagnostics(report.diagnostics)
        for path in written:
            output.echo(f"wrote {output.printable(str(path))}")
    if report.errors:
        raise typer.Exit(1)


def export(
    form: Annotated[Form, typer.Option("--to", help="JSON prototypes, or Ascend C classes.")],
    specs: SpecPaths = None,
    names: OperatorNames = None,
    file: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write this file instead of printing."),
    ] = None,
) -> None:
    """Write operators' tensors, columns and attributes for Ascend's tools."""
    from npugen.atomic import refuse_overwriting
    from npugen.spec import Report, load_specs
    from npugen.spec.load import SUFFIXES
    from npugen.workflows.ascend.exporting import msopgen_json, opdef_classes
    from npugen.workflows.ascend.saving import save_export
    from npugen.workflows.validate import chosen_operators

    if file and file.suffix.lower() in SUFFIXES:
        raise typer.BadParameter("that is the name of a spec file", param_hint="--output")
    if file:
        refuse_overwriting(file, spec_paths(specs))
    report = Report()
    operators = chosen_operators(load_specs(spec_paths(specs)), names or ()).values()
    text = (msopgen_json if form is Form.MSOPGEN else opdef_classes)(operators, report)
    report.raise_errors()
    output.print_diagnostics(report.diagnostics)
    if file is None:
        output.echo(text.removesuffix("\n"))
        return
    save_export(file, text)
    output.echo(f"wrote {output.printable(str(file))}")
