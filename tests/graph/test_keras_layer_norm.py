"""The bundled fusion finds the layer norm that Keras 3 writes, in each of its spellings."""

import numpy as np
import pytest
from graphs import TensorFlowBuilder, fuse_proto

pytest.importorskip("tensorboard")


def corrected_moments(g, x, floor):
    def mean(name, of):
        return g.with_constant(f"ln/moments/{name}", "Mean", of, [2], keep_dims=True)

    held = g.node("ln/moments/StopGradient", "StopGradient", mean("mean", x))
    shifted = g.node("ln/moments/Sub", "Sub", x, held)
    spread = mean("Mean_1", g.node("ln/moments/Square", "Square", shifted))
    drift = g.node("ln/moments/Square_1", "Square", mean("Mean_2", shifted))
    less = g.node("ln/moments/Sub_1", "Sub", spread, drift)
    return "ln/moments/mean", g.with_constant("ln/moments/variance", "Maximum", less, floor)


def layer_norm(is_corrected, is_centred_first, floor=0.0):
    g = TensorFlowBuilder()
    x = g.source("x", [-1, 5, 8])
    gamma, beta = g.constant("gamma", np.arange(8.0)), g.constant("beta", np.ones(8))
    mean, variance = corrected_moments(g, x, floor) if is_corrected else g.moments("ln/moments", x)
    inverse = g.node("ln/Rsqrt", "Rsqrt", g.with_constant("ln/add", "AddV2", variance, 1e-3))
    if is_centred_first:
        gain = g.node("ln/mul", "Mul", inverse, gamma)
        scaled = g.node("ln/mul_1", "Mul", g.node("ln/sub", "Sub", x, mean), gain)
        y = g.node("ln/add_1", "AddV2", scaled, beta)
    else:
        gamma, beta = (g.with_constant(f"ln/{t}", "Reshape", t, [1, 1, 8]) for t in (gamma, beta))
        gain = g.node("ln/mul", "Mul", inverse, gamma)
        offset = g.node("ln/mul_1", "Mul", g.node("ln/Neg", "Neg", mean), gain)
        shift = g.node("ln/add_1", "AddV2", offset, beta)
        y = g.node("ln/add_2", "AddV2", g.node("ln/mul_2", "Mul", x, gain), shift)
    g.node("out", "Identity", y)
    return g.graph


@pytest.mark.parametrize("is_corrected", [True, False])
@pytest.mark.parametrize("is_centred_first", [True, False])
def test_each_spelling_becomes_one_node(tmp_path, is_corrected, is_centred_first):
    report, fused = fuse_proto(layer_norm(is_corrected, is_centred_first), tmp_path)
    assert [(each.inputs, each.attrs) for each in report.fused] == [
        (["x", "gamma", "beta"], {"epsilon": 1e-3})
    ]
    assert [node.op for node in fused.node if node.input] == ["NpugenLayerNorm", "Identity"]


def test_variance_with_another_floor_is_left_alone(tmp_path):
    assert not fuse_proto(layer_norm(True, True, floor=1e-12), tmp_path)[0].fused
