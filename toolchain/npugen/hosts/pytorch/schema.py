"""An operator's signature in the language of PyTorch's dispatcher."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from npugen.runtime.manifest import Json
from npugen.runtime.signature import default_of

_ATTR_TYPES = {
    "int": "SymInt",
    "float": "float",
    "bool": "bool",
    "list_int": "SymInt[]",
    "list_float": "float[]",
    "string": "str",
    "axis": "int",
}


def parameters(entry: Json, mutated: Sequence[str] = ()) -> list[str]:
    """A default may stand only where all later arguments have one, or after `*`."""
    inputs, attrs = entry["inputs"], entry["attrs"]
    declared = [_declare_input(spec, mutated) for spec in inputs]
    for k in range(len(inputs)):
        if all("default" in later for later in inputs[k:]):
            declared[k] += "=None"
    optional = ["default" in spec for spec in (inputs[-1], *attrs)]
    return [*declared, *["*"] * (optional != sorted(optional)), *map(_declare_attr, attrs)]


def _declare_input(spec: Json, mutated: Sequence[str]) -> str:
    if spec["name"] in mutated:
        return f"Tensor(a{mutated.index(spec['name'])}!) {spec['name']}"
    kind = "Scalar" if spec.get("scalar") else "Scalar[]" if spec.get("scalar_list") else "Tensor"
    return f"{kind}{'?' * ('default' in spec)} {spec['name']}"


def _declare_attr(attr: Json) -> str:
    kind, default = _ATTR_TYPES[attr["type"]], default_of(attr)
    values = list(default) if isinstance(default, tuple) else [default]
    if default is None:
        return f"{kind} {attr['name']}"
    if isinstance(default, str) and re.fullmatch(r"\w*", default, re.ASCII):
        return f'{kind} {attr["name"]}="{default}"'
    if isinstance(default, str) or not all(map(math.isfinite, values)):
        return f"{kind}? {attr['name']}=None"  # A schema cannot spell these.
    return f"{kind} {attr['name']}={values if isinstance(default, tuple) else default}"
