"""Compiles specs into a folder that `npugen.load` opens."""

from npugen.build.errors import BuildError
from npugen.build.pipeline import Summary, build

__all__ = ["BuildError", "Summary", "build"]
