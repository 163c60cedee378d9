from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npugen.cli import output
from npugen.cli.options import AsJson, ModelPath

if TYPE_CHECKING:
    from npugen.graph.fuse import FuseReport

_Names = list[str] | None


def fuse(
    model: ModelPath,
    out: Annotated[Path, typer.Option("--output", "-o", help="Where to write the fused model.")],
    build: Annotated[Path, typer.Option(help="The build whose passes run.")] = Path("generated"),
    explain: Annotated[bool, typer.Option("--explain", help="Also list near misses.")] = False,
    expect: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Fail unless N nodes are fused.")
    ] = None,
    enable: Annotated[_Names, typer.Option(metavar="NAME", help="Run a disabled fusion.")] = None,
    disable: Annotated[_Names, typer.Option(metavar="NAME", help="Skip a fusion.")] = None,
    keep: Annotated[
        _Names, typer.Option(metavar="NAME", help="A tensor that must stay, under its name.")
    ] = None,
    no_verify: Annotated[
        bool, typer.Option("--no-verify", help="Fuse also what npugen cannot evaluate.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Replace each match of the build's fusions by one node."""
    from npugen.graph.files import load_model
    from npugen.graph.fuse import fuse
    from npugen.graph.passes import load_passes

    graph = load_model(model)
    for name in keep or ():
        graph.keep(name)
    passes = load_passes(build, graph.framework, enable or (), disable or ())
    graph.check_output(out, {each.fusion.result.type for each in passes})
    report = fuse(graph, passes, explain=explain, verify=not no_verify)
    count = len(report.fused)
    fault = f"expected {output.counted(expect or 0, 'fused node')}, but found {count}"
    is_expected = expect in (None, count)
    if is_expected:
        graph.save(out)
    for fused in report.fused:
        if fused.unverified:
            text = f"'{fused.name}' is NOT VERIFIED, and may change the model: {fused.unverified}"
            _complain("warning", text)
    if as_json:
        outcome = {"output": str(out)} if is_expected else {"error": fault}
        output.print_json({"ok": is_expected, **outcome, **asdict(report)})
    else:
        _print(report)
        if not passes:
            output.echo(f"The build in {build} has no enabled fusion for {graph.framework}.")
        elif not count and not explain:
            output.echo("With --explain, the near misses are listed.")
        if is_expected:
            output.echo(f"Fused {output.counted(count, 'node')}{_tally(report)}, and wrote {out}")
        else:
            _complain("error", f"{fault}, so {out} was not written")
    if not is_expected:
        raise typer.Exit(1)


def _complain(severity: str, text: str) -> None:
    label = typer.style(severity, fg="red", bold=True)
    output.echo(f"{label}: {output.printable(text)}", err=True)


def _tally(report: FuseReport) -> str:
    counts = Counter(fused.type for fused in report.fused)
    return f" ({', '.join(f'{n} {kind}' for kind, n in counts.items())})" if counts else ""


def _print(report: FuseReport) -> None:
    lines = []
    for fused in report.fused:
        attrs = ", ".join(
            f"{name}={list(value) if isinstance(value, tuple) else value}"
            for name, value in fused.attrs.items()
        )
        removed = output.counted(fused.removed, "node")
        lines.append(f"fused       {fused.name}: {fused.type}({attrs}) in place of {removed}")
        lines += [f"{'':11} it now requires {constraint}" for constraint in fused.constraints]
    for title, listed in (("left alone", report.left_alone), ("near miss", report.near_misses)):
        lines += [f"{title:11} {each.place} ({each.fusion}): {each.reason}" for each in listed]
    if any(fused.constraints for fused in report.fused):
        lines.append(
            "The original took sizes that break those constraints. "
            "`broadcast: true` on an input lets its axes be 1."
        )
    for line in lines:
        output.echo(output.printable(line))
