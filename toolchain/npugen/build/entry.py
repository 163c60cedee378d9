"""An operator's entry in the manifest."""

from __future__ import annotations

from collections.abc import Sequence

from npugen.runtime.manifest import Json
from npugen.spec import Attribute, Operator, Specs, TensorSpec, to_data
from npugen.spec.callees import called_specs
from npugen.spec.operators import plain_data

_INPUT_FLAGS = ("scalar", "scalar_list", "value_depend", "broadcast")


def interface(operator: Operator, served_by: Sequence[int]) -> Json:
    """All but the binaries. `served_by` has the number of each column's binary."""
    calls = list(map(to_data, called_specs(operator)))
    return {
        "name": operator.name,
        "doc": operator.doc,
        "origin": dict(operator.origin),
        "inputs": [_input(spec) for spec in operator.inputs.values()],
        "outputs": [_output(spec) for spec in operator.outputs.values()],
        "attrs": [_attribute(attr) for attr in operator.attrs.values()],
        "columns": [
            {
                "dtypes": [column.dtypes[name] for name in operator.tensors],
                "formats": [column.formats[name] for name in operator.tensors],
                "binary": binary,
            }
            for column, binary in zip(operator.columns, served_by, strict=True)
        ],
        "spec": to_data(operator),
        **({"calls": calls} if calls else {}),
    }


def gradient_link(operator: Operator, specs: Specs) -> Json:
    """The key `grad`, if the operator of its gradient is among the specs."""
    backward = operator.backward
    if not backward or backward.operator.name not in specs.operators:
        return {}
    names = {key: list(getattr(backward, key)) for key in ("inputs", "outputs", "saved")}
    return {"grad": {"op": backward.operator.name, **names}}


def _input(spec: TensorSpec) -> Json:
    flags = {flag: True for flag in _INPUT_FLAGS if getattr(spec, flag)}
    default = {"default": plain_data(spec.default)} if spec.optional else {}
    return {"name": spec.name, "shape": spec.shape_text, "doc": spec.doc, **flags, **default}


def _output(spec: TensorSpec) -> Json:
    keys = {key: value for key in ("optional", "updates") if (value := getattr(spec, key))}
    return {"name": spec.name, "shape": spec.shape_text, "doc": spec.doc, **keys}


def _attribute(attr: Attribute) -> Json:
    value = list(attr.default) if isinstance(attr.default, tuple) else attr.default
    default = {} if value is None else {"default": plain_data(value)}
    choices = {"choices": list(attr.choices)} if attr.choices else {}
    return {"name": attr.name, "type": attr.type, "doc": attr.doc, **default, **choices}
