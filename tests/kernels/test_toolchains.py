"""The kernel tests again: on the other targets, with clang, under sanitizers, and on aarch64."""

import os
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from kernels.test_operators import CASES, check
from support import ROOT, require_program

from npugen.build import build
from npugen.ir import compile_program, evaluate
from npugen.resources import HEADERS, OPS
from npugen.runtime.cpu import usable_targets
from npugen.spec import Specs, load_specs

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
BEST, *OTHERS = usable_targets()


def run_kernel_tests(**settings):
    """Most tests of this folder, in new processes. Each setting has seeds of its own."""
    first = zlib.crc32(settings["CC"].encode() + settings["NPUGEN_TARGET"].encode())
    # This file's turn comes last, when the other cores have nothing left to do.
    options = ["-x", "-q", "--capture=sys", "-n", "auto", "-m", "not slow or each_toolchain"]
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
    run_kernel_tests(CC=compiler, NPUGEN_TARGET=target)


def test_under_address_and_undefined_behaviour_sanitizers():
    """On the portable target, where every access is plain C that the sanitizers can see."""
    find = [require_program("gcc"), "-print-file-name=libasan.so"]
    run_kernel_tests(
        CC="env -u LD_PRELOAD gcc",  # The sanitizer's allocator would slow the compiler too.
        CFLAGS="-O1 -fsanitize=address,undefined -fno-sanitize-recover=all --param asan-globals=0",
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


@pytest.mark.parametrize("name", ["softmax", "mean_var", "row_best", "nearest_centroid"])
def test_aarch64_under_qemu(emulated_runner, name, tmp_path):
    specs, case = load_specs([OPS]), CASES[name]
    spec = replace(specs.operators[name], columns=specs.operators[name].columns[:1])
    summary = build(Specs({name: spec}, specs.reducers), tmp_path / "built", targets=["aarch64"])
    (library,) = summary.folder.glob(f"**/{name}-1*.so")
    program = compile_program(spec, spec.columns[0], specs.reducers)

    def run(*inputs):
        # The reference lends only the outputs' shapes and types.
        like = evaluate(program, dict(zip(spec.inputs, inputs, strict=True)))
        arrays = [*inputs, *(np.full_like(array, 99, order="C") for array in like.values())]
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
        reply = subprocess.check_output([*emulated_runner, library], input=message)
        parts = np.split(np.frombuffer(reply, np.uint8), np.cumsum([a.nbytes for a in arrays[:-1]]))
        results = [
            part.view(a.dtype).reshape(a.shape) for part, a in zip(parts, arrays, strict=True)
        ]
        return tuple(results[len(inputs) :])

    rng = np.random.default_rng(0)
    for m, n in ((1, 1), (3, 4), (19, 7), (5, 66), (130, 301)):
        check(run, case, case.inputs(m, n, rng), {})
