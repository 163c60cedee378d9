"""Compiles specs into a folder that `npugen.load` opens."""

from npugen.build.errors import BuildError
from npugen.build.ownership import check_output
from npugen.build.pipeline import Summary, build

__all__ = ["BuildError", "Summary", "build", "check_output"]
