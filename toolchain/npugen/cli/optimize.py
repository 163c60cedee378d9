from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npugen.cli import output
from npugen.cli.options import AsJson, target_names, target_option

if TYPE_CHECKING:
    from npugen.workflows.optimize import Outcome


def optimize(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model.")],
    out: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    inputs: Annotated[
        list[Path] | None,
        typer.Option(metavar="FEED.npz", help="Real inputs, by name. May be given several times."),
    ] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            "--shape", metavar="NAME=SIZES", help="For seeded inputs, as in x=1,3,224,224."
        ),
    ] = None,
    targets: Annotated[list[str] | None, target_option("all of this architecture")] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="Threads to time with.", show_default="all cores")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find a model's slow regions, write them as specs, and keep those that make it faster."""
    from npugen.graph.errors import ModelError

    if inputs and shapes:
        raise typer.BadParameter("give --inputs or --shape, not both")
    if not find_spec("onnx") or not find_spec("onnxruntime"):
        raise ModelError("optimize needs two packages: pip install onnx onnxruntime")
    from npugen.workflows.optimize import optimize
    from npugen.workflows.optimize.outcome import HEADINGS

    outcome = optimize(
        model,
        out,
        inputs=inputs or (),
        shapes=shapes or (),
        targets=target_names(targets),
        threads=threads,
        progress=_step,
        profiled=lambda outcome: None if as_json else _print_profile(outcome),
    )
    if as_json:
        output.print_json({"ok": True, **outcome.to_json()})
        return
    if outcome.regions:
        output.print_table([HEADINGS, *(row.cells for row in outcome.regions)])
        output.echo()
    for line in outcome.summary:
        output.echo(output.printable(line))
    output.echo(f"Wrote model.onnx, ops, generated and report.html in {out}")


def _print_profile(outcome: Outcome) -> None:
    from npugen.workflows.optimize.outcome import KIND_HEADINGS

    for feed in outcome.feeds:
        output.print_table([KIND_HEADINGS, *feed.table])
        output.echo(f"{feed.reach}\n")


@contextmanager
def _step(description: str) -> Iterator[Callable[[int, int], None]]:
    """A run takes minutes, so a log gets a line for each step in place of a bar."""
    if not sys.stderr.isatty():
        output.echo(f"{description}...", err=True)
    with output.progress(description) as update:
        yield update
