"""Fusion specs: their faults, and their pass modules."""

import pytest
from graphs import imported

from npugen.resources import OPS
from npugen.spec import SpecError, load_specs, specs_from_text

OPERATOR = """
op: blend
inputs: {a: &any {shape: [...], dtype: float32}, b: *any}
outputs: {y: *any}
attrs: {share: {type: float, default: 0.5, maximum: 1}}
compute: y[...] = a[...] + share * b[...]
---
fusion: blend
"""
SCOPES = f"""{OPERATOR}framework: tensorflow
scopes:
  inner: {{ops: {{Mul: 1}}}}
  outer: {{contains: {{inner: 1}}, attrs: [{{op: Mul, attr: T, value: float32}}]}}
match: outer
result:
  type: NpugenBlend
  inputs: {{add: [0, skip], mul: [skip, 1]}}
  outputs: {{add: [0]}}
  attrs: {{share: {{node: mul, constant_input: 0}}}}
"""
GRAPH = f"""{OPERATOR}framework: onnx
graph: |
  part = Mul(b, share)
  y = Add(a, part)
result: {{type: Blend}}
"""


@pytest.mark.parametrize(
    ("text", "old", "new", "code", "underlined"),
    [
        (SCOPES, "NpugenBlend", "Blend", "unknown-type", "Blend"),
        (SCOPES, "[skip, 1]", "[skip, skip]", "missing-port", "inputs"),
        (SCOPES, "[skip, 1]", "[1, 2]", "bad-port", "2"),
        (SCOPES, "[skip, 1]", "[skp, 1]", "bad-value", "skp"),
        (SCOPES, "[skip, 1]", "[-1, 1]", "bad-value", "-1"),
        (SCOPES, "add: [0]", "add: [skip]", "missing-port", "outputs"),
        (SCOPES, "add: [0]", "add: [0, 0]", "bad-port", "0"),
        (SCOPES, "  outputs: {add: [0]}\n", "", "missing-key", "result"),
        (SCOPES, "match: outer", "match: outre", "unknown-label", "outre"),
        (SCOPES, "match: outer", "match: [outer, inner]", "unknown-label", "add"),
        (SCOPES, "{inner: 1}", "{outer: 1}", "unknown-label", "outer"),
        (SCOPES, "{share: {node", "{shar: {node", "unknown-name", "shar"),
        (SCOPES, "{node: mul, constant_input: 0}", "2", "bad-value", "2"),
        (SCOPES, ", constant_input: 0", "", "bad-fusion", "{node: mul}"),
        (SCOPES, "ops:", "opz:", "unknown-key", "opz"),
        (GRAPH, "Mul(b, share)", "Mul(b, shar)", "unknown-name", "shar"),
        (GRAPH, "Mul(b, share)", "Mul(a, share)", "missing-port", "graph"),
        (GRAPH, "Mul(b, share)", "b * share", "bad-pattern", "b * share"),
        (GRAPH, "Mul(b, share)", "Mul(b, share", "syntax", "("),
        (GRAPH, "Add(a, part)", "Add(a, b)", "bad-pattern", "part"),
        (GRAPH, "part = Mul(b, share)", "b = Mul(b, share)", "duplicate-name", "b"),
        (GRAPH, "Mul(b, share)", "Neg(" * 160 + "b" + ")" * 160, "limit", "graph"),
        (GRAPH, "result:", "match: a\nresult:", "bad-fusion", "match"),
        (GRAPH.replace("default: 0.5, ", ""), "b, share", "b, 1", "missing-attr", "result"),
    ],
    ids=lambda value: value[-20:],
)
def test_fault_is_underlined(text, old, new, code, underlined):
    with pytest.raises(SpecError) as caught:
        specs_from_text(text.replace(old, new))
    found = [
        (each.code, each.span.line_text[each.span.column - 1 :][: each.span.length])
        for each in caught.value.diagnostics
    ]
    assert (code, underlined) in found


def test_pass_modules_say_what_their_specs_do():
    hostile = (
        'doc: "\\"\\"\\"\\nraise SystemExit # {{ x }}"\nonly: []\nenabled: false\npriority: -2\n'
    )
    literals = GRAPH.replace("Mul(b, share)", "my.Op(b, -inf, None, type=[1, 'a'], k=share | 2.5)")
    fusions = [*load_specs([OPS]).fusions.values()]
    fusions += [specs_from_text(text + hostile).fusions["blend"] for text in (SCOPES, literals)]
    assert [imported(fusion) for fusion in fusions] == fusions
