import ctypes
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graphs import download, onnx_model, op_types
from hosts.cases import RIGHT, TWICE, Case, assert_outputs, right_cases, wrong_cases
from hosts.onnx_sessions import element_type, one_node, session_for
from numpy.testing import assert_allclose, assert_array_equal
from support import run_python, run_shell

import npugen
from npugen.build import build
from npugen.spec import Specs

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
errors = ort.capi.onnxruntime_pybind11_state
pytestmark = pytest.mark.frameworks


def run(lib, case, exactly=False):
    """Through OrtValues, since ONNX Runtime takes no NumPy array of bfloat16."""
    session, feed = one_node(lib, case, exactly)
    kept = {name: np.array(array, order="C") for name, array in feed.items()}
    wrap = ort.OrtValue.ortvalue_from_numpy_with_onnx_type
    values = {name: wrap(array, element_type(array)) for name, array in kept.items()}
    return [*map(as_array, session.run_with_ort_values(None, values))]


def as_array(value):
    array = np.empty(value.shape(), onnx.helper.tensor_dtype_to_np_dtype(value.element_type()))
    ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


@right_cases
def test_a_node_gives_the_right_outputs(lib, case):
    assert_outputs(run(lib, case, exactly=True), case)


@wrong_cases
def test_a_bad_run_is_an_ordinary_error(lib, case):
    session, feed = one_node(lib, case)
    with pytest.raises(errors.InvalidArgument, match=case.expected):
        session.run(None, feed)


@pytest.mark.parametrize(
    ("attrs", "message"),
    [({}, "'step' is missing"), ({"step": 2.0}, "of type INT"), ({"step": "2"}, "of type INT")],
)
def test_a_bad_attribute_stops_the_session(lib, attrs, message):
    with pytest.raises(Exception, match=message):
        one_node(lib, RIGHT["scalar"]._replace(attrs=attrs))


def test_a_list_of_another_type_is_not_taken_for_an_empty_one(lib):
    with pytest.raises(Exception, match="'extra' must be of type INTS"):
        one_node(lib, RIGHT["defaults"]._replace(attrs={"extra": [1.5]}))


def test_a_float_attribute_may_be_an_integer_or_a_tensor_of_doubles(lib):
    x = np.arange(5.0)
    attrs = {"gain": onnx.numpy_helper.from_array(np.array(1 / 3)), "pair": [2, 1]}
    assert_allclose(run(lib, Case("affine", [x], attrs, None))[0], x / 3 + 1.5, rtol=1e-15)


def test_a_float_that_was_edited_wins_over_its_stale_bits(lib):
    attrs = {"gain": 2.0, "gain_bits": np.array([1 / 3]).view(np.int64).tolist()}
    assert run(lib, Case("affine", [np.ones(1)], attrs, None))[0] == 2.5


@pytest.mark.parametrize(
    ("a", "b", "inferred"),
    [
        ("[m, 1]", "[n]", ["m", "n"]),
        ("[m, n]", "[3, n]", [3, "n"]),
        ("[m, n]", "[k, n]", None),
        ("[1, 1]", "[1, n]", [1, "n"]),
    ],
)
def test_a_broadcast_size_is_inferred_only_where_it_is_certain(lib, a, b, inferred):
    model = onnx_model(f"g (int32{a} a, int32{b} b) => (y) {{ y = npugen.OuterSum(a, b) }}")
    assert session_for(model, lib).get_outputs()[0].shape == (inferred or [])


def test_an_unaligned_input_is_served(lib):
    x = np.frombuffer(b"\0" + np.arange(40, dtype=np.float32).tobytes(), np.float32, offset=1)
    session, feed = one_node(lib, Case("row_peak", [x], {}, None))
    assert session.run(None, feed) == [39, 39]


@pytest.mark.parametrize(
    ("declared", "inferred"),
    [("[7, 3, 5]", [7, 3]), ("[n, 3, ?]", ["n", 3]), ("[?, ?, ?]", None), ("[]", None)],
)
def test_a_shape_node_after_a_fused_one_is_right(lib, declared, inferred):
    nodes = "i, v = npugen.RowPeak(x)  y = Neg(v)  size = Shape(v)"
    model = onnx_model(f"g (float{declared} x) => (y, size) {{ {nodes} }}")
    session = session_for(model, lib)
    assert session.run(["size"], {"x": np.ones((7, 3, 5), np.float32)})[0].tolist() == [7, 3]
    assert session.get_outputs()[0].shape == (inferred or [])


def test_two_names_for_a_broadcast_axis_settle_nothing(lib):
    model = onnx_model(
        "g (bool[m] c, int8[n] a) => (size) { y = npugen.Choose(c, a, a) size = Shape(y) }"
    )
    session = session_for(model, lib)
    for m, n in ((1, 4), (4, 1)):
        assert session.run(None, {"c": np.ones(m, bool), "a": np.ones(n, np.int8)}) == [4]


def test_concurrent_runs_are_right(lib):
    session, feed = one_node(lib, RIGHT["threads"])
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda k: session.run(None, {"in0": feed["in0"][k:]}), range(40))
    for k, (index, _) in enumerate(results):
        assert_array_equal(index, feed["in0"][k:].argmax(1))


def test_kernels_start_no_threads_of_their_own(lib, tmp_path):
    model = onnx_model("g (float[m, n] x) => (i, v) { i, v = npugen.RowPeak(x) }")
    model.opset_import.add(domain="npugen", version=1)
    code = """
import os, sys, numpy as np, onnxruntime as ort, npugen
options = npugen.load(sys.argv[1]).register_onnxruntime(ort.SessionOptions())
options.intra_op_num_threads = 3
session = ort.InferenceSession(bytes.fromhex(sys.argv[2]), options)
before = len(os.listdir("/proc/self/task"))
session.run(None, {"x": np.ones((4000, 1000), np.float32)})
print(len(os.listdir("/proc/self/task")) - before)
"""
    arguments = (lib.build_folder.path, model.SerializeToString().hex())
    assert run_python(code, *arguments, NPUGEN_NUM_THREADS="4") == "0\n"


def test_builds_share_options_and_registering_twice_is_harmless(lib, other_build):
    model = onnx_model("g (float[n] x) => (i, v) { t = npugen.Twice(x) i, v = npugen.RowPeak(t) }")
    again = npugen.load(lib.build_folder.path)
    session = session_for(model, lib, other_build(*TWICE), lib, again)
    assert session.run(None, {"x": np.float32([1, 5, 2])}) == [1, 10]


def test_the_options_that_a_session_gives_back_can_be_registered_again(lib):
    session, feed = one_node(lib, RIGHT["rank 0"])
    options = lib.register_onnxruntime(session.get_session_options())
    model = onnx_model("g (float[n] in0) => (i, v) { i, v = npugen.RowPeak(in0) }")
    model.opset_import.add(domain="npugen", version=1)
    assert ort.InferenceSession(model.SerializeToString(), options).run(None, feed) == [4, 4]


def test_a_clash_is_refused_but_other_options_are_free(other_build):
    first, second = other_build(*TWICE), other_build("twice", "x[...] * 3")
    options = first.register_onnxruntime(ort.SessionOptions())
    with pytest.raises(ValueError, match="already have another Twice"):
        second.register_onnxruntime(options)
    path = second.build_folder.path / "onnxruntime" / "libnpugen_ops.so"
    with pytest.raises(errors.InvalidArgument, match="already have another Twice"):
        options.register_custom_ops_library(str(path))
    session = session_for(onnx_model("g (float[n] x) => (y) { y = npugen.Twice(x) }"), second)
    assert session.run(None, {"x": np.float32([1])}) == [3]


def test_a_damaged_binary_and_a_missing_library_are_errors(lib, tmp_path):
    copy = npugen.load(shutil.copytree(lib.build_folder.path, tmp_path / "copy"))
    path = copy.head.binary_for(*RIGHT["by value"].inputs)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(Exception, match=f"{path.name} is damaged"):
        one_node(copy, RIGHT["by value"])
    copy.build_folder.manifest["hosts"].clear()
    with pytest.raises(npugen.LoadError, match="--for onnxruntime"):
        copy.register_onnxruntime(ort.SessionOptions())


def test_a_library_registers_its_own_build_after_the_folder_has_changed(other_build, tmp_path):
    old = npugen.load(shutil.copytree(other_build(*TWICE).build_folder.path, tmp_path / "copy"))
    build(Specs(), tmp_path / "copy")
    assert not list(tmp_path.rglob("*.so"))
    session = session_for(onnx_model("g (float[n] x) => (y) { y = npugen.Twice(x) }"), old)
    assert session.run(None, {"x": np.float32([4])}) == [8]


def test_fused_minilm_gives_the_original_embeddings(library, tmp_path):
    (tmp_path / "model.onnx").symlink_to(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    (tmp_path / "generated").symlink_to(library.build_folder.path)
    run_shell("npugen fuse model.onnx -o fused.onnx --expect 19", tmp_path)
    assert op_types(onnx.load(tmp_path / "fused.onnx")).count("LayerNorm") == 13
    original = ort.InferenceSession(tmp_path / "model.onnx")
    options = library.register_onnxruntime(ort.SessionOptions())
    fused = ort.InferenceSession(tmp_path / "fused.onnx", options)
    random = np.random.default_rng(0)
    for shape in ((1, 1), (1, 7), (3, 33), (8, 128)):
        lengths = random.integers(1, shape[1] + 1, (shape[0], 1))
        feed = {
            "input_ids": random.integers(1000, 30_000, shape),
            "attention_mask": (np.arange(shape[1]) < lengths).astype(np.int64),
            "token_type_ids": np.zeros(shape, np.int64),
        }
        assert_allclose(fused.run(None, feed)[0], original.run(None, feed)[0], rtol=0, atol=1e-4)
