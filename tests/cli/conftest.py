import sys

import pytest
from typer.testing import CliRunner

from npugen.cli.app import app


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """`cli("validate", exits=1)` runs a command in an empty folder, and gives its result."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*arguments, exits=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result

    return run
