"""The module that a wheel's users import, and its type stub."""

from __future__ import annotations

import re
import textwrap
from inspect import Parameter

from npugen.codegen.rendering import render
from npugen.runtime.errors import NpugenError
from npugen.runtime.help import docstring, python_signature
from npugen.runtime.manifest import Json

_REGISTERING = ("register_jax", "register_onnxruntime", "register_tensorflow", "register_torch")
# What the module takes from the runtime, by where that has it.
_IMPORTS = {
    "errors": ("LoadError", "NpugenError"),
    "tensor": ("Tensor", "from_format", "to_format"),
    "threads": ("get_num_threads", "set_num_threads"),
}
_ATTR_TYPES = {
    "list_int": "_abc.Sequence[_builtins.int]",
    "list_float": "_abc.Sequence[_builtins.float]",
    "string": "_builtins.str",
    "axis": "_builtins.int",
}


def module_files(module: str, version: str, manifest: Json) -> dict[str, bytes]:
    operators = manifest["operators"]
    own = [*_REGISTERING, *(name for names in _IMPORTS.values() for name in names)]
    for name in operators.keys() & {*own}:
        raise NpugenError(f"a wheel has its own `{name}`; rename the operator")
    values = {
        "version": version,
        "imports": _IMPORTS,
        "registering": _REGISTERING,
        "names": [*operators, *own],
        "operators": [_described(entry) for entry in operators.values()],
        "doc": _quoted(
            "\n".join([f"The operators of {module}.\n", *map(_summary, operators.values())]), ""
        ),
    }
    texts = {f"__init__.{end}": render(f"wheel/init.{end}.j2", **values) for end in ("py", "pyi")}
    return {"py.typed": b"", **{path: text.encode() for path, text in texts.items()}}


def _summary(entry: Json) -> str:
    return f"{entry['name']}: {' '.join(entry['doc'].split())}".removesuffix(": ")


def _described(entry: Json) -> Json:
    types = {
        x["name"]: _ATTR_TYPES.get(x["type"], f"_builtins.{x['type']}") for x in entry["attrs"]
    }
    parameters: list[str] = []
    for name, parameter in python_signature(entry).parameters.items():
        if parameter.kind is Parameter.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        default = "" if parameter.default is Parameter.empty else " = ..."
        parameters.append(f"{name}: {types.get(name, '_typing.Any')}{default}")
    results = ["_npt.NDArray[_typing.Any]"] * len(entry["outputs"])
    return {
        "name": entry["name"],
        "parameters": ", ".join(parameters),
        "result": results[0] if len(results) == 1 else f"_builtins.tuple[{', '.join(results)}]",
        "doc": _quoted(docstring(entry), "    "),
    }


def _quoted(text: str, indent: str) -> str:
    """As a docstring, which no character of the user's can end."""
    escaped = re.sub(
        r"[^\n !#-\[\]-~]", lambda found: ascii(found[0])[1:-1].replace('"', r"\""), text
    )
    return textwrap.indent(f'"""{escaped}\n"""', indent)
