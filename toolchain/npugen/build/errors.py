"""Faults of a build that are not in a spec."""

from npugen.runtime.errors import NpugenError


class BuildError(NpugenError):
    """A tool is missing or has failed, or the output folder cannot be written."""
