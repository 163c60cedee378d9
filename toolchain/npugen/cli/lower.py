from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from npugen.cli import output
from npugen.cli.options import AsJson, OperatorNames, SpecPaths, check_choice, spec_paths

if TYPE_CHECKING:
    from npugen.ir.program import Program
    from npugen.runtime.targets import Target


def lower(
    specs: SpecPaths = None,
    names: OperatorNames = None,
    column: Annotated[int, typer.Option(min=1, help="The column of the table, from 1.")] = 1,
    after: Annotated[str, typer.Option(metavar="PASS", help="Stop after this pass.")] = "vectorise",
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="The instruction set.", show_default="native")
    ] = None,
    variants: Annotated[bool, typer.Option("--variants", help="Show every variant.")] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Say how it was scheduled.")] = False,
    schedule: Annotated[
        bool, typer.Option("--schedule", help="Print the directives that make the kernel.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print each stage's shape and dtype, and the loop nest that computes them."""
    from npugen.lower import lower as lower_program
    from npugen.lower.pipeline import PASS_NAMES
    from npugen.runtime.cpu import usable_targets
    from npugen.runtime.targets import TARGETS
    from npugen.workflows.validate import validate_operators

    check_choice("--after", after, PASS_NAMES)
    if target is not None:
        check_choice("--target", target, TARGETS)
    chosen = TARGETS[target or usable_targets()[0]]
    reports = []
    for name, plan in validate_operators(spec_paths(specs), names or ()).plans.items():
        if column > len(plan.programs):
            count = output.counted(len(plan.programs), "column")
            raise typer.BadParameter(f"`{name}` has {count}", param_hint="--column")
        program = plan.programs[column - 1]
        if schedule:
            report = {"schedule": lower_program(program, chosen).schedule(column)}
        else:
            report = _report(program, chosen, after, variants, explain)
        reports.append({"op": name, "column": column, "target": chosen.name, **report})
    if as_json:
        output.print_json(reports[0] if len(reports) == 1 else {"operators": reports})
    else:
        output.echo("\n\n".join(map(_text, reports)))


def _report(
    program: Program, target: Target, after: str, all_variants: bool, with_reasons: bool
) -> dict[str, Any]:
    from npugen.lower.explain import explain
    from npugen.lower.printer import format_plan, format_signatures
    from npugen.lower.variants import plan_variants

    variants = plan_variants(program, target)
    return {
        "stages": format_signatures(program),
        "variants": [
            {
                "name": variant.name,
                "purpose": variant.purpose,
                "nest": format_plan(variant.through(after)),
                "explanation": list(explain(program, variant)) if with_reasons else [],
            }
            for variant in (variants if all_variants else variants[:1])
        ],
    }


def _text(report: dict[str, Any]) -> str:
    lines = [f"# {report['op']}, column {report['column']}, {report['target']}"]
    if "schedule" in report:
        return "\n".join([*lines, report["schedule"]])
    lines += [f"# {stage}" for stage in report["stages"]]
    for variant in report["variants"]:
        lines += ["", f"# variant {variant['name']}: {variant['purpose']}", variant["nest"]]
        lines += [f"# {reason}" for reason in variant["explanation"]]
    return "\n".join(lines)
