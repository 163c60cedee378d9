"""A model is written only over a file that npugen wrote, and that nobody has changed since."""

import os
import shutil

import numpy as np
import pytest
from graphs import TensorFlowBuilder, onnx_model, passes_of
from support import contents

from npugen.graph.files import load_model
from npugen.graph.fuse import fuse
from npugen.runtime.errors import NpugenError

onnx = pytest.importorskip("onnx")
pytest.importorskip("tensorboard")


def write_source(path, *, fusible=True, weight=1.0, external=False):
    if path.suffix == ".onnx":
        text = """g (float[B, 300] x) => (float[B, 300] z) {
          a = Div(x, r) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half) z = Add(y, w) }"""
        weights = np.full(300, weight, np.float32)
        model = onnx_model(text, r=2**0.5, one=1.0, half=0.5 if fusible else 0.7, w=weights)
        path.with_name(f"{path.name}.data").unlink(missing_ok=True)
        onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data")
        return path
    g = TensorFlowBuilder()
    x = g.source("x", [-1, 8])
    y = g.batchnorm("ln/batchnorm", x, *g.moments("ln/moments", x)) if fusible else x
    g.with_constant("z", "AddV2", y, weight)
    is_text = path.suffix == ".pbtxt"
    path.write_bytes(str(g.graph).encode() if is_text else g.graph.SerializeToString())
    return path


def run(source, out):
    graph = load_model(source)
    graph.check_output(out)
    fused = fuse(graph, passes_of(None, graph.framework)).fused
    graph.save(out)
    return len(fused)


def assert_refused(source, out, named=None):
    before = contents(out.parent)
    with pytest.raises(NpugenError, match=f"{named or out} is not npugen's"):
        run(source, out)
    assert contents(out.parent) == before


def unseal(out):
    """Make the files what release 0.1 wrote: the same, up to the seal."""
    for path in filter(os.path.exists, [out.with_name(f"{out.name}.data"), out]):
        content = path.read_bytes()
        if (end := content.find(b"Written by npugen")) > 0:
            content = content[: end - (2 if content[end - 2 : end] == b"# " else 4)]
        path.unlink()
        path.write_bytes(content)


KINDS = pytest.mark.parametrize(
    ("suffix", "external"), [(".onnx", False), (".onnx", True), (".pb", False), (".pbtxt", False)]
)


@KINDS
@pytest.mark.parametrize("fusible", [True, False])
def test_own_output_is_replaced(tmp_path, suffix, external, fusible):
    source = write_source(tmp_path / f"in{suffix}", fusible=fusible, external=external)
    out = tmp_path / "a" / f"out{suffix}"
    assert run(source, out) == run(source, out) == fusible
    shutil.copytree(out.parent, tmp_path / "b", copy_function=shutil.copyfile)
    assert run(source, tmp_path / "b" / out.name) == fusible
    unseal(out)
    assert run(source, out) == fusible


@KINDS
@pytest.mark.parametrize("fusible", [True, False])
def test_own_output_of_another_model_is_replaced(tmp_path, suffix, external, fusible):
    source = write_source(tmp_path / f"in{suffix}", fusible=fusible, external=external)
    run(source, out := tmp_path / f"out{suffix}")
    if not (b"Checksum" in out.read_bytes() or os.listxattr(out)):
        pytest.skip("this file system has no extended attributes")
    assert run(write_source(source, weight=2.0, external=external), out) == 1


@KINDS
def test_unsealed_output_of_other_weights_is_replaced(tmp_path, suffix, external):
    source = write_source(tmp_path / f"in{suffix}", external=external)
    run(source, out := tmp_path / f"out{suffix}")
    unseal(out)
    assert run(write_source(source, weight=2.0, external=external), out) == 1


@KINDS
@pytest.mark.parametrize("is_first_run", [True, False])
def test_users_own_file_is_refused(tmp_path, suffix, external, is_first_run):
    source = write_source(tmp_path / f"in{suffix}", fusible=False, external=external)
    out = tmp_path / f"out{suffix}"
    if not is_first_run:
        run(source, out)
    assert_refused(source, write_source(out, fusible=False, weight=2.0, external=external))
    out.write_text("my notes")
    assert_refused(source, out)
    out.unlink()
    out.symlink_to("nowhere")
    assert_refused(source, out)


@pytest.mark.parametrize("is_sealed", [True, False])
def test_fused_model_that_the_user_changed_is_refused(tmp_path, is_sealed):
    run(source := write_source(tmp_path / "in.onnx"), out := tmp_path / "out.onnx")
    if not is_sealed:
        unseal(out)
    model = onnx.load(out)
    if is_sealed:
        model.doc_string = "mine"
    else:
        model.graph.node[-1].op_type = "Sub"
    onnx.save(model, out)
    assert_refused(source, out)


def test_text_graph_that_the_user_added_to_is_refused(tmp_path):
    run(source := write_source(tmp_path / "in.pbtxt"), out := tmp_path / "out.pbtxt")
    out.write_text(out.read_text() + "# Mine.\n")
    assert_refused(source, out)


@pytest.mark.parametrize("earlier", ["none", "sealed", "unsealed"])
def test_users_own_data_file_is_refused(tmp_path, earlier):
    source, out = write_source(tmp_path / "in.onnx", external=True), tmp_path / "out.onnx"
    data = tmp_path / "out.onnx.data"
    if earlier != "none":
        run(source, out)
    if earlier == "unsealed":
        unseal(out)
        os.utime(out, (0, 0))
    data.write_bytes(b"x" * (data.stat().st_size if data.exists() else 1200))
    assert_refused(source, out, data)
    # A model with no external data leaves it alone.
    assert run(write_source(source), out) == 1


def test_data_that_is_left_of_an_output_is_replaced(tmp_path):
    run(source := write_source(tmp_path / "in.onnx", external=True), out := tmp_path / "out.onnx")
    out.unlink()
    assert run(source, out) == 1
