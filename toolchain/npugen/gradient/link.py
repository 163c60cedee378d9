"""Pairing each operator that has `grad` with the operator of its gradient."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from npugen.spec import Column, Operator, Report, Specs, specs_from_text
from npugen.spec.diagnostics import error, suggest
from npugen.spec.load import with_tuning
from npugen.spec.model import Backward

SUFFIX = "_grad"


def with_gradients(specs: Specs, report: Report) -> Specs:
    """Each derived operator stands right after its own."""
    operators = {}
    for name, operator in specs.operators.items():
        operators[name] = operator
        if operator.grad and not operator.backward:
            with report.catching():
                backward = backward_of(operator, specs, report)
                operators[name] = replace(operator, backward=backward)
                operators.setdefault(backward.operator.name, backward.operator)
    return replace(specs, operators=operators)


def derived_specs(specs: Specs) -> dict[str, str]:
    """By operator, its gradient's spec: for those that have `grad`, or else for all."""
    chosen = [x for x in specs.operators.values() if x.grad] or list(specs.operators.values())
    return {x.name: _derived(x, specs, *_ends(x)) for x in chosen}


def backward_of(operator: Operator, specs: Specs, report: Report) -> Backward:
    inputs, outputs = _ends(operator)
    known = (operator.neighbours.operators if operator.neighbours else {}) | specs.operators
    if operator.grad and operator.grad.op:
        other = _written(operator, known, len(inputs), len(outputs))
    elif (name := operator.name + SUFFIX) in known:
        message = f"`{name}` is the name of this gradient, and of another operator"
        help = f"rename that one, or use it with `grad: {{op: {name}}}`"
        raise error("duplicate-name", message, operator.place["grad"].span, help)
    else:
        source = operator.place.source
        path = (source.path if source else Path("spec")).with_name(f"{name}.yaml")
        read = specs_from_text(_derived(operator, specs, inputs, outputs), path)
        other = with_tuning(read.operators[name], report)
    saved = tuple(other.inputs)[len(operator.inputs) + len(outputs) :]
    return Backward(other, inputs, outputs, saved)


def _ends(operator: Operator) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The inputs that get a gradient, and the outputs that bring one."""
    floats = [name for name, dtype in _columns(operator)[0].dtypes.items() if dtype.is_float]
    inputs = _inputs(operator, floats)
    if not (outputs := tuple(x for x in operator.outputs if x in floats)):
        message = f"`{operator.name}` has no float output, and so no gradient"
        raise error("no-gradient", message, operator.place["grad"].span, "remove `grad`")
    return inputs, outputs


def _derived(
    operator: Operator, specs: Specs, inputs: Sequence[str], outputs: Sequence[str]
) -> str:
    from npugen.gradient.derive import Derivation

    columns = _columns(operator)
    if operator.ignores_format and not all(operator.inputs[x].batched for x in inputs):
        # A sum over all elements would take in the padding.
        columns = [x for x in columns if not any(f.is_blocked for f in x.formats.values())]
    return Derivation(operator, specs.reducers, inputs, outputs, columns).spec(
        operator.name + SUFFIX
    )


def _columns(operator: Operator) -> list[Column]:
    """Those that have floats in the most places, and in the same ones."""

    def floats(column: Column) -> list[bool]:
        return [dtype.is_float for dtype in column.dtypes.values()]

    most = max(map(floats, operator.columns), key=sum)
    return [column for column in operator.columns if floats(column) == most]


def _inputs(operator: Operator, floats: list[str]) -> tuple[str, ...]:
    wanted = operator.grad.inputs if operator.grad else ()
    able = [
        name
        for name, x in operator.inputs.items()
        if name in floats and not (x.scalar or x.scalar_list or x.value_depend)
    ]
    help = "only a float input that is passed as a tensor has a gradient"
    for listed in wanted:
        if listed.value not in able:
            code = "no-gradient" if listed.value in operator.inputs else "unknown-name"
            hint = help if listed.value in operator.inputs else suggest(listed.value, able, help)
            raise error(code, f"`{listed.value}` can have no gradient", listed.place.span, hint)
    if not able:
        message = f"no input of `{operator.name}` can have a gradient"
        raise error("no-gradient", message, operator.place["grad"].span, help)
    return tuple(x.value for x in wanted) or tuple(able)


def _written(
    operator: Operator, known: Mapping[str, Operator], inputs: int, outputs: int
) -> Operator:
    assert operator.grad and operator.grad.op
    name, span = operator.grad.op.value, operator.grad.op.place.span
    if not (other := known.get(name)):
        help = suggest(name, known, "build its file too")
        raise error("unknown-operator", f"these specs have no operator `{name}`", span, help)
    first = len(operator.inputs) + outputs
    if len(other.inputs) < first or not operator.outputs.keys() >= {*[*other.inputs][first:]}:
        message = f"`{name}` does not have the inputs of a gradient of `{operator.name}`"
        help = "list its inputs, a gradient for each float output, and any outputs by their names"
    elif len(other.outputs) != inputs:
        message = f"`{name}` has {len(other.outputs)} outputs, for the gradients of {inputs} inputs"
        help = f"say which they are, as in `grad: {{op: {name}, inputs: [x]}}`"
    elif unknown := [x for x in other.attrs if x not in operator.attrs]:
        message = f"`{name}` has the attribute `{unknown[0]}`, and `{operator.name}` has not"
        help = "a gradient gets its attributes from the call, by name"
    else:
        return other
    raise error("arguments", message, span, help)
