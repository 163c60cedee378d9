"""The benchmark runs, and times no peer whose results are wrong."""

import json
import subprocess
import sys

import pytest
from support import ROOT, run_python

pytestmark = pytest.mark.slow

WRONG_PEER = """
from benchmarks.compare import check
from benchmarks.worker import Session

session = Session("numpy", 1)
right = session.prepare("softmax_short", "cache")
softmax = session.module.softmax
session.module.softmax = lambda x: softmax(x) * 1.001
try:
    check("softmax_short", "sloppy", session.prepare("softmax_short", "cache"), right)
except SystemExit as refusal:
    print(refusal)
"""


def test_the_timings_are_printed_and_saved(tmp_path):
    options = ["--peers", "npugen", "numpy", "--sizes", "cache", "--threads", "1"]
    command = [sys.executable, "-m", "benchmarks", "image", *options, "--json", tmp_path / "saved"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    (row,) = json.loads((tmp_path / "saved").read_text())["rows"]
    assert row["bytes"] == 4 * 224 * 224 * 3 * (1 + 4) + 2 * 3 * 4
    assert f"geometric mean {row['seconds']['numpy'] / row['seconds']['npugen']:.2f}x" in printed


def test_a_wrong_result_is_refused():
    assert "of sloppy's results differ from NumPy's" in run_python(WRONG_PEER, cwd=ROOT)
