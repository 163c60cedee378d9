"""The benchmark runs, is fair to the peers, and times none whose results are wrong."""

import json
import subprocess
import sys

import pytest
from support import ROOT, run_python

pytestmark = pytest.mark.slow

WRONG_PEER = """
from benchmarks.compare import check
from benchmarks.inputs import draw, file_in_memory
from benchmarks.worker import Session

with file_in_memory() as file:
    session, inputs = Session("numpy", 1), draw("softmax_short", "cache", file)
    right = session.prepare(inputs)
    softmax = session.module.softmax
    session.module.softmax = lambda x: softmax(x) * 1.001
    try:
        check("softmax_short", "sloppy", session.prepare(inputs), right)
    except SystemExit as refusal:
        print(refusal)
"""
# As PyTorch and JAX allocate: aligned, in another thread, and between small blocks that stay.
ALIGNED_BLOCKS = """
import ctypes, sys
from concurrent.futures import ThreadPoolExecutor
from benchmarks.allocator import restart_reusing
from benchmarks.sample import sample

if sys.argv[1] == "reusing":
    restart_reusing()
libc, block, size = ctypes.CDLL(None), ctypes.c_void_p(), 80 << 20

def fill():
    assert libc.posix_memalign(ctypes.byref(block), 64, size) == 0
    ctypes.memset(block, 1, size)
    libc.malloc(24)
    libc.free(block)

with ThreadPoolExecutor(1) as pool:
    print(max([sample(lambda: pool.submit(fill).result(), 0).faults for _ in range(5)][2:]))
"""
CONTENDERS = """
from benchmarks.compare import contenders
from benchmarks.sample import Sample

seconds = {
    "npugen": [0.001], "numba": [0.02], "jax": [0.05] * 3, "numpy": [0.07] * 3, "torch": [0.07],
    "onnxruntime": [0.5], "torch.compile": [0.5] * 3, "halide": [0.5] * 3,
}
print(*contenders({peer: [Sample(s, 0) for s in each] for peer, each in seconds.items()}))
"""
WRITE_PAGE = """
import pathlib, sys
from benchmarks import page

page.main(*map(pathlib.Path, sys.argv[1:]))
"""


def benchmark(*options):
    fixed = ["--peers", "npugen", "unpooled", "numpy", "--sizes", "cache", "--threads", "1"]
    command = [sys.executable, "-m", "benchmarks", *options, *fixed]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def test_timings_are_printed_saved_resumed_and_put_into_the_page(tmp_path):
    path, page = tmp_path / "saved", tmp_path / "page.md"
    printed = benchmark("image", "--json", path)
    saved = json.loads(path.read_text())
    (row,) = saved["rows"]
    assert row["bytes"] == 4 * 224 * 224 * 3 * (1 + 4) + 2 * 3 * 4
    assert row["faults"]["numpy"] < 1
    assert f"peer's | {row['seconds']['numpy'] / row['seconds']['npugen']:.2f}x |" in printed

    row["seconds"] = {"npugen": 0.001, "unpooled": 0.005, "numpy": 0.003}
    row["faults"] = {"npugen": 0, "unpooled": 600, "numpy": 588}
    path.write_text(json.dumps(saved))
    assert " numpy 588 |" in benchmark("image", "--json", path, "--resume")

    page.write_text((ROOT / "docs" / "performance.md").read_text())
    run_python(WRITE_PAGE, path, page, cwd=ROOT)
    for figure in ("peer's | 3.00x |", "faults | 1 of 1 |", "above | 5.00x |"):
        assert figure in page.read_text()


def test_freed_memory_is_reused_in_any_thread():
    default, reusing = (float(run_python(ALIGNED_BLOCKS, how, cwd=ROOT)) for how in ("", "reusing"))
    # The block is 40 huge pages.
    assert reusing < 10 < 40 <= default


def test_only_a_peer_that_is_surely_far_behind_loses_its_rounds():
    remaining = run_python(CONTENDERS, cwd=ROOT).split()
    assert remaining == ["npugen", "numba", "jax", "torch", "torch.compile", "halide"]


def test_a_wrong_result_is_refused():
    assert "of sloppy's results differ from NumPy's" in run_python(WRONG_PEER, cwd=ROOT)
