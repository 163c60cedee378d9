"""Checks a document against a JSON Schema, and words each failure for the spec's author."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from npugen import resources
from npugen.spec.diagnostics import Diagnostic, SpecError, nearest, shown, suggest
from npugen.spec.source import Document, Place

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_MOST_FAILURES = 50
_TYPE_NAMES = {
    "object": "a map",
    "array": "a list",
    "string": "text",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
    "null": "nothing",
}


def check_schema(document: Document, name: str) -> None:
    """Raise a `SpecError` unless the document fits `schemas/NAME.schema.json`."""
    failures = islice(_validator(name).iter_errors(document.data), _MOST_FAILURES)
    found = [d for failure in failures for d in _explain(_narrowed(failure), document.place)]
    if found:
        raise SpecError(*dict.fromkeys(found))


@cache
def _validator(name: str) -> Validator:
    import jsonschema

    schema = json.loads((resources.SCHEMAS / f"{name}.schema.json").read_text(encoding="utf-8"))
    validators: Any = jsonschema.validators
    checker = validators.extend(validators.validator_for(schema), {"pattern": _pattern})
    validator: Validator = checker(schema)
    return validator


def _pattern(validator: Validator, pattern: str, instance: Any, schema: Any) -> Iterator[Any]:
    """As JSON Schema defines it. Python's `$` would also match before a final newline."""
    from jsonschema import ValidationError

    if isinstance(instance, str) and not re.search(re.sub(r"\$$", r"\\Z", pattern), instance):
        yield ValidationError("does not match")


def _narrowed(failure: ValidationError) -> ValidationError:
    """Among alternatives, the failure of the one whose type the value has."""
    deeper = [inner for inner in failure.context if inner.path or inner.validator != "type"]
    if not deeper:
        return failure
    return _narrowed(
        max(deeper, key=lambda inner: (len(inner.path), inner.validator != "required"))
    )


def _explain(failure: ValidationError, place: Place) -> Iterator[Diagnostic]:
    for step in failure.absolute_path:
        place = place[step]
    keys = [step for step in failure.absolute_path if isinstance(step, str)]
    subject = shown(keys[-1]) if keys else "the spec"
    value: Any = failure.instance
    schema: Any = failure.schema
    rule: Any = failure.validator_value
    about = _description(failure)
    if "propertyNames" in failure.absolute_schema_path:
        span = place[value].key_span
        yield Diagnostic("bad-name", f"{shown(value)} cannot be a name here", span, about)
    elif failure.validator == "additionalProperties":
        yield from _unknown_keys(value, schema, place)
    elif failure.validator == "required":
        known = schema.get("properties", {})
        # A key that is there but misspelt gets its own error.
        unknown = list(value)[:100] if schema.get("additionalProperties") is False else []
        misspelt = {nearest(key, known) for key in unknown if key not in known}
        for key in rule:
            if key not in value and key not in misspelt:
                help = f"add `{key}`. {known.get(key, {}).get('description', '')}".strip()
                yield Diagnostic("missing-key", f"{subject} has no `{key}`", place.key_span, help)
    elif failure.validator == "type" or failure.context:
        message = f"{subject} takes {_expected_types(failure)} here, not {_described(value)}"
        if isinstance(value, str) and value.lower() in ("yes", "no", "on", "off"):
            about = "write `true` or `false`; in YAML 1.2, yes, no, on and off are text"
        yield Diagnostic("wrong-type", message, place.span, about)
    elif failure.validator == "enum":
        help = suggest(str(value), map(str, rule))
        yield Diagnostic("bad-value", f"{subject} cannot be {shown(value)}", place.span, help)
    else:
        bound = "" if failure.validator in ("pattern", "not") else f" ({failure.validator}: {rule})"
        message = f"{subject} cannot be {shown(value)}{bound}"
        yield Diagnostic("bad-value", message, place.span, about)


def _unknown_keys(value: dict[str, Any], schema: Any, place: Place) -> Iterator[Diagnostic]:
    known = schema.get("properties", {})
    patterns = schema.get("patternProperties", {})
    unknown = (k for k in value if k not in known and not any(re.search(p, k) for p in patterns))
    for key in islice(unknown, _MOST_FAILURES):
        if ":" in key:
            help = "put a space after the colon"
        elif value[key] is None and not nearest(key, known):
            help = "inside braces a comma starts a new key, so quote the text or bracket the list"
        else:
            help = suggest(key, known)
        yield Diagnostic("unknown-key", f"unknown key {shown(key)}", place[key].key_span, help)


def _description(failure: ValidationError | None) -> str:
    while failure is not None:
        if isinstance(failure.schema, dict) and "description" in failure.schema:
            return str(failure.schema["description"])
        failure = failure.parent  # type: ignore[assignment]
    return "see the spec reference for what this key takes"


def _expected_types(failure: ValidationError) -> str:
    names: list[str] = []
    for inner in failure.context or [failure]:
        types: Any = inner.validator_value if inner.validator == "type" else []
        names += [types] if isinstance(types, str) else types
    return " or ".join(_TYPE_NAMES[name] for name in dict.fromkeys(names)) or "another value"


def _described(value: Any) -> str:
    if value is None:
        return "an empty value"
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    return shown(str(value).lower() if isinstance(value, bool) else value)
