from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npugen.cli import output
from npugen.cli.options import AsJson, OperatorNames, SpecPaths, spec_paths

if TYPE_CHECKING:
    from npugen.ir import BinaryPlan
    from npugen.ir.sharing import Hint


def table(specs: SpecPaths = None, names: OperatorNames = None, as_json: AsJson = False) -> None:
    """Show each column of an operator, and the binary that serves it."""
    from npugen.ir.sharing import sharing_hint
    from npugen.workflows.validate import validate_operators

    plans = validate_operators(spec_paths(specs), names or ()).plans.values()
    if as_json:
        tables = [_data(plan, sharing_hint(plan)) for plan in plans]
        output.print_json(tables[0] if len(tables) == 1 else {"operators": tables})
        return
    for number, plan in enumerate(plans):
        if number:
            output.echo()
        _print(plan, sharing_hint(plan))


def _data(plan: BinaryPlan, hint: Hint | None) -> dict[str, Any]:
    columns = [
        {
            "column": c.number,
            "binary": binary,
            **vars(c.signature),
            "query": vars(c.query),
            "void": void,
        }
        for c, binary, void in zip(plan.operator.columns, plan.binaries, plan.void, strict=True)
    ]
    lines = [{"tensor": name, "line": line} for name, line in hint.lines] if hint else []
    return {
        "op": plan.operator.name,
        "binaries": len(plan.built),
        "columns": columns,
        "hints": lines,
    }


def _print(plan: BinaryPlan, hint: Hint | None) -> None:
    operator = plan.operator
    sizes = output.counted(len(operator.columns), "column"), _binaries(len(plan.built))
    output.echo(f"{operator.name}: {', '.join(sizes)}")
    has_queries = any(column.query != column.signature for column in operator.columns)
    rows: list[list[object]] = [["column", *operator.tensors, "binary", "query" * has_queries]]
    for column, binary in zip(operator.columns, plan.binaries, strict=True):
        entries = (f"{column.dtypes[name]} {column.formats[name]}" for name in operator.tensors)
        query = column.query if column.query != column.signature else ""
        rows.append([column.number, *entries, binary, query])
    output.print_table(rows)
    for column, reason in zip(operator.columns, plan.void, strict=True):
        if reason:
            output.echo(f"The query of column {column.number} is void: {reason}.")
    if hint:
        output.echo(f"With these lines, {_binaries(hint.binaries)} would safely serve them all:")
        for name, line in hint.lines:
            output.echo(f"  in {name}:  {line}")


def _binaries(count: int) -> str:
    return output.counted(count, "binary", "binaries")
