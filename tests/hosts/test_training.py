"""Gradients in the hosts, and PyTorch's transforms, autocast, layouts and threads."""

from pathlib import Path

import numpy as np
import pytest
from hosts.conftest import HOSTS
from support import ROOT, run_python

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def built(build_text):
    return build_text(Path(__file__).with_name("training.yaml").read_text(), hosts=HOSTS)


@pytest.fixture(scope="module")
def ops(torch, built):
    return built.register_torch()


def plain(x, gain=1, shift=0, slope=1):
    return gain * (slope * x).tanh() + shift, x.norm(dim=-1)


def loss_of(function):
    def loss(x, gain):
        y, size = function(x, gain, slope=0.3)
        return (y * y).sum() + size.sum()

    return loss


def test_the_transforms_agree_with_plain_pytorch(torch, ops):
    x, gain, func = torch.randn(4, 3, 5), torch.randn(5), torch.func
    for transform in (
        lambda f: func.grad(loss_of(f), (0, 1))(x, gain),
        lambda f: func.grad(loss_of(f), 1)(x, gain[:1]),
        lambda f: func.vmap(f, (1, None))(x, gain),
        lambda f: func.vmap(f, (None, 1))(x, x[0].T),
        lambda f: func.vmap(f, (0, None, None))(x[:, 0], gain, x[0])[0],
        lambda f: func.vmap(func.vmap(f))(x),
        lambda f: func.vmap(func.grad(loss_of(f), (0, 1)), (0, None))(x, gain),
        lambda f: func.grad(lambda x: func.vmap(f)(x)[0].sum())(x),
        lambda f: func.jacrev(f)(x[0]),
    ):
        torch.testing.assert_close(transform(ops.gain_tanh), transform(plain))


def test_vmap_keeps_the_meaning_of_an_axis(torch, library):
    ops, x = library.register_torch(), torch.randn(2, 3, 4)
    for axis in (0, 1, -1, -2):
        found = torch.vmap(lambda x, axis=axis: ops.cumsum(x, axis), 1)(x)
        torch.testing.assert_close(found, torch.vmap(lambda x, axis=axis: x.cumsum(axis), 1)(x))


def test_inductor_compiles_both_passes(torch, ops):
    torch.compiler.reset()
    compiled = torch.compile(loss_of(ops.gain_tanh), fullgraph=True, dynamic=True)
    for shape in ((3, 5), (7, 4)):
        inputs = torch.randn(shape, requires_grad=True), torch.randn(shape[1], requires_grad=True)
        found, wanted = (
            torch.autograd.grad(f(*inputs), inputs) for f in (compiled, loss_of(plain))
        )
        torch.testing.assert_close(found, wanted)
    torch.library.opcheck(ops.gain_tanh, inputs)


def test_an_unused_output_brings_no_nan(torch, ops):
    x = torch.zeros(2, 3, requires_grad=True)
    ops.gain_tanh(x)[0].sum().backward()
    assert x.grad.tolist() == [[1] * 3] * 2


def test_only_the_gradients_that_are_needed_are_made(torch, ops):
    from torch.utils._python_dispatch import TorchDispatchMode

    made = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args, kwargs=None):
            results = function(*args, **kwargs or {})
            made.extend(x.shape for x in (results if "gain_tanh" in str(function) else ()))
            return results

    loss = loss_of(ops.gain_tanh)(torch.randn(2, 3), torch.randn(3, requires_grad=True))
    with Watch():
        loss.backward()
    assert made == [(3,)]


def test_an_input_that_grad_leaves_out_is_an_error(torch, ops):
    y, _ = ops.gain_tanh(torch.ones(3), None, torch.ones(3, requires_grad=True))
    with pytest.raises(RuntimeError, match="no gradient for 'shift'"):
        y.sum().backward()


def test_an_input_that_changed_since_is_an_error(torch, ops):
    y = ops.cubed(x := torch.ones(3, requires_grad=True) * 2)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_second_derivative_is_right_or_an_error(torch, ops):
    def by_autograd(function, x):
        (first,) = torch.autograd.grad(function(x), x, create_graph=True)
        return torch.autograd.grad(first.sum() + x.sum(), x)[0] - 1

    def by_func(function, x):
        return torch.func.grad(lambda x: torch.func.grad(function)(x).sum())(x)

    for second in (by_autograd, by_func):
        x = torch.tensor([1.0, 2.0], requires_grad=True)
        assert second(lambda x: ops.cubed(x).sum(), x).tolist() == [6, 12]
        with pytest.raises(RuntimeError, match="no second derivative"):
            second(lambda x: ops.gain_tanh(x)[0].sum(), x)


def test_autocast_finds_a_column(torch, ops):
    layer, gain = torch.nn.Linear(4, 5), torch.randn(5, requires_grad=True)
    x, found = torch.randn(3, 4), []
    for function in (ops.gain_tanh, lambda x, gain: plain(x.float(), gain)):
        with torch.autocast("cpu", torch.bfloat16):
            y, _ = function(layer(x), gain)
        found.append((y, *torch.autograd.grad(y.sum(), (layer.weight, gain))))
    torch.testing.assert_close(*found, rtol=0.02, atol=0.02)


def test_results_keep_channels_last(torch, ops):
    x, gain = torch.randn(2, 5, 3, 4).to(memory_format=torch.channels_last), torch.randn(5)
    for op, args, wanted in (
        (ops.channel_gain, (x, gain), x * gain[:, None, None]),
        (ops.cubed, (x,), x**3),
        (ops.gain_tanh, (x,), x.tanh()),
    ):
        y = y[0] if isinstance(y := op(*args), tuple) else y
        torch.testing.assert_close(y, wanted, check_stride=True)
        torch.library.opcheck(op, args)


@pytest.mark.parametrize(
    ("setting", "expected"), [("", "0 2 2"), ("npugen.set_num_threads(2)", "1 1 1")]
)
def test_a_call_follows_pytorch_s_threads_unless_told(torch, built, setting, expected):
    code = f"""
import os, sys, numpy, torch, npugen
ops, x = npugen.load(sys.argv[1]).register_torch(), torch.from_numpy(numpy.ones(1 << 22, "f4"))
{setting}
found = []
for threads in (1, 3, 3):
    torch.set_num_threads(threads)
    before = len(os.listdir("/proc/self/task"))
    assert ops.cubed(x).numpy().min() == 1
    found.append(len(os.listdir("/proc/self/task")) - before + sum(found[-1:]))
print(*found)
"""
    assert run_python(code, built.build_folder.path, timeout=120).strip() == expected


def test_tensorflow_sums_over_what_was_broadcast(built):
    tf, ops = pytest.importorskip("tensorflow"), built.register_tensorflow()
    x, gain = tf.Variable(np.linspace(1, 2, 6).reshape(2, 3)), tf.Variable(np.array([2.0]))

    def gradients(function):
        with tf.GradientTape() as tape:
            y = function(x, gain)
        return tape.gradient(y, [x, gain])

    def ours(x, gain):
        return ops.gain_tanh(x, gain, tf.ones(3, tf.float64), slope=0.1)[0]

    wanted = gradients(lambda x, gain: gain * tf.tanh(x / 10))
    for found in (
        gradients(ours),
        gradients(tf.function(ours)),
        tf.function(lambda: gradients(ours))(),
    ):
        for pair in zip(found, wanted, strict=True):
            np.testing.assert_allclose(*pair, 1e-12)


def test_tensorflow_refuses_an_input_that_grad_leaves_out(built):
    tf, ops = pytest.importorskip("tensorflow"), built.register_tensorflow()
    shift = tf.Variable([1.0, 2.0])
    with tf.GradientTape() as tape:
        y, _ = ops.gain_tanh(tf.ones(2), None, shift)
    with pytest.raises(LookupError, match="no gradient for 'shift'"):
        tape.gradient(y, shift)


def test_the_backward_scan_keeps_few_states(library):
    code = """
import resource, sys, numpy as np, npugen
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
gradient, L, D, N = npugen.load(sys.argv[1]).selective_scan_grad, 4096, 256, 16
wide, narrow = (np.full((1, L, size), 0.01, "f4") for size in (D, N))
inputs = wide, wide, np.full((D, N), -1, "f4"), narrow, narrow
gradient(*(x[:, :1] if x.ndim == 3 else x for x in (*inputs, wide)))
out, before = tuple(x.copy() for x in inputs), peak()
gradient(*inputs, wide, out=out)
print((peak() - before) / (4 * L * D * N))
"""
    assert float(run_python(code, library.build_folder.path)) < 0.1


@pytest.mark.slow
def test_the_example_trains_as_plain_pytorch_does(torch):
    code = "from benchmarks.training.mamba import main; raise SystemExit(main(8))"
    assert "The losses differ by" in run_python(code, cwd=ROOT, timeout=600)
