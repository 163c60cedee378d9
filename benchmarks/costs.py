"""What the tables leave out: growth with the data, threads, scratch memory and build time.

Run `python -m benchmarks.costs`, with the names of some of these measurements to pick them.
"""

import compileall
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import npugen
from benchmarks.peers.with_npugen import prepare
from benchmarks.workloads import WORKLOADS, normals
from npugen.resources import OPS
from npugen.workflows.timing import median_seconds

FIRST_RESULT = """
import numpy, npugen
npugen.load("generated").softmax(numpy.ones((1536, 128), "float32"))
"""
TORCH_COMPILE = """
import time, torch
x = torch.ones(1536, 128)
def softmax(x):
    e = (x - x.amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)
start = time.perf_counter()
torch.compile(softmax)(x)
print(time.perf_counter() - start)
"""


def _in_turns(*calls: Callable[[], object]) -> list[float]:
    rounds = [[median_seconds(call, 0.05, least_calls=2) for call in calls] for _ in range(3)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def growth() -> None:
    """From half the size beyond the cache to ten times that, which takes 1.3 GB."""
    for name, workload in WORKLOADS.items():
        half = workload.n[1] // 2
        calls = (prepare(workload, workload.inputs(n), 1).call for n in (half, 10 * half))
        small, large = _in_turns(*calls)
        print(f"Ten times the data takes {large / small:.1f} times as long for {name}.", flush=True)


def threads() -> None:
    workload = WORKLOADS["nearest_centroid_128"]
    inputs = workload.inputs(65536)
    times = [median_seconds(prepare(workload, inputs, count).call, 0.3) for count in (1, 2) * 3]
    speedup = statistics.median(times[::2]) / statistics.median(times[1::2])
    print(f"Two threads are {speedup:.2f} times as fast as one on nearest_centroid_128.")


def _resident_bytes(kind: str) -> int:
    found = re.search(rf"{kind}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def scratch() -> None:
    inputs = normals((1_000_000, 32), (1000, 32))
    call = prepare(WORKLOADS["nearest_centroid_3"], inputs, 2).call
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = _resident_bytes("VmRSS")
    results = sum(np.asarray(y).nbytes for y in call())
    added = _resident_bytes("VmHWM") - before - results
    print(f"A million points and 1000 centroids add {added / 1e6:.1f} MB to inputs and outputs.")


def compiling() -> None:
    """Each step is a new process, as at a shell. torch.compile's time leaves out `import torch`."""
    command = [Path(sys.executable).with_name("npugen"), "build", "softmax.yaml"]
    text = re.sub(r"dtype: \[.*\]", "dtype: float32", (OPS / "softmax.yaml").read_text())
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode, as torch does, where a checkout may have none.
        compileall.compile_dir(Path(npugen.__file__).parent, quiet=1)
        run = functools.partial(subprocess.check_output, cwd=folder)

        def edit_and_call(spec: str) -> float:
            Path(folder, "softmax.yaml").write_text(spec)
            start = time.perf_counter()
            run(command)
            run([sys.executable, "-c", FIRST_RESULT])
            return time.perf_counter() - start

        def compile_from_cold() -> float:
            cache = tempfile.mkdtemp(dir=folder)
            cold = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache, "TMPDIR": cache}
            return float(run([sys.executable, "-c", TORCH_COMPILE], env=cold))

        def turn() -> tuple[float, float]:
            edit_and_call(text.replace("exp(", "exp2("))
            return edit_and_call(text), compile_from_cold()

        edited, torch = map(statistics.median, zip(turn(), turn(), turn(), strict=True))
        unchanged = median_seconds(lambda: run(command), 0)
    print(f"From an edit of softmax to its first result takes {edited:.2f} s,", end=" ")
    print(f"{edited / torch:.0%} of torch.compile's {torch:.1f} s from cold.")
    print(f"A build with nothing to do takes {unchanged:.2f} s.")


# Scratch comes first, while the allocator holds no memory that it could reuse.
MEASUREMENTS = {each.__name__: each for each in (scratch, threads, growth, compiling)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - MEASUREMENTS.keys():
        sys.exit(f"there is no {unknown.pop()}; there are {', '.join(MEASUREMENTS)}")
    for chosen in sys.argv[1:] or MEASUREMENTS:
        MEASUREMENTS[chosen]()
