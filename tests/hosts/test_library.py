"""Bundled operators against plain loops, in every host."""

import numpy as np
import pytest
from hosts.cases import Case
from hosts.onnx_sessions import one_node, session_for
from hosts.plain_loops import CASES
from kernels.arrays import LAYOUTS, laid_out
from kernels.contractions import linear, whole
from kernels.trials import as_tuple, threads

pytestmark = pytest.mark.frameworks
SIZES = [
    (0, 3),
    (3, 0),
    (1, 1),
    (2, 7),
    (7, 8),
    (8, 9),
    (9, 4),
    (17, 15),
    (4, 16),
    (3, 17),
    (33, 33),
]
each_operator = pytest.mark.parametrize("name", CASES)


def calls(name, layouts=("dense",)):
    rng, (draw, loops) = np.random.default_rng(0), CASES[name]
    for m, n in SIZES:
        values, attrs = draw(m, n, rng)
        # Broadcasting changes the values, which sizes and positions cannot bear.
        exact = [layout for layout in layouts if layout != "broadcast"]
        inputs = [
            laid_out(x, rng.choice(layouts if x.dtype.kind == "f" else exact), rng) for x in values
        ]
        with np.errstate(all="ignore"):
            wanted = loops(
                *(x.astype(float) if x.dtype.kind == "f" else x for x in inputs), **attrs
            )
        yield Case(name, inputs, attrs, as_tuple(wanted))


def check(results, case):
    where = f"{[(x.shape, x.strides) for x in case.inputs]}, {case.attrs}"
    for got, wanted in zip(map(np.asarray, results), case.expected, strict=True):
        assert got.shape == wanted.shape, where
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-5, True, where)


@each_operator
def test_in_numpy_in_any_strides(library, name):
    for layouts in (["dense"], ["transposed"], ["sliced"], LAYOUTS):
        for case in calls(name, layouts):
            check(as_tuple(library[name](*case.inputs, **case.attrs)), case)


@each_operator
def test_threads_change_no_bit(library, name):
    rng = np.random.default_rng(0)
    inputs, attrs = CASES[name][0](130, 70, rng)
    inputs = [
        x * rng.uniform(0.9, 1, x.shape).astype("f4") if x.dtype.kind == "f" else x for x in inputs
    ]
    runs = set()
    for count in (1, 2, 5):
        with threads(count):
            runs.add(
                tuple(np.asarray(y).tobytes() for y in as_tuple(library[name](*inputs, **attrs)))
            )
    assert len(runs) == 1


@each_operator
def test_in_pytorch(library, name):
    torch = pytest.importorskip("torch")
    operator = getattr(library.register_torch(), name)
    for case in calls(name, ["dense", "transposed", "sliced", "padded"]):
        check(as_tuple(operator(*map(torch.from_numpy, case.inputs), **case.attrs)), case)


@each_operator
def test_in_tensorflow(library, name):
    pytest.importorskip("tensorflow")
    operator = getattr(library.register_tensorflow(), name)
    for case in calls(name):
        check(as_tuple(operator(*case.inputs, **case.attrs)), case)


@each_operator
def test_in_onnx_runtime(library, name):

    for case in calls(name):
        session, feed = one_node(library, case)
        check(session.run(None, feed), case)


def test_pytorch_s_own_kernels_agree(library):
    torch = pytest.importorskip("torch")
    *_, case = calls("ctc_loss")
    log_probs, *others = map(torch.from_numpy, case.inputs)
    loss = torch.nn.functional.ctc_loss(log_probs.transpose(0, 1), *others, reduction="none")
    # It takes no frames for no path at all, even to an empty target.
    counted = case.inputs[2] > 0
    np.testing.assert_allclose(library.ctc_loss(*case.inputs)[counted], loss[counted], 1e-5)
    *_, case = calls("grid_sample")
    sampled = torch.nn.functional.grid_sample(
        *map(torch.from_numpy, case.inputs), align_corners=False
    )
    check([sampled], case)


def test_a_node_may_leave_out_an_optional_output(library):

    *_, case = calls("gated_delta_rule")
    for outputs in (["y"], ["y", ""]):
        session, feed = one_node(library, case, outputs=outputs)
        check(session.run(None, feed), case._replace(expected=case.expected[:1]))


def test_pytorch_updates_in_place(library):
    torch = pytest.importorskip("torch")
    append, new = library.register_torch().append_cache_, torch.ones(2, 1, 3)

    def step(cache):
        append(cache, new + 1, start=2)
        return cache.sum()

    for run in (step, torch.compile(step, fullgraph=True, backend="aot_eager")):
        cache = torch.zeros(2, 4, 3)
        assert run(cache) == 12
        assert cache[0, :, 0].tolist() == [0, 0, 2, 0]
    torch.library.opcheck(append.default, (torch.zeros(2, 4, 3), new), {"start": 1})

    weight = torch.ones(2, 4, 3, requires_grad=True)
    loss = (weight * cache).sum()
    append(cache, new, start=0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_strings_and_axes_are_exported(library, tmp_path, dynamo):
    import onnx

    torch, ops = pytest.importorskip("torch"), library.register_torch()

    class Model(torch.nn.Module):
        def forward(self, x, index):
            return ops.cumsum(ops.scatter_reduce(x, index, rows=2, reduce="mean"), axis=0)

    inputs = {"x": torch.tensor([[1.0], [3], [8]]), "index": torch.tensor([0, 0, 1])}
    path = tmp_path / "model.onnx"
    torch.onnx.export(
        Model().eval(), (*inputs.values(),), path, dynamo=dynamo, input_names=[*inputs]
    )
    (y,) = session_for(onnx.load(path), library).run(
        None, {k: x.numpy() for k, x in inputs.items()}
    )
    assert y.tolist() == [[2], [10]]


@pytest.mark.parametrize("can_be_fed", [False, True])
def test_an_initializer_is_prepared_unless_a_feed_may_replace_it(library, can_be_fed):
    import onnx

    rng, declared = np.random.default_rng(0), ", float[70, 50] w" * can_be_fed
    x, weight = whole(rng, 40, 50), whole(rng, 70, 50)
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17]>
        g (float[m, 50] x{declared}) => (float[m, 70] y) {{ y = npugen.Linear(x, w) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    session = session_for(model, library)
    for feed in ({"x": x}, {"x": x[:1]}, {"x": -x, **({"w": weight + 1} if can_be_fed else {})}):
        wanted = linear(feed["x"], feed.get("w", weight))
        np.testing.assert_array_equal(*session.run(None, feed), wanted)
