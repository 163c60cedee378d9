"""The `npugen` command. Each subcommand imports its machinery only when it runs."""

import functools
from collections.abc import Callable
from typing import Annotated, Any

import typer

import npugen
from npugen.cli import output
from npugen.cli.bench import bench
from npugen.cli.build import build
from npugen.cli.cache import cache
from npugen.cli.exchange import export, import_
from npugen.cli.extract import extract
from npugen.cli.fuse import fuse
from npugen.cli.grad import grad
from npugen.cli.init import init
from npugen.cli.lower import lower
from npugen.cli.optimize import optimize
from npugen.cli.package import package
from npugen.cli.scopes import scopes
from npugen.cli.table import table
from npugen.cli.test import test
from npugen.cli.tune import tune
from npugen.cli.validate import validate

COMMANDS: list[Callable[..., None]] = [
    init,
    validate,
    build,
    grad,
    lower,
    table,
    test,
    bench,
    tune,
    package,
    cache,
    scopes,
    fuse,
    extract,
    optimize,
    import_,
    export,
]

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        output.echo(f"npugen {npugen.__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Tensor operators written as formulas, compiled to vectorised kernels."""


def _reporting(command: Callable[..., None]) -> Callable[..., None]:
    """A fault in the input ends the command with its message and exit code 1."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except BrokenPipeError:
            raise
        except output.input_faults() as fault:
            as_json = arguments.get("as_json", False) or arguments.get("style") == "json"
            output.print_fault(fault, as_json=as_json)
            raise typer.Exit(1) from None

    return run


for _command in COMMANDS:
    _summary = (_command.__doc__ or "").partition("\n")[0]
    app.command(_command.__name__.rstrip("_"), short_help=_summary)(_reporting(_command))


def main() -> None:
    app(prog_name="npugen")
