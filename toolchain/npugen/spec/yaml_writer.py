"""Specs as YAML, laid out as a person would write them."""

from __future__ import annotations

from typing import Any

import yaml


class Inline(dict[str, Any]):
    """A map that is written on one line."""


class Row(list[Any]):
    """A list that is written on one line."""


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def _text(self, text: str) -> yaml.Node:
        # YAML 1.2 reads more as numbers than this library knows of, `1e5` for one.
        style = "|" if text.endswith("\n") else "'" if text[:1] in "+-0123456789" else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper._text)
_Dumper.add_representer(Inline, lambda d, v: d.represent_mapping("tag:yaml.org,2002:map", v, True))
_Dumper.add_representer(Row, lambda d, v: d.represent_sequence("tag:yaml.org,2002:seq", v, True))


def dump(spec: dict[str, Any]) -> str:
    return yaml.dump(spec, Dumper=_Dumper, sort_keys=False, width=1 << 30).replace("['...'", "[...")
