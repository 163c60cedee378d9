"""The kernel tests again: on the other targets, with clang, under sanitizers, and on aarch64."""

import math
import os
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from formulas import spec_text
from kernels import contractions as plain
from kernels.test_contractions import PRODUCT
from kernels.test_operators import CASES, check
from support import ROOT, require_program

from npugen.build import build
from npugen.ir import compile_program, evaluate
from npugen.resources import HEADERS, OPS
from npugen.runtime.cpu import usable_targets
from npugen.spec import Specs, load_specs, specs_from_text

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
BEST, *OTHERS = usable_targets()


def run_kernel_tests(third, **settings):
    """A third of this folder's tests, in new processes. Each setting has seeds of its own."""
    first = zlib.crc32(settings["CC"].encode() + settings["NPUGEN_TARGET"].encode())
    # This file's turn comes last, when the other cores have nothing left to do.
    options = ["-x", "-q", "--capture=sys", "-n", "auto", "-m", "not slow or each_toolchain"]
    options += [] if os.environ.get("NPUGEN_EVERY_TOOLCHAIN") else [f"--third={third}"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, HERE],
        cwd=ROOT,
        env=os.environ | {"NPUGEN_SEEDS": f"{first}:{first + 4}"} | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-8000:]


@pytest.mark.parametrize(
    ("compiler", "target"),
    [*(("gcc", target) for target in OTHERS[:-1]), ("clang", BEST)],
)
def test_each_compiler_and_target(compiler, target):
    """The portable target has its turn under the sanitizers."""
    require_program(compiler)
    run_kernel_tests(int(compiler == "clang"), CC=compiler, NPUGEN_TARGET=target)


def test_under_address_and_undefined_behaviour_sanitizers():
    """On the portable target, where every access is plain C that the sanitizers can see."""
    find = [require_program("gcc"), "-print-file-name=libasan.so"]
    run_kernel_tests(
        2,
        CC="env -u LD_PRELOAD gcc",  # The sanitizer's allocator would slow the compiler too.
        CFLAGS="-Og -fsanitize=address,undefined -fno-sanitize-recover=all --param asan-globals=0"
        " --param asan-instrumentation-with-call-threshold=0",
        LD_PRELOAD=subprocess.check_output(find, text=True).strip(),
        ASAN_OPTIONS="detect_leaks=0",
        NPUGEN_TARGET=usable_targets()[-1],
    )


@pytest.fixture(scope="module")
def emulated_runner(tmp_path_factory):
    compiler, emulator = map(require_program, ("aarch64-linux-gnu-gcc", "qemu-aarch64"))
    runner = tmp_path_factory.mktemp("aarch64") / "runner"
    subprocess.run([compiler, f"-I{HEADERS}", HERE / "runner.c", "-o", runner, "-ldl"], check=True)
    return [emulator, "-L", "/usr/aarch64-linux-gnu", runner]


def emulated(runner, specs, name, folder):
    """The first column of an operator with no attributes and nothing optional, as a function."""
    spec = replace(specs.operators[name], columns=specs.operators[name].columns[:1])
    summary = build(
        Specs({name: spec}, specs.reducers), folder / "built", targets=["aarch64"], gradients=False
    )
    (library,) = summary.folder.glob(f"**/{name}-1*.so")
    program = compile_program(spec, spec.columns[0], specs.reducers)

    def run(*inputs, like=(), cpu="max"):
        # The reference lends only the outputs' shapes and types.
        like = like or evaluate(program, dict(zip(spec.inputs, inputs, strict=True))).values()
        arrays = [*inputs, *(np.full_like(array, 99, order="C") for array in like)]
        sizes = {
            axis: size
            for tensor, array in zip(program.arguments, arrays, strict=True)
            for axis, size in zip(tensor.shape, array.shape, strict=True)
        }
        request = [np.int64([len(program.symbols), *map(sizes.get, program.symbols), len(arrays)])]
        for array in arrays:
            strides = [stride // array.itemsize for stride in array.strides]
            request += [np.int64([array.nbytes, array.ndim, *array.shape, *strides]), array]
        message = b"".join(part.tobytes() for part in request)
        reply = subprocess.check_output([*runner, library], input=message, env={"QEMU_CPU": cpu})
        parts = np.split(np.frombuffer(reply, np.uint8), np.cumsum([a.nbytes for a in arrays[:-1]]))
        results = [
            part.view(a.dtype).reshape(a.shape) for part, a in zip(parts, arrays, strict=True)
        ]
        return tuple(results[len(inputs) :])

    return run


@pytest.mark.parametrize("name", ["softmax", "mean_var", "row_best", "nearest_centroid"])
def test_aarch64_under_qemu(emulated_runner, name, tmp_path):
    run, case = emulated(emulated_runner, load_specs([OPS]), name, tmp_path), CASES[name]
    rng = np.random.default_rng(0)
    for m, n in ((1, 1), (3, 4), (19, 7), (5, 66), (130, 301)):
        check(run, case, case.inputs(m, n, rng), {})


@pytest.mark.parametrize(
    "dtypes", ["float32 float32 float32", "int8 int8 int32", "uint8 int8 int32"]
)
def test_products_under_qemu(emulated_runner, dtypes, tmp_path):
    """With and without the dot-product instructions."""
    (left, right, result), rng = dtypes.split(), np.random.default_rng(0)
    text = spec_text(PRODUCT, {"x": f"{left} M, K", "w": f"{right} N, K"}, {"y": f"{result} M, N"})
    run = emulated(emulated_runner, specs_from_text(text), "f", tmp_path)
    for m, n, k in (x for x in plain.product_sizes(rng) if math.prod(x) < 1 << 23):
        if result == "float32":
            x, w = plain.whole(rng, m, k), plain.whole(rng, n, k)
            x[0, -1] = np.inf
        else:
            x, w = plain.extreme(rng, left, m, k), plain.extreme(rng, right, n, k)
        with np.errstate(invalid="ignore"):
            wanted = plain.linear(x, w).astype(result)
        for cpu in ("max", "cortex-a53")[: 1 + (result == "int32")]:
            np.testing.assert_array_equal(*run(x, w, like=[wanted], cpu=cpu), wanted)


def test_a_convolution_and_attention_under_qemu(emulated_runner, tmp_path):
    compute = """
        near[o, i, j] = sum(
            x[c, i + r - 1, j + s - 1] * w[o, c, r, s] for c in C for r in 3 for s in 3
            if 1 <= i + r <= H and 1 <= j + s <= W
        )"""
    inputs, rng = {"x": "float32 C, H, W", "w": "float32 O, C, 3, 3"}, np.random.default_rng(0)
    text = spec_text(compute, inputs, {"near": "float32 O, H, W"})
    run = emulated(emulated_runner, specs_from_text(text), "f", tmp_path / "conv")
    x, w = plain.whole(rng, 5, 23, 23), plain.whole(rng, 17, 5, 3, 3)
    for w[0, 0, 0, 0] in (1, np.inf):
        with np.errstate(invalid="ignore"):
            (wanted,) = plain.conv(x[None], w, np.zeros(17), padding=(1, 1)).astype("f4")
        np.testing.assert_array_equal(*run(x, w, like=[wanted]), wanted)

    compute = """
        z[t, s] = sum(q[t, d] * k[s, d] for d in D) / sqrt(D) if s <= t + S - T else -inf
        peak[t] = max(z[t, s] for s in S)
        e[t, s] = exp(z[t, s] - peak[t])
        y[t, d] = sum(e[t, s] * v[s, d] for s in S) / sum(e[t, s] for s in S)"""
    inputs = {"q": "float32 T, D", "k": "float32 S, D", "v": "float32 S, D"}
    text = spec_text(compute, inputs, {"y": "float32 T, D"})
    run = emulated(emulated_runner, specs_from_text(text), "f", tmp_path / "attention")
    for queries, keys in ((1, 513), (193, 520), (70, 60)):
        q, k, v = (rng.standard_normal((n, 17), np.float32) for n in (queries, keys, keys))
        with np.errstate(invalid="ignore"):
            wanted = plain.attention(*(x[None, None] for x in (q, k, v)), causal=True)[0, 0]
        np.testing.assert_allclose(*run(q, k, v, like=[q]), wanted, 0, 2e-6)
