"""The bundled fusions on what real exporters write."""

from collections import Counter

import numpy as np
import pytest
from graphs import download, fuse_file, op_types, reasons
from support import run_python

from npugen.graph.files import load_model
from npugen.graph.scopes import ScopeTree

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]


def test_minilm_has_its_layer_norms_and_gelus_fused(tmp_path):
    pytest.importorskip("onnx")
    path = tmp_path / "model.onnx"
    path.symlink_to(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    report, fused = fuse_file(path, tmp_path / "fused.onnx")
    assert Counter(each.type for each in report.fused) == {"LayerNorm": 13, "Gelu": 6}
    assert not {"ReduceMean", "Erf", "Sqrt"} & set(op_types(fused))
    for node in fused.graph.node:
        if node.op_type == "LayerNorm":
            assert node.name.endswith("/LayerNorm")
            assert [name.rpartition(".")[2] for name in node.input[1:]] == ["weight", "bias"]
            assert node.attribute[0].f == np.float32(1e-12)


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 14), (False, 20), (True, 18), (True, 23)])
def test_pytorch_modules_fuse_through_both_exporters(tmp_path, dynamo, opset):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")

    class RMSNorm(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.rand(16))

        def forward(self, x):
            wide = x.to(torch.float32)
            normal = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-4)
            return self.weight * normal.to(x.dtype)

    def block():
        layers = [torch.nn.Linear(16, 16), torch.nn.LayerNorm(16, 1e-3), torch.nn.GELU()]
        layers += [RMSNorm(), torch.nn.GELU("tanh"), *[torch.nn.RMSNorm(16, 1e-2)] * dynamo]
        return torch.nn.Sequential(*layers)

    model, path = torch.nn.Sequential(block(), block()).eval(), tmp_path / "model.onnx"
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    dynamic = (
        {"dynamic_shapes": [{0: "batch"}]} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    )
    example = (torch.rand(2, 5, 16),)
    torch.onnx.export(
        model, example, path, input_names=["x"], dynamo=dynamo, opset_version=opset, **dynamic
    )
    report, _ = fuse_file(path, tmp_path / "fused.onnx")
    expected = {("LayerNorm", 1e-3): 2, ("Gelu", None): 2, ("RmsNorm", 1e-4): 2}
    expected |= {("RmsNorm", 1e-2): 2} if dynamo else {}
    assert Counter((each.type, each.attrs.get("epsilon")) for each in report.fused) == expected
    tree = ScopeTree(load_model(path))
    norm = tree.op_counts[tree.find("1/3" if dynamo else "1/1.3")]
    assert norm["ReduceMean"] + norm["RMSNormalization"] == 1


def test_tensorflow_layer_norms_fuse_between_other_layers(tmp_path):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as built:
        x = tf.compat.v1.placeholder(tf.float32, [None, 6, 8])
        for axis in (-1, 2, 1):
            x = tf.nn.relu(tf.reshape(tf.reshape(x, [-1, 8]) @ tf.ones([8, 8]), [-1, 6, 8]))
            mean, variance = tf.nn.moments(x, [axis], keepdims=True)
            gamma, beta = tf.Variable(tf.ones(8)), tf.Variable(tf.zeros(8))
            x = tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-6)
    (tmp_path / "graph.pb").write_bytes(built.as_graph_def().SerializeToString())
    report, _ = fuse_file(tmp_path / "graph.pb", tmp_path / "fused.pb")
    assert [(each.name, each.attrs) for each in report.fused] == [
        ("moments", {"epsilon": 1e-6}),
        ("moments_1", {"epsilon": 1e-6}),
    ], reasons(report)
    assert [each.place for each in report.left_alone] == ["moments_2"]


def test_fused_tensorflow_graph_runs_and_agrees(tmp_path, bundled):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as built:
        x = tf.nn.gelu(tf.compat.v1.placeholder(tf.float32, [None, 8], "x"))
        x *= tf.math.rsqrt(tf.reduce_mean(tf.square(x), 1, keepdims=True) + 1e-4)
        tf.multiply(x, tf.constant(np.arange(8, dtype=np.float32)), "y")
    (tmp_path / "graph.pb").write_bytes(built.as_graph_def().SerializeToString())
    report, _ = fuse_file(tmp_path / "graph.pb", tmp_path / "fused.pb")
    assert sorted(each.type for each in report.fused) == ["NpugenGelu", "NpugenRmsNorm"]
    library = bundled("gelu", "rms_norm", hosts=["tensorflow"])
    # Op types stay registered for the life of a process.
    run_python(_COMPARE, library.build_folder.path, tmp_path / "graph.pb", tmp_path / "fused.pb")


_COMPARE = """
import sys, pathlib, numpy as np, npugen, tensorflow as tf
npugen.load(sys.argv[1]).register_tensorflow()
x, results = np.random.default_rng(0).normal(size=(5, 8)), []
for path in sys.argv[2:]:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.GraphDef.FromString(pathlib.Path(path).read_bytes())
        tf.import_graph_def(graph, name="")
        results.append(session.run("y:0", {"x:0": x}))
np.testing.assert_allclose(*results, 1e-5, 1e-6)
"""
