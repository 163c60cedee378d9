"""The check passes no branch that it never took, and no difference far from ordinary inputs."""

import re

import numpy as np
import pytest
from graphs import TensorFlowBuilder, fuse_proto, onnx_model, reasons

pytest.importorskip("onnx")

SPECS = """
op: mine
inputs:
  x: {{shape: [M, N], dtype: {dtype}}}
  z: {{shape: [M, N], dtype: {dtype}}}
outputs: {{y: {{shape: [M, N], dtype: {dtype}}}}}
compute: |
  {compute}
---
fusion: mine
framework: onnx
graph: |
  {pattern}
result: {{type: Mine}}
"""
NUMBER = re.compile(r"(?<![\w=\[])-?(\d[\d.]*(e-?\d+)?|inf)\b")


def check(folder, nodes, formula, dtype="float32", shape="M, N"):
    """Fuses `y = (nodes) + z` as `y = (formula) + z`. The last of `nodes` makes `t`."""
    constants = {}

    def constant(match):
        constants[name := f"c{len(constants)}"] = np.array(float(match[0])).astype(dtype)
        return name

    lines = [*nodes.split("; "), "y = Add(t, z)"]
    body = NUMBER.sub(constant, " ".join(lines))
    kind = {"float32": "float"}.get(dtype, dtype)
    text = f"g ({kind}[{shape}] x, {kind}[{shape}] z) => ({kind}[{shape}] y) {{ {body} }}"
    pattern = NUMBER.sub("_", re.sub(r"<.*?>", "", "\n  ".join(lines)))
    *stages, last = re.sub(r"\b([xz])\b(?!\[)", r"\1[i, j]", formula).split("; ")
    compute = "\n  ".join([*stages, f"y[i, j] = ({last}) + z[i, j]"])
    specs = SPECS.format(dtype=dtype, compute=compute, pattern=pattern)
    return fuse_proto(onnx_model(text, **constants), folder, specs)[0]


SQUARE = "s = Mul(x, x); v = ReduceMean<axes=[1]>(s)"
MEAN_SQUARE = "v[i] = sum(x[i, k] ** 2 for k in N) / N"
WINDOW = "a = Greater(x, 7.25); b = Less(x, 7.2501); c = And(a, b); t = Where(c, 0, x)"

DIFFERENT = {
    "a far clamp": ("t = Min(x, 65504)", "x"),
    "a farther clamp": ("t = Min(x, 1e38)", "x"),
    "a floor under a norm": (
        f"{SQUARE}; m = Max(v, 1e-12); t = Div(x, m)",
        f"{MEAN_SQUARE}; x / v[i]",
    ),
    "the formula's clamp": ("t = Abs(x)", "min(abs(x), 1e4)"),
    "the formula's farther clamp": ("t = Abs(x)", "min(abs(x), 1e38)"),
    "the formula's select": ("t = Abs(x)", "0 if 2 * x == 12345 else abs(x)"),
    "another bound": ("t = Min(x, 2e38)", "min(x, 1e38)"),
    "another operand": (
        "d = Add(x, x); c = Equal(d, 12345); t = Where(c, 0, x)",
        "0 if 3 * x == 12345 else x",
    ),
    "another arm": (
        "d = Add(x, x); c = Equal(d, 12345); t = Where(c, 0, x)",
        "1 if x + x == 12345 else x",
    ),
    "one column of many": ("t = Min(x, 1e38)", "min(x, 1e38) if j == 0 else x"),
    "a small bound beside a huge one": (
        "d = Add(x, x); c = Equal(d, 777); w = Where(c, 0, x); t = Min(w, 1e38)",
        "min(x, 1e38)",
    ),
    "a narrow window": (WINDOW, "x"),
    "a tie": ("c = Greater(x, 0.5); t = Where(c, 1, x)", "1 if x >= 0.5 else x"),
    "a clamp that large outputs hide": ("m = Max(x, -9); t = Exp(m)", "exp(x)"),
    "a test for NaN": ("c = IsNaN(x); t = Where(c, 0, x)", "x"),
    "the formula's test for NaN": ("t = Abs(x)", "0 if x != x else abs(x)"),
    "the formula's test for infinity": ("t = Abs(x)", "0 if x == inf else abs(x)"),
    "a branch on an index": ("t = Abs(x)", "abs(x) if j < 100 else 0"),
    "a branch on a size": ("t = Abs(x)", "abs(x) if N < 500 else 0"),
    "a soft cap": ("d = Div(x, 1e7); h = Tanh(d); t = Mul(h, 1e7)", "x"),
    "a tiny epsilon": (
        f"{SQUARE}; m = Add(v, 1e-20); r = Sqrt(m); t = Div(x, r)",
        f"{MEAN_SQUARE}; x / sqrt(v[i])",
    ),
    "an overflow": ("t = Softplus(x)", "log(1 + exp(x))"),
}
SAME = {
    "a far clamp": ("t = Min(x, 65504)", "min(65504, x)"),
    "a clamp as a select": ("t = Min(x, 1e38)", "1e38 if x > 1e38 else x"),
    "a clip with one bound": (
        f"{SQUARE}; m = Clip(v, 1e-12); t = Div(x, m)",
        f"{MEAN_SQUARE}; x / max(v[i], 1e-12)",
    ),
    "a clamp that nothing reaches": ("s = Tanh(x); t = Min(s, 5)", "min(tanh(x), 5)"),
    "a narrow window": (WINDOW, "0 if 7.25 < x < 7.2501 else x"),
    "an equality": (
        "d = Add(x, x); c = Equal(d, 12345); t = Where(c, 0, x)",
        "x if 2 * x != 12345 else 0",
    ),
    "a test for NaN": ("c = IsNaN(x); t = Where(c, 0, x)", "0 if x != x else x"),
    "abs spelled out": ("t = Abs(x)", "-x if x < 0 else x"),
    "a select as a clamp": ("c = Greater(x, 0); t = Where(c, x, 0)", "max(x, 0)"),
    "other thresholds": ("t = HardSwish(x)", "x * clip(x + 3, 0, 6) / 6"),
    "another spelling beside a twin": (
        "h = HardSwish(x); t = Min(h, 1e38)",
        "min(x * clip(x + 3, 0, 6) / 6, 1e38)",
    ),
    "a softplus with a threshold": (
        "t = Softplus(x)",
        "x if x > 20 else log1p(exp(x))",
    ),
    "a sign": ("t = Sign(x)", "(x > 0) - (x < 0)"),
    "a root": ("a = Abs(x); t = Pow(a, 0.5)", "sqrt(abs(x))"),
    "a clamp at infinity": ("t = Abs(x)", "min(abs(x), inf)"),
    "a guard against rounding": (
        f"{SQUARE}; m = ReduceMean<axes=[1]>(x); q = Mul(m, m); d = Sub(v, q); t = Max(d, 0)",
        "m[i] = sum(x[i, k] for k in N) / N; sum((x[i, k] - m[i]) ** 2 for k in N) / N",
    ),
    "a steadier formula": ("e = Exp(x); p = Add(e, 1); t = Div(e, p)", "sigmoid(x)"),
    "a rounded constant": (
        "m = Mul(x, 0.001); d = Div(m, 3.1415927); t = Sin(d)",
        "sin(x / 1000 / pi)",
    ),
}


@pytest.mark.parametrize("case", DIFFERENT)
def test_what_differs_anywhere_is_left_alone(tmp_path, case):
    report = check(tmp_path, *DIFFERENT[case])
    assert not report.fused
    assert re.search("does not compute mine|go both ways", reasons(report))


@pytest.mark.parametrize(
    "shape", ["M, N", *(pytest.param(each, marks=pytest.mark.slow) for each in ("1, 2", "700, 64"))]
)
@pytest.mark.parametrize("case", SAME)
def test_the_same_branches_are_fused(tmp_path, case, shape):
    report = check(tmp_path, *SAME[case], shape=shape)
    assert len(report.fused) == 1, reasons(report)


def test_the_reason_names_the_branch(tmp_path):
    nodes = "m = Max(x, 0); d = Add(m, m); c = Equal(d, 777); t = Where(c, 0, m)"
    assert reasons(check(tmp_path, nodes, "max(x, 0)")) == (
        "its Equal has a comparison at 777 that no trial showed to go both ways, "
        "and mine does not have the same"
    )


@pytest.mark.parametrize(
    ("nodes", "formula", "is_same"),
    [
        ("t = Min(x, 50256)", "x", False),
        ("t = Min(x, 50256)", "min(x, 50256)", True),
        ("d = Sub(x, 1); c = Equal(d, 10000000); t = Where(c, 0, x)", "x", False),
        ("c = Equal(x, 10000000); t = Where(c, 0, x)", "0 if x == 10000001 else x", False),
        ("t = Div(x, 8)", "-(-x // 8) if x < 0 else x // 8", True),
    ],
)
def test_branches_on_integers(tmp_path, nodes, formula, is_same):
    report = check(tmp_path, nodes, formula, "int64")
    assert (len(report.fused), len(report.left_alone)) == (is_same, not is_same), reasons(report)


def test_a_branch_on_an_index_is_not_shrunk_away(tmp_path):
    assert not check(tmp_path, "t = Abs(x)", "abs(x) if i < 100 else 0", shape="700, 64").fused


@pytest.mark.parametrize(("op", "bound"), [("Minimum", 65504.0), ("Maximum", 1e-12)])
def test_layer_norm_with_a_clamped_variance_is_left_alone(tmp_path, op, bound):
    pytest.importorskip("tensorboard")
    build = TensorFlowBuilder()
    mean, variance = build.moments("norm/moments", x := build.source("x", [-1, 8]))
    clamped = build.with_constant("norm/moments/clamp", op, variance, bound)
    build.batchnorm("norm/batchnorm", x, mean, clamped)
    report, fused = fuse_proto(build.graph, tmp_path)
    assert (len(report.fused), len(report.left_alone)) == (0, 1)
    assert op in {node.op for node in fused.node}


def test_a_clamp_of_a_size_among_the_nodes_is_tried_beyond_its_bound(tmp_path):
    nodes = "s = Shape<start=1>(x); n = Cast<to=1>(s); m = Min(n, 512); t = Div(x, m)"
    assert not check(tmp_path, nodes, "x / N").fused
    assert check(tmp_path, nodes, "x / min(N, 512)").fused
