from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from npugen.cli import output
from npugen.cli.options import AsJson, ModelPath

if TYPE_CHECKING:
    from npugen.graph.scopes import Scope, ScopeTree


def scopes(
    model: ModelPath,
    scope: Annotated[str, typer.Option(metavar="NAME", help="Start from this scope.")] = "",
    depth: Annotated[int | None, typer.Option(min=0, help="Show only this many levels.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a model's tree of scopes with their op counts, repeats folded together."""
    from npugen.graph.files import load_model
    from npugen.graph.scopes import ScopeTree

    graph = load_model(model)
    tree = ScopeTree(graph)
    rows = _rows(tree, tree.find(scope), depth)
    if as_json:
        output.print_json({"model": str(model), "framework": graph.framework, "scopes": rows})
        return
    for row in rows:
        name = row["path"].rpartition("/")[2] if row["depth"] else row["path"] or model.name
        repeats = f" x{len(row['repeats'])}" * (len(row["repeats"]) > 1)
        label = typer.style(output.printable(name) + repeats, bold=True)
        ops = output.printable(", ".join(f"{kind}: {count}" for kind, count in row["ops"].items()))
        output.echo(
            f"{'  ' * row['depth']}{label}  {output.counted(row['nodes'], 'node')}  {{{ops}}}"
        )


def _rows(tree: ScopeTree, top: Scope, most: int | None) -> list[dict[str, Any]]:
    rows = []
    pending = [([top], 0)]
    while pending:
        repeats, depth = pending.pop()
        counts = tree.op_counts[repeats[0]]
        rows.append(
            {
                "path": repeats[0].path,
                "depth": depth,
                "repeats": [scope.path for scope in repeats],
                "nodes": counts.total(),
                "ops": dict(counts.most_common()),
            }
        )
        if depth != most:
            pending += [(group, depth + 1) for group in reversed(tree.folded_children(repeats[0]))]
    return rows
