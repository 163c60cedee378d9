from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npugen.cli import output
from npugen.cli.options import AsJson, OperatorNames, SpecPaths, spec_paths

if TYPE_CHECKING:
    from npugen.spec import Specs
    from npugen.workflows.testing import Outcome


def test(
    specs: SpecPaths = None,
    names: OperatorNames = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FUNCTION", help="Expect the results of this NumPy or PyTorch function."
        ),
    ] = None,
    cases: Annotated[int, typer.Option(min=1, help="Random cases for each column.")] = 12,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the random cases.")] = 0,
    rtol: Annotated[float, typer.Option(min=0, help="Relative error allowed beyond rounding.")] = 0,
    atol: Annotated[float, typer.Option(min=0, help="Absolute error allowed beyond rounding.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Compile every column, and check it against the reference, examples and finite differences."""
    from npugen.workflows.oracle import load_oracle
    from npugen.workflows.testing import CheckOptions, check_kernels
    from npugen.workflows.validate import validate_operators

    validation = validate_operators(spec_paths(specs), names or (), gradients=not against)
    output.print_diagnostics(validation.diagnostics)
    chosen = _meant_by(against, validation.specs) if against else validation.specs
    settings = CheckOptions(cases, seed, load_oracle(against) if against else None, rtol, atol)
    with output.progress("Compiling and testing") as progress:
        outcomes = check_kernels(chosen, settings, progress)
    failed = sum(bool(outcome.failures) for outcome in outcomes)
    if as_json:
        output.print_json({"ok": not failed, "results": list(map(_data, outcomes))})
    else:
        for outcome in outcomes:
            _print(outcome)
        output.echo(f"{output.counted(len(outcomes) - failed, 'column')} passed, {failed} failed")
    if failed:
        raise typer.Exit(1)


def _meant_by(against: str, specs: Specs) -> Specs:
    """A function stands for one operator: the only one, or the one of its name."""
    name = against.rpartition(":")[2]
    if len(specs.operators) == 1:
        return specs
    if name in specs.operators:
        return replace(specs, operators={name: specs.operators[name]})
    raise typer.BadParameter("say which operator it computes with --op", param_hint="--against")


def _data(outcome: Outcome) -> dict[str, Any]:
    return {
        "op": outcome.operator.name,
        "column": outcome.column.number,
        "ok": not outcome.failures,
        "cases": outcome.cases,
        "examples": outcome.examples,
        "slopes": outcome.slopes,
        "failures": outcome.failures,
    }


def _print(outcome: Outcome) -> None:
    verdict = typer.style("FAIL", fg="red") if outcome.failures else typer.style("ok  ", fg="green")
    column = f"{outcome.operator.name}, column {outcome.column.number} ({outcome.column.signature})"
    counts = [output.counted(outcome.cases, "case")]
    counts += [output.counted(outcome.examples, "example")] * bool(outcome.examples)
    counts += [output.counted(outcome.slopes, "slope")] * bool(outcome.operator.backward)
    output.echo(f"{verdict} {column}: {', '.join(counts)}")
    for failure in outcome.failures:
        output.echo(f"     {output.printable(failure)}")
