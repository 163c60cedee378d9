"""Operators written inline, for tests of reading, typing and the reference evaluator."""

import json
import textwrap

import numpy as np

from npugen.ir import evaluate, plan_binaries
from npugen.spec import specs_from_text


def spec_text(compute, inputs, outputs, **keys):
    """A tensor is written as `"float32 M, N"`: its dtype, then its sizes."""

    def tensor(text):
        if isinstance(text, dict):
            return text
        dtype, _, sizes = text.partition(" ")
        return {"shape": [size.strip() for size in sizes.split(",") if size], "dtype": dtype}

    groups = {"inputs": inputs, "outputs": outputs}
    data = {group: {k: tensor(v) for k, v in tensors.items()} for group, tensors in groups.items()}
    lines = [f"{key}: {json.dumps(value)}" for key, value in (data | keys).items()]
    formula = textwrap.indent(textwrap.dedent(compute).strip(), "  ")
    return "\n".join(["op: f", *lines, "compute: |", formula, ""])


def plan(text):
    specs = specs_from_text(text)
    return plan_binaries(specs.operators["f"], specs.reducers)


def program(compute, inputs, outputs, before="", **keys):
    """`before` is a spec, such as a reducer, to put in front."""
    return plan(f"{before}\n---\n{spec_text(compute, inputs, outputs, **keys)}").programs[0]


def elementwise(expression, dtype, **arrays):
    """`expression` over vectors, stored as `dtype`."""
    inputs = {name: f"{np.asarray(array).dtype} N" for name, array in arrays.items()}
    return evaluate(program(f"y[i] = {expression}", inputs, {"y": f"{dtype} N"}), arrays)["y"]


def underlined(diagnostic):
    span = diagnostic.span
    return span.line_text[span.column - 1 :][: span.length]
