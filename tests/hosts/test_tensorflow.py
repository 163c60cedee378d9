from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from graphs import public_file
from hosts.cases import RIGHT, TWICE, assert_outputs, right_cases, wrong_cases
from numpy.testing import assert_allclose, assert_array_equal
from support import run_shell

import npugen

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def ops(tf, lib):
    return lib.register_tensorflow()


def traced(tf, ops, case):
    """The case's call as a graph whose inputs have unknown ranks."""
    given = [array for array in case.inputs if array is not None]

    @tf.function(input_signature=[tf.TensorSpec(None, array.dtype) for array in given])
    def call(*tensors):
        rest = iter(tensors)
        inputs = [None if array is None else next(rest) for array in case.inputs]
        return getattr(ops, case.op)(*inputs, **case.attrs)

    return call(*given)


@right_cases
def test_an_op_is_right_eagerly_and_in_a_graph(tf, ops, case):
    for results in (getattr(ops, case.op)(*case.inputs, **case.attrs), traced(tf, ops, case)):
        assert_outputs([np.asarray(result) for result in tf.nest.flatten(results)], case)


@wrong_cases
def test_a_bad_call_is_an_ordinary_error(tf, ops, case):
    with pytest.raises(tf.errors.InvalidArgumentError, match=case.expected):
        traced(tf, ops, case)


def test_a_number_takes_the_dtype_of_the_column_and_a_tensor_keeps_its_own(tf, ops):
    assert ops.thin(tf.ones((1, 3)), 2, step=2).numpy().tolist() == [[2, 2]]
    with pytest.raises(TypeError, match="no column for x: float64"):
        ops.row_peak(np.ones(3))


@pytest.mark.parametrize(
    ("call", "shapes", "expected"),
    [
        (lambda ops, x: ops.row_peak(x)[0], [(None, 3, 5)], (None, 3)),
        (lambda ops, x: ops.row_peak(x)[1], [None], None),
        (lambda ops, *given: ops.affine(*given), [(None, 1, None), (5,), (4, 3, None)], (4, 3, 5)),
        (lambda ops, x: ops.affine(x), [(2, None)], (2, None)),
        (lambda ops, x: ops.thin(x, 1, step=2), [(3, 8)], (3, None)),
        (lambda ops, x: ops.lookup(x, np.array([0, 1])), [None], (2, None)),
    ],
)
def test_shape_functions_tell_what_is_certain(tf, ops, call, shapes, expected):
    with tf.Graph().as_default():
        shape = call(ops, *(tf.compat.v1.placeholder(tf.float32, each) for each in shapes)).shape
    assert (tuple(shape) if shape.rank is not None else None) == expected


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [((1, None), (None, 5), (None, 5)), ((3, 1), (), (3, 1)), (None, (1, 4), (None, 4))],
)
def test_a_broadcast_size_is_inferred_only_where_it_is_certain(tf, ops, a, b, expected):
    with tf.Graph().as_default():
        y = ops.outer_sum(*(tf.compat.v1.placeholder(tf.int32, shape) for shape in (a, b)))
    assert tuple(y.shape) == expected


def test_a_wrong_rank_is_refused_while_the_graph_is_built(tf, ops):
    with tf.Graph().as_default(), pytest.raises(ValueError, match="must have 2 axes"):
        ops.lookup(tf.ones(3), np.array([0]))


def test_there_is_no_silent_gradient(tf, ops):
    x = tf.Variable([1.0, 2.0])
    with tf.GradientTape() as tape:
        y = ops.affine(x)
    with pytest.raises(LookupError, match="NpugenAffine"):
        tape.gradient(y, x)
    with tf.GradientTape() as tape, pytest.raises(LookupError, match="NpugenAffine"):
        tape.gradient(tf.function(ops.affine)(x), x)
    with pytest.raises(LookupError), tf.autodiff.ForwardAccumulator(x, tf.ones(2)):
        ops.affine(x)


def test_concurrent_calls_are_right(ops):
    (rows,) = RIGHT["threads"].inputs
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda k: ops.row_peak(rows[k:]), range(40))
    for k, (index, _) in enumerate(results):
        assert_array_equal(index, rows[k:].argmax(1))


def test_builds_that_share_an_operator_register_side_by_side(tf, ops, lib, other_build):
    (lookup,) = (
        text
        for text in Path(__file__).with_name("specs.yaml").read_text().split("---")
        if "op: lookup" in text
    )
    more = other_build("thrice", "x[...] * 3", "{}", lookup).register_tensorflow()
    again = npugen.load(lib.build_folder.path).register_tensorflow()
    tripled = more.thrice(tf.constant([[1.0], [2.0]]))
    for each in (ops, more, again):
        assert each.lookup(tripled, np.array([1])).numpy().tolist() == [[6]]


def test_a_clash_is_refused_before_anything_loads(tf, other_build):
    other_build(*TWICE).register_tensorflow()
    usurper = other_build("twice", "x[...] * 2", "{tensorflow: Softmax}")
    for clashing in (other_build("twice", "x[...] * 3"), usurper):
        with pytest.raises(ValueError, match="already has another op"):
            clashing.register_tensorflow()
        assert f"{clashing.build_folder.path}/tensorflow" not in Path("/proc/self/maps").read_text()
    tf.load_op_library(str(usurper.build_folder.path / "tensorflow" / "libnpugen_ops.so"))
    assert tf.nn.softmax([3.0, 3.0]).numpy().tolist() == [0.5, 0.5]


def imported(tf, path):
    if path.suffix == ".meta":
        definition = tf.compat.v1.MetaGraphDef.FromString(path.read_bytes()).graph_def
    else:
        definition = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(definition, name="")
    return graph


@pytest.mark.parametrize(("file", "count"), [("ssd_mobilenet_v1.meta", 1), ("faster_rcnn.pb", 2)])
def test_fused_detectors_decode_as_the_originals_do(tf, library, tmp_path, file, count):
    (tmp_path / file).symlink_to(public_file(f"graphs/{file}"))
    (tmp_path / "generated").symlink_to(library.build_folder.path)
    run_shell(f"npugen fuse {file} -o fused-{file}", tmp_path)
    library.register_tensorflow()
    original, fused = imported(tf, tmp_path / file), imported(tf, tmp_path / f"fused-{file}")
    decoders = [op for op in fused.get_operations() if op.type == "DecodeBboxV2FusionOp"]
    assert len(decoders) == count
    random = np.random.default_rng(0)
    for decoder in decoders:
        rows = decoder.inputs[0].shape[0] or decoder.inputs[1].shape[0] or 1001
        feed = {tensor.name: random.normal(size=(rows, 4)) for tensor in decoder.inputs}
        with tf.compat.v1.Session(graph=original) as before:
            expected = before.run(f"{decoder.name}/transpose_1:0", feed)
        with tf.compat.v1.Session(graph=fused) as after:
            assert_allclose(after.run(decoder.outputs[0], feed), expected, rtol=1e-5, atol=2e-6)
