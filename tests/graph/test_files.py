"""Reading and writing model files."""

import os

import numpy as np
import pytest
from graphs import TensorFlowBuilder, fuse_file, onnx_model, op_types, public_file

from npugen.graph.errors import ModelError
from npugen.graph.files import load_model
from npugen.runtime.errors import NpugenError

onnx = pytest.importorskip("onnx")
pytest.importorskip("tensorboard")

TEXT = """g (float[B, 2000] x) => (float[B, 2000] z) {
  a = Div(x, r) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half) z = Add(y, w)
}"""
WEIGHTS = np.arange(2000, dtype=np.float32)


def gelu_then_add():
    return onnx_model(TEXT, r=2**0.5, one=1.0, half=0.5, w=WEIGHTS)


def decoder():
    g = TensorFlowBuilder()
    g.node("out", "Neg", g.decoder("Decode", g.source("boxes", [-1, 4]), g.source("anchors", None)))
    return g.graph


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "in" / "model.onnx"
    path.parent.mkdir()
    onnx.save(
        gelu_then_add(), path, save_as_external_data=True, location="weights", size_threshold=0
    )
    return path


@pytest.mark.parametrize("name", ["ssd_mobilenet_v1.meta", "faster_rcnn.pb"])
def test_real_graphs_round_trip(tmp_path, name):
    graph = load_model(public_file(f"graphs/{name}"))
    graph.save(tmp_path / name)
    assert load_model(tmp_path / name).message == graph.message


def test_onnx_round_trips_to_the_same_bytes(tmp_path):
    onnx.save(gelu_then_add(), tmp_path / "model.bin")
    load_model(tmp_path / "model.bin").save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "model.bin").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_graph_is_written_as_the_output_is_named(tmp_path, encoding):
    (tmp_path / "graph").write_text(f"# A comment\n{decoder()}", encoding, newline="\r\n")
    for name, is_text in (("out", True), ("out.pb", False), ("out.pbtxt", True)):
        assert fuse_file(tmp_path / "graph", tmp_path / name)[0].fused
        assert load_model(tmp_path / name).is_text == is_text


@pytest.mark.parametrize("folder", ["in", "elsewhere"])
def test_external_data_goes_with_the_output(tmp_path, external, folder):
    before = {path: path.read_bytes() for path in external.parent.iterdir()}
    fuse_file(external, tmp_path / folder / "fused.onnx")
    assert all(path.read_bytes() == content for path, content in before.items())
    (external.parent / "weights").unlink()
    fused = onnx.load(tmp_path / folder / "fused.onnx")
    assert op_types(fused) == ["Gelu", "Add"]
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(fused.graph.initializer[0]), WEIGHTS)


@pytest.mark.parametrize("weights", [1, 100_000])
@pytest.mark.parametrize(("more_inputs", "shape"), [("", (2, 3)), (", int64[2] to", (None, None))])
def test_inference_reads_only_what_no_caller_can_feed(tmp_path, weights, more_inputs, shape):
    text = f"""g (float[6] x{more_inputs}) => (float[A, B] y, float[N] z) {{
      r = Reshape(x, to)  y = Neg(r)  n = Neg(w)  z = Abs(n) }}"""
    onnx.save(onnx_model(text, to=[2, 3], w=np.ones(weights, np.float32)), tmp_path / "model.onnx")
    graph = load_model(tmp_path / "model.onnx")
    assert graph.declared_type("r") == ("float32", shape)
    assert graph.declared_type("n") == ("float32", (weights,))


@pytest.mark.slow
def test_model_over_2_gb(tmp_path):
    model, size = gelu_then_add(), 2**31 + 2**20
    big = model.graph.initializer.add(name="big", data_type=onnx.TensorProto.UINT8, dims=[size])
    big.data_location = onnx.TensorProto.EXTERNAL
    big.external_data.add(key="location", value="big.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "big.bin").open("wb") as stream:
        stream.seek(size - 3)
        stream.write(b"end")
    assert fuse_file(tmp_path / "model.onnx", tmp_path / "out.onnx")[0].fused
    with (tmp_path / "out.onnx.data").open("rb") as stream:
        assert (stream.seek(size - 3), stream.read(3)) == (size - 3, b"end")
    (tmp_path / "out.onnx.data").unlink()


def test_faults_in_external_data_are_named(external):
    weights = external.parent / "weights"
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(ModelError, match="weights, which is cut short"):
        load_model(external)
    weights.unlink()
    with pytest.raises(ModelError, match="weights, which is missing"):
        load_model(external)
    external.write_bytes(external.read_bytes().replace(b"weights", b"../else"))
    with pytest.raises(ModelError, match="outside its own folder"):
        load_model(external)


def test_every_cut_of_an_onnx_file_is_refused(tmp_path):
    content = onnx_model(TEXT, r=2**0.5, one=1.0, half=0.5, w=0.0).SerializeToString()
    for length in range(1, len(content)):
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        with pytest.raises(ModelError, match="cut short"):
            load_model(tmp_path / "cut.onnx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"op: softmax\n", "not an ONNX model, or a TensorFlow"),
        (b"PK\x03\x04" + bytes(99), "not an ONNX model, or a TensorFlow"),
        (decoder().SerializeToString()[:-9], "cut short"),
        (str(decoder())[:-30].encode(), "cut short"),
        (b'node {name: "a" op: "Neg" input: "b"}', "reads 'b', which is not in the graph"),
        (b'node {name: "a" op: "NoOp"} node {name: "a" op: "NoOp"}', "two nodes are named 'a'"),
    ],
    ids=range(8),
)
def test_bad_file_gets_a_clear_error(tmp_path, content, message):
    (tmp_path / "model.pb").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        load_model(tmp_path / "model.pb")


def test_input_is_never_the_output(tmp_path, external):
    (tmp_path / "link.onnx").symlink_to(external)
    for output in (external, tmp_path / "link.onnx", external.parent / "weights"):
        with pytest.raises(NpugenError, match="never modified"):
            load_model(external).save(output)


def test_failed_write_leaves_the_old_output(tmp_path, external, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "out.onnx").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(NpugenError, match="No space left"):
        load_model(external).save(tmp_path / "out.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.onnx"]
    assert (tmp_path / "out.onnx").read_text() == "old"
