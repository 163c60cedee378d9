"""Helpers that any test may import."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
NOT_INSTALLED = "is not installed"


def require_program(name):
    """The program's path. Without it the test is skipped, or fails under `--require-tools`."""
    return shutil.which(name) or pytest.skip(f"{name} {NOT_INSTALLED}")


def run_python(code, *arguments, cwd=None, timeout=120, **environment):
    """Run code in a new interpreter, which must succeed, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
