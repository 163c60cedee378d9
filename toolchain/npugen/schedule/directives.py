"""From the steps of a plan to directives, and back."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from itertools import islice
from typing import Any

from npugen.ir.program import Directive
from npugen.loops.plan import Plan, Step
from npugen.loops.refusals import choices, refuse
from npugen.schedule.conditions import format_fixed, parse_fixed
from npugen.schedule.handles import handles
from npugen.schedule.transformation import TRANSFORMATIONS, Illegal, Level, require
from npugen.spec.diagnostics import suggest


def directive_of(step: Step) -> Directive:
    _, apply = TRANSFORMATIONS[step.name]
    bound = inspect.signature(apply).bind(step.plan, *step.args, **step.options)
    args: list[str | int] = []
    options = {}
    for parameter, value in _arguments(bound):
        written = _written(parameter.annotation, step, value)
        if parameter.kind is not parameter.KEYWORD_ONLY:
            args.append(written)
        elif value != parameter.default:
            options[parameter.name] = written
    return Directive("", step.name, tuple(args), options=tuple(options.items()))


def level_of(directive: Directive) -> Level:
    if directive.name not in TRANSFORMATIONS:
        help = suggest(directive.name, TRANSFORMATIONS)
        raise refuse(directive, "there is no such directive", help)
    return TRANSFORMATIONS[directive.name][0]


def follow(plan: Plan, directive: Directive) -> Plan:
    """Raises `SpecError` at the directive if it does not fit the plan."""
    _, apply = TRANSFORMATIONS[directive.name]
    signature = inspect.signature(apply)
    try:
        bound = signature.bind(plan, *directive.args, **dict(directive.options))
    except TypeError:
        listed = (str(x.replace(annotation=x.empty)) for x in signature.parameters.values())
        help = f"write `{directive.name}({', '.join(islice(listed, 1, None))})`"
        raise refuse(directive, "these are not its arguments", help) from None
    args: list[object] = []
    options = {}
    try:
        for parameter, value in _arguments(bound):
            found = _resolved(parameter, plan, args[0] if args else None, value)
            if parameter.kind is parameter.KEYWORD_ONLY:
                options[parameter.name] = found
            else:
                args.append(found)
        return apply(plan, *args, **options)
    except Illegal as need:
        raise refuse(directive, "it does not apply here", f"it needs {need}") from None


def _arguments(bound: inspect.BoundArguments) -> Iterator[tuple[inspect.Parameter, Any]]:
    for name, given in list(bound.arguments.items())[1:]:
        parameter = bound.signature.parameters[name]
        for value in given if parameter.kind is parameter.VAR_POSITIONAL else [given]:
            yield parameter, value


def _written(kind: str, step: Step, value: Any) -> str | int:
    if isinstance(value, str | int):
        return value
    if kind == "Fixed":
        return format_fixed(step.plan, value)
    named = handles(kind, step.plan, step.args[0])
    return {id(each): name for name, each in reversed(named.items())}[id(value)]


def _resolved(parameter: inspect.Parameter, plan: Plan, owner: object, value: str | int) -> object:
    """The parameter's annotation, as it is written, says what the text names."""
    kind = parameter.annotation
    if kind in ("int", "bool", "str"):
        require(type(value).__name__ == kind, f"`{parameter.name}` to be of type {kind}")
        return value
    if kind == "Fixed":
        return parse_fixed(plan, str(value))
    named = handles(kind, plan, owner)
    require(value in named, choices(f"in place of `{value}` one of", named))
    return named[str(value)]
