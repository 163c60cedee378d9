"""A loaded build. A host's framework is imported only when the build is registered with it."""

from __future__ import annotations

import os

from npugen.runtime.library import Operators


class Library(Operators):
    """The operators of a build, as attributes and as items: `lib.softmax`, `lib["softmax"]`."""


def load(folder: str | os.PathLike[str] = "generated") -> Library:
    """Open what `npugen build` wrote. Each binary is checked and loaded when it is first called."""
    return Library(folder)
