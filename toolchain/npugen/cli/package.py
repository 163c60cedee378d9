from pathlib import Path
from typing import Annotated

import typer

from npugen.cli import output
from npugen.cli.options import AsJson, Hosts, NoGrad, SpecPaths, host_names, spec_paths


def package(
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="What its users import.")],
    specs: SpecPaths = None,
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where the wheel goes.")
    ] = Path("dist"),
    version: Annotated[
        str, typer.Option("--version", metavar="VERSION", help="The wheel's version.")
    ] = "0.1.0",
    hosts: Hosts = None,
    no_grad: NoGrad = False,
    as_json: AsJson = False,
) -> None:
    """Write a wheel that runs the operators with neither npugen nor a compiler."""
    from npugen.workflows.package import package

    with output.progress("Compiling") as progress:
        wheel, warnings = package(
            spec_paths(specs), name, version, folder, host_names(hosts), not no_grad, progress
        )
    if as_json:
        diagnostics = list(map(output.diagnostic_data, warnings))
        output.print_json({"ok": True, "wheel": str(wheel), "diagnostics": diagnostics})
        return
    output.print_diagnostics(warnings)
    output.echo(f"Wrote {output.printable(str(wheel))}")
