"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

SpecPaths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="SPECS", help="Spec files or folders.", show_default="ops"),
]
OperatorNames = Annotated[
    list[str] | None,
    typer.Option("--op", metavar="NAME", help="Only this operator. May be given several times."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def spec_paths(given: list[Path] | None) -> list[Path]:
    return given or [Path("ops")]
