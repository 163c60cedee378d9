import sys

import pytest
from support import run_cli


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """`cli("validate", exits=1)` runs a command in an empty folder, and gives its result."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return run_cli
