"""Writes a spec file for each msopgen prototype."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

import yaml

from npugen.atomic import write_new
from npugen.spec import Report, SpecError, specs_from_data
from npugen.spec.operators import plain_data
from npugen.workflows.ascend.prototypes import Draft, read_prototypes

_HEADING = "# Replace each TODO with the shapes and the formula; `npugen validate` lists them.\n"


def import_prototypes(
    path: Path, folder: Path, report: Report, partial: bool = False
) -> list[Path]:
    """The files written. Unless `partial`, an operator that a spec cannot express gets none."""
    written = []
    for draft in read_prototypes(path, report):
        name = draft.data["op"]
        for what, place in draft.lacks:
            message = f"a spec cannot express {what}"
            if partial:
                report.warning("not-exchanged", message, place.span, "it is left out")
            else:
                help = f"`{name}` is not imported; `--partial` imports the rest of it"
                report.error("not-exchanged", message, place.span, help)
        if (draft.lacks and not partial) or not _is_readable(draft, report):
            continue
        target, content = folder / f"{name}.yaml", _spec_text(draft).encode()
        if write_new(target, content) or (target.is_file() and target.read_bytes() == content):
            written.append(target)
        else:
            help = "move it away, or choose another folder with `-o`"
            report.error("file-exists", f"{target} exists and differs", draft.place.span, help)
    return written


def _is_readable(draft: Draft, report: Report) -> bool:
    try:
        specs_from_data([draft.data])
    except SpecError as fault:
        for found in fault.diagnostics:
            report.error(found.code, found.message, draft.place.span, found.help)
        return False
    return True


def _spec_text(draft: Draft) -> str:
    lines = [f"# Left out: {json.dumps(what)[1:-1]}" for what, _ in draft.lacks]
    for key, value in plain_data(draft.data).items():
        if key in ("inputs", "outputs", "attrs"):
            lines += [
                f"{key}:",
                *(f"  {_flow(name)}: {_flow(item)}" for name, item in value.items()),
            ]
        else:
            lines.append(f"{key}: {_flow(value)}")
    return _HEADING + "\n".join(lines) + "\n"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if value.isascii() and value.isidentifier() and value.lower() not in ("true", "false", "null"):
        return value
    return yaml.safe_dump(value, default_style='"', width=math.inf).strip()
