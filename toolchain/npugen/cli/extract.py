from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from npugen.cli import output
from npugen.cli.options import AsJson, ModelPath


def extract(
    model: ModelPath,
    scope: Annotated[str, typer.Option(metavar="NAME", help="The scope; / is the whole graph.")],
    out: Annotated[Path, typer.Option("--output", "-o", help="The specs' folder.")] = Path("ops"),
    name: Annotated[
        str | None, typer.Option(help="The operator's name.", show_default="the scope's")
    ] = None,
    part: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only this liftable part of the scope.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write one scope of a model as an operator spec and its fusion spec."""
    from npugen.workflows.extract import extract

    done = extract(model, scope, out, name, part)
    if as_json:
        paths = {"operator": str(done.operator), "fusion": str(done.fusion)}
        output.print_json({"ok": True, **vars(done), **paths})
        return
    output.echo(done.operator.read_text("utf-8").partition("\n")[2])
    places = output.counted(len(done.repeats), "scope")
    output.echo(f"Lifted {output.counted(done.nodes, 'node')}, as found in {places}.")
    output.echo(f"Wrote {done.operator} and {done.fusion}")
