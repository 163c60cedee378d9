"""What `help()` and `inspect.signature` show of an operator."""

from __future__ import annotations

import textwrap
from inspect import Parameter, Signature

from npugen.runtime.columns import list_columns
from npugen.runtime.manifest import Json
from npugen.runtime.signature import default_of


def python_signature(entry: Json) -> Signature:
    parameters: list[Parameter] = []
    for spec in reversed(entry["inputs"]):
        # An optional input before a required one has no default: it is passed as None.
        trailing = "default" in spec and all(later.default is None for later in parameters)
        default = None if trailing else Parameter.empty
        parameters.insert(
            0, Parameter(spec["name"], Parameter.POSITIONAL_OR_KEYWORD, default=default)
        )
    keywords: list[Json] = [*entry["attrs"], {"name": "out", "default": None}]
    for attr in keywords:
        default = default_of(attr, Parameter.empty)
        parameters.append(Parameter(attr["name"], Parameter.KEYWORD_ONLY, default=default))
    return Signature(parameters)


def docstring(entry: Json) -> str:
    sections = {
        "Inputs": "\n".join(_item(spec, spec["shape"]) for spec in entry["inputs"]),
        "Attributes": "\n".join(_item(attr, attr["type"]) for attr in entry["attrs"]),
        "Outputs": "\n".join(_item(spec, spec["shape"]) for spec in entry["outputs"]),
        "Formula": textwrap.indent(entry["spec"]["compute"].strip(), "    "),
        "Columns": list_columns(entry),
    }
    parts = [entry["doc"], *(f"{title}:\n{body}" for title, body in sections.items() if body)]
    return "\n\n".join(filter(None, parts))


def _item(spec: Json, kind: str) -> str:
    default = f", default {default_of(spec)!r}" if "default" in spec else ""
    kind = " or ".join(map(repr, spec.get("choices", ()))) or kind
    kind += ", optional" * ("optional" in spec)
    kind += f", which starts as {spec['updates']}" if "updates" in spec else ""
    broadcast = ", or any shape that broadcasts to it" if spec.get("broadcast") else ""
    doc = f". {' '.join(spec['doc'].split())}" if spec["doc"] else ""
    return f"    {spec['name']}: {kind}{broadcast}{default}{doc}"
