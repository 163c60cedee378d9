"""What can go wrong with a model."""

from npugen.runtime.errors import NpugenError


class ModelError(NpugenError):
    """A model file, or a request about it, is at fault. The message says what to do."""


class Unsupported(Exception):
    """A node, or one use of it, has no meaning as a formula."""


class Misapplied(Unsupported):
    """A node has a formula, but was given tensors that do not suit it."""


class Miss(Exception):
    """Why some nodes are left alone."""
