from pathlib import Path
from typing import Annotated

import typer

from npugen.cli import output


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to start it.")] = Path(),
    bundled: Annotated[
        list[str] | None,
        typer.Option(
            "--with", metavar="NAME", help="Copy this bundled spec. May be given several times."
        ),
    ] = None,
) -> None:
    """Start a project with one operator. No file is overwritten."""
    import shlex

    from npugen.workflows.project import start_project

    for path, is_new in start_project(folder, bundled or ()).items():
        output.echo(f"{'wrote' if is_new else 'kept '} {output.printable(str(path))}")
    enter = "" if folder == Path() else f"cd {shlex.quote(output.printable(str(folder)))} && "
    output.echo(f"Next: {enter}npugen test && npugen build")
