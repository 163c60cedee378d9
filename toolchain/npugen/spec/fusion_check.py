"""Holds a fusion against the operator that it puts into graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from npugen.spec.diagnostics import Report, shown, suggest
from npugen.spec.fusion import ANY, Fusion, Ports, Ref, Source, result_names, walk
from npugen.spec.model import Attribute, AttrType, Operator, TensorSpec, holds
from npugen.spec.source import Place


def fused_operator(fusion: Fusion, operators: Iterable[Operator]) -> Operator | None:
    wanted = fusion.result.type
    return next((each for each in operators if each.origin[fusion.framework] == wanted), None)


def check_fusions(
    fusions: Iterable[Fusion], operators: Mapping[str, Operator], some_refused: bool, report: Report
) -> None:
    """Where a spec was refused it may be the missing operator, which is then no second fault."""
    for fusion in fusions:
        if operator := fused_operator(fusion, operators.values()):
            _check_fusion(fusion, operator, report)
        elif not some_refused:
            framework, wanted = fusion.framework, fusion.result.type
            message = f"no operator has the {framework} type {shown(wanted)}"
            types = [each.origin[framework] for each in operators.values()]
            help = f"give the operator's spec too, with `origin: {{{framework}: {wanted}}}`"
            span = fusion.document.place["result"]["type"].span
            report.error("unknown-type", message, span, suggest(wanted, types, help))


def _check_fusion(fusion: Fusion, operator: Operator, report: Report) -> None:
    result, place = fusion.result, fusion.document.place["result"]
    bound = set(result.attrs)
    if fusion.graph:
        bound |= _check_pattern(fusion, operator, report)
    else:
        _check_ports("input", result.inputs, operator.inputs, place["inputs"], report)
        _check_ports("output", result.outputs, operator.outputs, place["outputs"], report)
    for name, value in result.attrs.items():
        at = place["attrs"][name]
        if name not in operator.attrs:
            message = f"`{operator.name}` has no attribute {shown(name)}"
            help = suggest(name, operator.attrs, "add it to the operator, or remove it here")
            report.error("unknown-name", message, at.key_span, help)
        elif not isinstance(value, Source):
            try:
                attribute_value(operator.attrs[name], value)
            except ValueError as fault:
                report.error("bad-value", str(fault), at.span, f"see `{operator.name}`'s `attrs`")
    for name, attribute in operator.attrs.items():
        if attribute.default is None and name not in bound:
            message = f"nothing gives `{name}`, which has no default"
            report.error("missing-attr", message, place.key_span, "add it to the result's `attrs`")


def attribute_value(attribute: Attribute, value: Any) -> Any:
    """`value` in the attribute's own type, or a `ValueError` that says why it does not fit."""
    items = list(value) if isinstance(value, tuple | list) else [value]
    length = attribute.length if attribute.type.is_list else 1
    subject = f"the attribute `{attribute.name}`"
    if attribute.type is AttrType.STRING:
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
        if not isinstance(text, str) or text not in (attribute.choices or [text]):
            raise ValueError(f"{subject} cannot be {value!r}")
        return text
    if isinstance(length, int) and len(items) != length:
        raise ValueError(f"{subject} has length {length}, and {len(items)} values were found")
    for item in items:
        if not isinstance(item, int | float) or not holds(attribute.type.dtype, item):
            raise ValueError(f"{subject} is of type {attribute.type}, and cannot be {item!r}")
        if attribute.minimum is not None and not item >= attribute.minimum:
            raise ValueError(f"{subject} is at least {attribute.minimum}, and cannot be {item}")
        if attribute.maximum is not None and not item <= attribute.maximum:
            raise ValueError(f"{subject} is at most {attribute.maximum}, and cannot be {item}")
    converted = tuple(map(attribute.type.element, items))
    return converted if attribute.type.is_list else converted[0]


def _check_ports(
    kind: str, ports: Ports, tensors: Mapping[str, TensorSpec], place: Place, report: Report
) -> None:
    choices = ", ".join(f"{k} ({name})" for k, name in enumerate(tensors))
    seen = Counter[int]()
    for node, listed in ports.items():
        for position, port in enumerate(listed):
            if port is None:
                continue
            seen[port] += 1
            span = place[node][position].span
            if port >= len(tensors):
                message = f"the fused node has no {kind} {port}"
                report.error("bad-port", message, span, f"its {kind}s are {choices}")
            elif kind == "output" and seen[port] > 1:
                message = f"output {port} is mapped twice"
                report.error("bad-port", message, span, "write `skip` for one of them")
    for port, (name, tensor) in enumerate(tensors.items()):
        if port not in seen and not tensor.optional:
            message = f"{kind} {port} (`{name}`) of the fused node is left out"
            help = f"put {port} in the list of the inner node that has this {kind}"
            report.error("missing-port", message, place.key_span, help)


def _check_pattern(fusion: Fusion, operator: Operator, report: Report) -> set[str]:
    """Returns the free names."""
    free = [*operator.inputs, *operator.attrs]
    assigned: list[str] = []
    used: set[str] = set()
    for step in fusion.graph:
        for term in walk(step.term):
            if isinstance(term, Ref) and term.name not in (*free, *assigned, ANY):
                message = f"`{term.name}` is no earlier line, input or attribute"
                help = suggest(term.name, free + assigned)
                report.error("unknown-name", message, term.span, help)
            elif isinstance(term, Ref):
                used.add(term.name)
        for name in step.names:
            if name in free or name in assigned:
                message = f"`{name}` already has a meaning"
                report.error("duplicate-name", message, step.span, "choose another name")
            assigned += [name] * (name != ANY)
    span = fusion.document.place["graph"].key_span
    results = result_names(fusion.graph, list(operator.outputs))
    for name in results:
        if name not in assigned:
            message = f"the pattern does not give the output `{name}`"
            report.error("missing-port", message, span, f"add a line `{name} = ...`")
    for name, tensor in operator.inputs.items():
        if name not in used and not tensor.optional:
            message = f"the pattern leaves out the input `{name}`"
            report.error("missing-port", message, span, "use it as an operand")
    for step in fusion.graph:
        if not any(name in used or name in results for name in step.names if name != ANY):
            message = f"`{step.names[0]}` leads to no output"
            report.error("bad-pattern", message, step.span, "use it, or remove the line")
    return used
