"""A loaded build. A host's framework is imported only when the build is registered with it."""

from __future__ import annotations

import os
from typing import Any

from npugen.hosts.columns import HOME
from npugen.runtime.library import Operators


class Library(Operators):
    """The operators of a build, as attributes and as items: `lib.softmax`, `lib["softmax"]`."""

    def register_onnxruntime(self, options: Any) -> Any:
        """Add the operators to `onnxruntime.SessionOptions`, in the domain npugen; returns them."""
        from npugen.hosts.onnxruntime import register

        register(self.build_folder, options)
        return options

    def register_tensorflow(self) -> Any:
        """Define the operators in TensorFlow. The result has a function for each, by its name."""
        from npugen.hosts.tensorflow import register

        return register(self.build_folder)

    def register_torch(self, namespace: str = HOME) -> Any:
        """Define the operators in PyTorch, and return `torch.ops.NAMESPACE`.

        They replace any of their names that npugen defined there before.
        """
        from npugen.hosts.pytorch.registry import register

        return register(self.build_folder, namespace)

    def register_jax(self) -> Any:
        """The result has a function for each operator, which works under jit, vmap and grad."""
        from npugen.hosts.jax.functions import register

        return register(self.build_folder)


def load(folder: str | os.PathLike[str] = "generated") -> Library:
    """Open what `npugen build` wrote. Each binary is checked and loaded when it is first called."""
    return Library(folder)
