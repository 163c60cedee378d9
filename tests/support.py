"""Helpers that any test may import."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from npugen.cli.app import app

ROOT = Path(__file__).resolve().parents[1]
NOT_INSTALLED = "is not installed"


def require_program(name):
    """The program's path. Without it the test is skipped, or fails under `--require-tools`."""
    return shutil.which(name) or pytest.skip(f"{name} {NOT_INSTALLED}")


def run_python(code, *arguments, cwd=None, timeout=120, **environment):
    """Run code in a new interpreter, which must succeed, and return what it printed."""
    return _run([sys.executable, "-c", code, *map(str, arguments)], cwd, timeout, environment)


def recipe(page, language, section=None):
    """The code blocks of a page of the manual, or of one section, as one script."""
    text = (ROOT / "docs" / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    blocks = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert blocks
    return "\n".join(blocks)


def run_shell(script, cwd, timeout=600):
    """Run commands, which must succeed, with `npugen` standing for the one under test."""
    prelude = f'set -e; npugen() {{ {shlex.quote(sys.executable)} -m npugen "$@"; }}\n'
    return _run(["bash", "-c", prelude + script], cwd, timeout, {})


def _run(command, cwd, timeout, environment):
    done = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_cli(*arguments, exits=0):
    """Run a command in this process, and give its result."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result


def seeds(default):
    """The range that NPUGEN_SEEDS names, as `start:stop` or `start:stop:step`."""
    return range(*map(int, os.environ.get("NPUGEN_SEEDS", default).split(":")))


def contents(folder):
    """All that is below the folder, with the bytes of each file."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
