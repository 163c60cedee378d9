"""Fusing inside branches, loops and functions, and the function that each fused node carries."""

import numpy as np
import pytest
from graphs import fuse_proto, onnx_model, run_onnx

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.frameworks

SPECS = """
op: wave
inputs: {x: {shape: [...], dtype: float32}}
outputs: {y: {shape: [...], dtype: x}}
attrs: {gain: {type: float}}
compute: y[...] = sin(x[...]) * gain
---
fusion: wave
framework: onnx
graph: y = Mul(Sin(x), gain) | Neg(Mul(Sin(Neg(x)), gain))
result: {type: Wave}
---
op: project
inputs:
  x: {shape: [N], dtype: float32}
  w: {shape: [N, M], dtype: float16}
outputs: {y: {shape: [M], dtype: x}}
compute: y[j] = sum(x[k] * w[k, j] for k in N)
---
fusion: project
framework: onnx
graph: y = MatMul(x, w)
result: {type: Project}
"""
FEED = {"x": np.linspace(-2, 2, 40, dtype=np.float32)}
HALVES = np.random.default_rng(0).normal(size=(40, 40)).astype("f2").astype("f4")


def with_function(text, function):
    header = '<ir_version: 10, opset_import: ["": 17, "mine": 1]>'
    return onnx.parser.parse_model(
        f'{header} {text} <domain: "mine", opset_import: ["": 17]> {function}'
    )


@pytest.fixture
def fused(tmp_path, build_text):
    """`fused(model, count)` must agree with the model, both with the kernels and without."""

    def run(model, count, feeds=(FEED,)):
        report, result = fuse_proto(model, tmp_path, SPECS)
        assert len(report.fused) == count, report
        onnx.checker.check_model(result, full_check=True)
        for library in (None, build_text(SPECS, hosts=["onnxruntime"])):
            for feed in feeds:
                np.testing.assert_allclose(
                    run_onnx(result, feed, library), run_onnx(model, feed), 1e-5, 1e-5
                )
        return result

    return run


def test_nodes_that_differ_in_numbers_share_a_function(fused):
    text = "g (float[N] x) => (float[N] y) {s = Sin(x) t = Mul(s, a) u = Sin(t) y = Mul(u, b)}"
    model = onnx_model(text, a=2.0, b=-3.0)
    model.ir_version = 7
    result = fused(model, 2)
    assert (len(result.functions), result.ir_version) == (1, 8)


def test_nodes_of_another_structure_get_an_overload(fused):
    text = """g (float[N] x) => (float[N] y) {
      s = Sin(x) t = Mul(s, a) n = Neg(t) u = Sin(n) v = Mul(u, b) y = Neg(v)}"""
    result = fused(onnx_model(text, a=2.0, b=-3.0), 2)
    assert [function.overload for function in result.functions] == ["", "1"]
    # So a runtime that ignores overloads fails, and does not run the other function.
    first, second = (set(function.attribute) for function in result.functions)
    assert second and first.isdisjoint(second)


def test_both_branches_read_one_narrowed_weight(fused):
    text = """g (float[40] x, bool c) => (float[40] y) { y = If(c) <
      then_branch = a () => (float[40] p) {s = Sin(x) t = Mul(s, two) p = MatMul(t, w)},
      else_branch = b () => (float[40] q) {q = MatMul(x, w)}> }"""
    feeds = [FEED | {"c": np.array(way)} for way in (False, True)]
    result = fused(onnx_model(text, two=2.0, w=HALVES), 3, feeds)
    assert [(x.name, x.data_type) for x in result.graph.initializer] == [("w:float16", 10)]


def test_a_weight_that_would_be_rounded_is_left(fused):
    weights = HALVES.copy()
    weights[-1, -1] = 0.1
    fused(onnx_model("g (float[40] x) => (float[40] y) {y = MatMul(x, w)}", w=weights), 0)


@pytest.mark.parametrize(("grows", "size"), [("Identity(t)", 40), ("Concat<axis=0>(t, t)", 320)])
def test_the_body_of_a_loop(fused, grows, size):
    text = f"""g (float[40] x) => (float[{size}] y) {{ y = Loop(three, yes, x) <
      body = b (int64 i, bool c, v) => (bool d, r) {{
        d = Identity(c) s = Sin(v) t = Mul(s, two) r = {grows} }}> }}"""
    fused(onnx_model(text, three=3, yes=True, two=2.0), 1)


def test_the_body_of_a_function(fused):
    text = "g (float[N] x) => (float[N] y) {t = mine.F(x) y = mine.F(t)}"
    function = "F (a) => (b) {two = Constant<value_float = 2.0>() s = Sin(a) b = Mul(s, two)}"
    fused(with_function(text, function), 1)


@pytest.mark.parametrize(
    ("calls", "constant"),
    [
        ("t = mine.F<gain = 2.0>(x) y = mine.F<gain = 3.0>(t)", "value_float: float = @gain"),
        (
            "t = mine.F(x) d = Cast<to = 11>(t) e = mine.F(d) y = Cast<to = 1>(e)",
            "value_float = 2.0",
        ),
    ],
)
def test_a_function_whose_calls_differ_is_left(fused, calls, constant):
    body = f"c = Constant<{constant}>() k = CastLike(c, a) s = Sin(a) b = Mul(s, k)"
    function = f"F <gain> (a) => (b) {{{body}}}"
    fused(with_function(f"g (float[N] x) => (float[N] y) {{{calls}}}", function), 0)
