import math
import shutil

import pytest
from graphs import TensorFlowBuilder, onnx_model
from hosts.cases import GELU
from support import recipe, run_python, run_shell

from npugen.resources import OPS

pytestmark = pytest.mark.frameworks


def follow(section, folder, check, operator="gelu"):
    (folder / "ops").mkdir()
    for path in OPS.glob(f"{operator}.*"):
        shutil.copy(path, folder / "ops")
    run_shell(recipe("hosts.md", "sh", section), folder)
    return run_python(f"{recipe('hosts.md', 'python', section)}\n{check}", cwd=folder, timeout=600)


def test_the_recipe_for_onnx_runtime(tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "model.onnx").write_bytes(onnx_model(GELU).SerializeToString())
    assert follow("ONNX Runtime", tmp_path, "print(f'{y[0, 0]:.4f}')") == "0.8413\n"
    assert b"npugen" in (tmp_path / "fused.onnx").read_bytes()


def test_the_recipe_for_tensorflow(tmp_path):
    pytest.importorskip("tensorflow")
    builder = TensorFlowBuilder()
    builder.decoder("Decode", builder.source("boxes", [-1, 4]), builder.source("anchors", [-1, 4]))
    (tmp_path / "frozen.pb").write_bytes(builder.graph.SerializeToString())
    printed = follow("TensorFlow", tmp_path, "print(y.numpy().tolist())", "decode_bbox_v2")
    assert printed == "[[0.0, 0.0, 1.0, 2.0]]\n"
    assert b"DecodeBboxV2FusionOp" in (tmp_path / "fused.pb").read_bytes()


def test_the_recipe_for_pytorch(tmp_path):
    pytest.importorskip("torch")
    check = """
import onnxruntime
options = npugen.load("generated").register_onnxruntime(onnxruntime.SessionOptions())
(z,) = onnxruntime.InferenceSession("block.onnx", options).run(None, {"x": x[:1].numpy()})
print(f"{y[0, 0]:.4f} {z[0, 0]:.4f}")
"""
    assert follow("PyTorch", tmp_path, check).endswith("1.8413 1.8413\n")


def test_the_recipe_for_jax(tmp_path):
    pytest.importorskip("jax")
    check = "print(f'{y[0, 0, 0]:.4f} {slopes[0, 0, 0]:.4f}')"
    assert follow("JAX", tmp_path, check) == "0.8413 1.0833\n"


def test_the_recipe_for_training(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops" / "snake.yaml").write_text(recipe("training.md", "yaml"))
    run_shell(recipe("training.md", "sh"), tmp_path)
    printed = run_python(
        f"{recipe('training.md', 'python')}\nprint(alpha.grad[0].item())", cwd=tmp_path
    )
    assert float(printed) == pytest.approx(4 * (math.sin(2) - math.sin(1) ** 2), 1e-5)
