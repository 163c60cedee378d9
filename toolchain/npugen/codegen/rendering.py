"""The one way from a template to text."""

from __future__ import annotations

from functools import cache
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from npugen.resources import TEMPLATES


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"quoted": ascii, "bytes_literal": lambda text: repr(text.encode())}
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)
