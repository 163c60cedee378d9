import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from formulas import spec_text
from graphs import op_types, run_onnx
from hosts.cases import RIGHT, TWICE, assert_outputs, right_cases, wrong_cases
from hosts.gradient_cases import BUNDLED
from kernels.trials import as_tuple
from numpy.testing import assert_allclose, assert_array_equal
from support import run_python

import npugen
from npugen.runtime.dtypes import DType
from npugen.workflows.samples import Sampler

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def ops(torch, lib):
    return lib.register_torch()


def as_tensor(torch, array):
    if array.dtype == DType.BFLOAT16.numpy:
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def arguments_of(torch, case):
    if case.op == "thin":
        return as_tensor(torch, case.inputs[0]), case.inputs[1].item()
    return tuple(None if array is None else as_tensor(torch, array) for array in case.inputs)


def as_arrays(results):
    tensors = results if isinstance(results, tuple) else [results]
    dtypes = [DType(str(tensor.dtype).removeprefix("torch.")).numpy for tensor in tensors]
    return [np.array(t.tolist(), d).reshape(t.shape) for t, d in zip(tensors, dtypes, strict=True)]


def module_of(torch, function):
    return type("Call", (torch.nn.Module,), {"forward": lambda self, inputs: function(*inputs)})()


@right_cases
def test_an_op_is_right(torch, ops, case):
    op = getattr(ops, case.op)
    assert_outputs(as_arrays(op(*arguments_of(torch, case), **case.attrs)), case)


@pytest.mark.parametrize(
    "name",
    [
        *("all given", "a gap", "rank 0", "scalar", "by value", "names", "bfloat16"),
        *("column and row", "number and matrix", "1 beside 0"),
    ],
)
def test_every_kind_of_argument_passes_opcheck(torch, ops, name):
    case = RIGHT[name]
    torch.library.opcheck(getattr(ops, case.op), arguments_of(torch, case), case.attrs)


@wrong_cases
def test_a_bad_call_is_an_ordinary_error(torch, ops, case):
    with pytest.raises((ValueError, IndexError), match=case.expected):
        getattr(ops, case.op)(*arguments_of(torch, case), **case.attrs)


@pytest.mark.parametrize("name", BUNDLED.operators)
def test_a_bundled_operator_traces_with_dynamic_shapes(torch, library, name):
    op, spec = getattr(library.register_torch(), name), BUNDLED.operators[name]
    sampler, random = Sampler(spec, spec.columns[0], BUNDLED.reducers), np.random.default_rng(0)
    cases = []
    for first in (6, 20):
        near = {symbol.name: first + 2 * k for k, symbol in enumerate(sampler.program.symbols)}
        # A larger window would leave sizes of 0 and 1, for which PyTorch compiles anew.
        is_windowed = "dilation" in spec.attrs
        near |= {"R": 3, "S": 2} if is_windowed else {}
        attrs = cases[0].attrs if cases else spec.attr_defaults if is_windowed else None
        cases.append(sampler.draw(random, near=near, batch=(first - 1,), attrs=attrs))
    small, large = ([as_tensor(torch, case.inputs[n]) for n in spec.inputs] for case in cases)
    torch.library.opcheck(op, tuple(small), attrs)

    module = module_of(torch, lambda *inputs: op(*inputs, **attrs))
    free = [dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO) for tensor in small]
    exported = torch.export.export(module, (small,), dynamic_shapes=[free]).module()
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(small)
    expected = library[name](**cases[1].arguments())
    for traced in (exported, compiled):
        with torch.compiler.set_stance("fail_on_recompile"):
            found = as_arrays(traced(large))
        for pair in zip(found, as_tuple(expected), strict=True):
            assert_array_equal(*pair)


def test_a_condition_in_a_size_guards_its_reads_while_tracing(torch, build_text):
    built = build_text(
        """
        op: guarded
        inputs: {x: {shape: [N], dtype: float32}}
        outputs:
          y:
            shape: ["N if k < 2 and v[k] > 0 else 1", "3 if k >= 2 or v[k] > 0 else 2"]
            dtype: x
        attrs: {k: {type: int}, v: {type: list_int, default: [1, 0]}}
        compute: y[i, j] = x[0]"""
    )
    for k, shape in enumerate([(5, 3), (1, 2), (1, 3)]):
        for device in ("cpu", "meta"):
            assert built.register_torch().guarded(torch.ones(5, device=device), k).shape == shape


def test_inductor_compiles_several_outputs_and_attributes_with_dynamic_shapes(torch, ops):
    def peaks(x):
        index, value = ops.row_peak(ops.thin((x + 1).T, 2, step=x.shape[0] // 3))
        return index + 1, value * 3

    torch.compiler.reset()
    compiled = torch.compile(peaks, fullgraph=True, dynamic=True)
    for x in (torch.rand(9, 4), torch.rand(20, 7)):
        expected = ((x + 1).T[:, :: len(x) // 3] * 2).max(dim=1)
        torch.testing.assert_close(compiled(x), (expected.indices + 1, expected.values * 3))


def test_strided_tensors_get_the_strides_that_were_traced(torch, ops):
    a = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    mask = a[0, 0] > 0.5
    result = ops.choose(mask, a, -a)
    assert torch.equal(result, torch.where(mask, a, -a))
    assert result.stride() == a.stride()
    torch.library.opcheck(ops.choose, (mask, a, -a))
    torch.library.opcheck(ops.choose, (mask.T, torch.rand(3, 1, 1), torch.rand(4)))


def test_tensors_are_not_copied(torch, ops):
    huge = torch.ones(1, dtype=torch.bfloat16).expand(2**40, 0)
    assert ops.choose(torch.tensor(True), huge, huge).shape == huge.shape
    table = torch.arange(3.0).expand(2**40, 3)
    assert ops.lookup(table, torch.tensor([2**39])).tolist() == [[0, 1, 2]]
    x = torch.ones(1 << 20, dtype=torch.bfloat16)
    tracemalloc.start()
    ops.choose(torch.tensor(True), x, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * x.nbytes


def test_only_asking_for_a_gradient_is_an_error(torch, ops):
    weight, x = torch.nn.Parameter(torch.ones(3)), torch.ones(2, 3)

    def loss(weight):
        return ops.row_peak(ops.affine(x, weight, gain=2.0))[1].sum() + weight.sum()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert loss(weight) == compiled(weight) == 8
    for ask in (
        lambda: loss(weight).backward(),
        lambda: compiled(weight).backward(),
        lambda: torch.func.grad(loss)(torch.ones(3)),
        lambda: torch.func.jvp(loss, (torch.ones(3),), (torch.ones(3),)),
    ):
        with pytest.raises(RuntimeError, match=r"torch\.ops\.npugen\.\w+ has no gradient"):
            ask()


@pytest.mark.parametrize("dynamo", [True, False])
def test_an_exported_module_runs_in_onnx_runtime(torch, ops, lib, tmp_path, dynamo):
    onnx = pytest.importorskip("onnx")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(torch.rand(3))

        def forward(self, x):
            thinned = ops.thin(x, 2, step=2)
            return ops.row_peak(ops.affine(thinned, None, self.bias, negate=True, pair=[3, 1]))

    model, path = Model().eval(), tmp_path / "model.onnx"
    free = {"dynamic_shapes": [{0: "m"}]} if dynamo else {"dynamic_axes": {"x": {0: "m"}}}
    torch.onnx.export(model, (torch.rand(4, 6),), path, input_names=["x"], dynamo=dynamo, **free)
    assert {"Thin", "Affine", "RowPeak"} <= set(op_types(onnx.load(path)))
    x = torch.rand(9, 6)
    expected = (-(x[:, ::2] * 0.2 + model.bias.detach() + 2.0)).max(dim=1)
    index, value = run_onnx(path, {"x": x.numpy()}, lib)
    assert_array_equal(index, expected.indices)
    assert_allclose(value, expected.values, rtol=1e-6)


@pytest.mark.parametrize("dynamo", [True, False])
def test_an_exported_float_attribute_keeps_its_64_bits(torch, ops, lib, tmp_path, dynamo):
    pytest.importorskip("onnxscript")
    case, path = RIGHT["64-bit floats"], tmp_path / "model.onnx"
    forward = {"forward": lambda self, x: ops.affine(x, **case.attrs)}
    model = type("Model", (torch.nn.Module,), forward)().eval()
    torch.onnx.export(model, arguments_of(torch, case), path, input_names=["x"], dynamo=dynamo)
    assert_outputs(run_onnx(path, {"x": case.inputs[0]}, lib), case)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: x[:], npugen.Tensor])
def test_autograd_learns_that_out_was_written(torch, lib, wrap):
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    lib.affine(torch.ones(3), out=wrap(saved))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_is_a_tensor_that_requires_grad_only_if_detached(torch, lib):
    weight = torch.ones((), requires_grad=True)
    loss = weight * weight
    with pytest.raises(TypeError, match="detach"):
        lib.row_peak(torch.zeros(3), out=(None, weight))
    assert weight.item() == 1
    lib.row_peak(torch.zeros(3), out=(None, weight.detach()))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.slow
def test_a_rebuilt_operator_is_compiled_anew(torch, build_text, tmp_path):
    code = """
import sys, torch, npugen
ops = npugen.load(sys.argv[1]).register_torch()
torch.compiler.config.cache_key_tag = "mine"
y = torch.compile(lambda x: ops.f(x) + 1, fullgraph=True)(torch.arange(3.0))
print(y.tolist(), torch.compiler.config.cache_key_tag[:4])
"""
    for dtype, expected in (("float32", "[1.0, 3.0, 5.0]"), ("int32", "[1, 3, 5]")):
        built = build_text(
            spec_text(f"y[i] = {dtype}(2 * x[i])", {"x": "float32 N"}, {"y": f"{dtype} N"})
        )
        printed = run_python(
            code, built.build_folder.path, timeout=600, TORCHINDUCTOR_CACHE_DIR=str(tmp_path)
        )
        assert printed == f"{expected} mine\n"


def test_concurrent_calls_are_right(torch, ops):
    rows = torch.tensor(RIGHT["threads"].inputs[0])
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda k: ops.row_peak(rows[k:]), range(40))
    for k, (index, _) in enumerate(results):
        assert torch.equal(index, rows[k:].argmax(1))


def test_builds_register_side_by_side_unless_a_name_is_another_s(torch, ops, lib, other_build):
    other_build(*TWICE).register_torch()
    lib.register_torch()
    assert ops.row_peak(ops.twice(torch.tensor([1.0, 4.0])))[1] == 8
    theirs = torch.library.Library("theirs", "FRAGMENT")
    theirs.define("twice(Tensor x) -> Tensor")
    with pytest.raises(ValueError, match=r"already has another torch\.ops\.theirs\.twice"):
        other_build(*TWICE).register_torch(namespace="theirs")


EDITED = """
op: edited
inputs: {x: {shape: [N], dtype: float32}}
outputs: {y: {shape: [N], dtype: x}}
grad: true
compute: y[i] = x[i] ** 2
"""


@pytest.mark.filterwarnings("ignore")
def test_an_edited_operator_replaces_the_old_one(torch):
    mine = npugen.compile(EDITED).register_torch(namespace="mine")
    x, held = torch.tensor([1.0, 3.0], requires_grad=True), mine.edited
    compiled = torch.compile(
        lambda x: torch.ops.mine.edited(x) + 1, fullgraph=True, backend="aot_eager"
    )

    def values_and_slopes(y):
        return y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist()

    assert values_and_slopes(compiled(x)) == ([2, 10], [2, 6])
    pending = held(x)
    npugen.compile(EDITED.replace("** 2", "** 3")).register_torch(namespace="mine")
    assert values_and_slopes(held(x)) == ([1, 27], [3, 27])
    assert values_and_slopes(compiled(x)) == ([2, 28], [3, 27])
    assert values_and_slopes(pending) == ([1, 9], [2, 6])

    summed = EDITED.replace("[N], dtype: x", "[], dtype: x").replace(
        "grad: true", "attrs: {k: {type: int, default: 2}}"
    )
    npugen.compile(
        summed.replace("y[i] = x[i] ** 2", "y = k * sum(x[i] for i in N)")
    ).register_torch("mine")
    assert (mine.edited(x, k=3).item(), compiled(x).item()) == (12, 9)
    with pytest.raises(RuntimeError, match="has no gradient"):
        mine.edited(x).backward()
