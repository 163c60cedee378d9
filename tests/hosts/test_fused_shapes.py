"""A fused node never gives an output a larger shape than the nodes that it replaced did."""

import numpy as np
import pytest
from graphs import TensorFlowBuilder, fuse_proto, onnx_model, run_onnx
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.frameworks

SPECS = """
op: both
inputs: {x: {shape: [...], dtype: float32}, w: {shape: [...], dtype: x}}
outputs: {a: {shape: [...], dtype: x}, y: {shape: [...], dtype: x}}
compute: a[...], y[...] = -x[...], -x[...] * w[...]
---
fusion: both_onnx
framework: onnx
graph: "a = Neg(x)\\ny = Mul(a, w)"
result: {type: Both}
---
fusion: both_tensorflow
framework: tensorflow
graph: "a = Neg(x)\\ny = Mul(a, w)"
result: {type: NpugenBoth}
"""
ONE, THREE = np.float32([2]), np.float32([1, 2, 3])


@pytest.fixture(scope="module")
def both(build_text):
    pytest.importorskip("tensorflow")
    return build_text(SPECS, hosts=["onnxruntime", "tensorflow"])


def assert_only_w_is_broadcast(run):
    assert_array_equal(run(THREE, ONE), [-THREE, -2 * THREE])
    with pytest.raises(Exception, match=r"'a' has shape \(3,\), which is larger than the nodes"):
        run(ONE, THREE)


def test_in_onnx_runtime(both, tmp_path):
    text = "g (float[N] p, float[M] q) => (float[N] a, float[K] y) {a = Neg(p) y = Mul(a, q)}"
    report, fused = fuse_proto(onnx_model(text), tmp_path, SPECS)
    assert report.fused[0].constraints == ("M (axis 0 of 'q') == N (axis 0 of 'p')",)
    assert_only_w_is_broadcast(lambda p, q: run_onnx(fused, {"p": p, "q": q}, both))


def test_in_tensorflow(both, tmp_path):
    tf, g = pytest.importorskip("tensorflow"), TensorFlowBuilder()
    negated = g.node("a", "Neg", g.source("p", [-1]))
    g.node("first", "Identity", negated)
    g.node("y", "Mul", negated, g.source("q", [-1]))
    fused = fuse_proto(g.graph, tmp_path, SPECS)[1].SerializeToString()
    both.register_tensorflow()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(tf.compat.v1.GraphDef.FromString(fused), name="")
        assert_only_w_is_broadcast(
            lambda p, q: session.run(["first:0", "y:0"], {"p:0": p, "q:0": q})
        )
