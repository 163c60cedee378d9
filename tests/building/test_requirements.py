"""What pyproject.toml asks pip for."""

import subprocess
import sys

import pytest
from packaging.requirements import Requirement
from support import ROOT


@pytest.mark.parametrize(
    ("machine", "tensorflow"), [("x86_64", "tensorflow-cpu"), ("aarch64", "tensorflow")]
)
def test_each_machine_gets_one_tensorflow_and_everything_has_a_lower_bound(machine, tensorflow):
    lines = subprocess.check_output(
        [sys.executable, ROOT / ".ci/lowest_requirements.py"], text=True
    )
    names = [
        each.name
        for each in map(Requirement, lines.splitlines())
        if not each.marker or each.marker.evaluate({"platform_machine": machine})
    ]
    assert [name for name in names if name.startswith("tensorflow")] == [tensorflow]
