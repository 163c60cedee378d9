"""The attributes of an operator or a reducer, as models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from npugen.spec.diagnostics import error, shown, suggest
from npugen.spec.model import Attribute, AttrType, Number, holds
from npugen.spec.source import Place

_LISTS = (AttrType.LIST_INT, AttrType.LIST_FLOAT)
_NUMBERS = (AttrType.INT, AttrType.FLOAT, *_LISTS)
_TYPES_BY_KEY = {
    "length": _LISTS,
    "minimum": _NUMBERS,
    "maximum": _NUMBERS,
    "choices": (AttrType.STRING,),
    "of": (AttrType.AXIS,),
}


def as_number(value: Number | str) -> Number:
    """JSON has no infinity or NaN, so the schema lets them be strings."""
    return float(value) if isinstance(value, str) else value


def parse_attribute(name: str, data: Mapping[str, Any], place: Place) -> Attribute:
    type = AttrType(data["type"])
    for key in (key for key, types in _TYPES_BY_KEY.items() if type not in types):
        if key in data:
            message = f"`{key}` does not apply to an attribute of type {type}"
            raise error("conflicting-keys", message, place[key].key_span, "remove it")
    doc, origin = data.get("doc", "").strip(), data.get("origin", {})
    plain = Attribute(
        name, type, doc=doc, origin=origin, place=place, required=data.get("required")
    )
    if type is AttrType.STRING:
        return _string(plain, data)
    if type is AttrType.AXIS and "of" not in data:
        help = "add `of: N`, where `N` is the last size of the tensors whose axis it names"
        raise error("missing-key", f"the axis `{name}` has no `of`", place.key_span, help)
    of = (data["of"],) if isinstance(data.get("of"), str) else tuple(data.get("of", ()))
    length = data.get("length")
    length = int(length) if isinstance(length, float) else length
    low, high = (
        _element(data[key], type, place[key]) if key in data else None
        for key in ("minimum", "maximum")
    )
    if low is not None and high is not None and not low <= high:
        message = f"the minimum of `{name}` is above its maximum"
        raise error("bad-value", message, place["minimum"].span, "swap or correct them")
    default = None
    if "default" in data:
        default = _attribute_default(data["default"], type, length, place["default"])
        for value in default if isinstance(default, tuple) else (default,):
            if (low is not None and not value >= low) or (high is not None and not value <= high):
                message = f"the default {value} is outside the minimum or maximum of `{name}`"
                raise error("bad-default", message, place["default"].span, "change one of them")
    return replace(plain, default=default, minimum=low, maximum=high, length=length, of=of)


def _string(attr: Attribute, data: Mapping[str, Any]) -> Attribute:
    default, choices = data.get("default"), tuple(data.get("choices", ()))
    if "default" in data and (
        not isinstance(default, str) or default not in (choices or [default])
    ):
        help = suggest(str(default), choices) if choices else "put it in quotes"
        message = f"{shown(default)} is not a value for `{attr.name}`"
        raise error("bad-default", message, attr.place["default"].span, help)
    return replace(attr, default=default, choices=choices)


def _attribute_default(
    value: Any, type: AttrType, length: int | str | None, place: Place
) -> Number | tuple[Number, ...]:
    if isinstance(value, list) != type.is_list:
        help = "write a list in brackets" if type.is_list else "write a single value"
        raise error("bad-default", f"{shown(value)} is not of type {type}", place.span, help)
    if not type.is_list:
        return _element(value, type, place)
    if isinstance(length, int) and len(value) != length:
        message = f"the default has {len(value)} values, but `length` is {length}"
        raise error("bad-default", message, place.span, "change one of them")
    return tuple(_element(item, type, place[index]) for index, item in enumerate(value))


def _element(value: Any, type: AttrType, place: Place) -> Number:
    number = as_number(value) if value in ("inf", "-inf", "nan") else value
    is_kind = not isinstance(number, str) and isinstance(number, bool) == (type is AttrType.BOOL)
    if not is_kind or not holds(type.dtype, number):
        message = f"{shown(value)} is not a value for an attribute of type {type}"
        raise error("bad-default", message, place.span, "change the value or the type")
    return type.element(number)
