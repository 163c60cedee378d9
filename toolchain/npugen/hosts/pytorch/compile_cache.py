"""Keeps PyTorch's compiled graphs from outliving the operators that they call."""

from __future__ import annotations

import re
import sys

import torch
import torch.compiler.config

from npugen.hosts.columns import HOME
from npugen.runtime.manifest import digest

# By qualified name, a hash of the spec and of the release that worked out its shapes and dtypes.
FINGERPRINTS: dict[str, str] = {}


def tag_compile_cache() -> None:
    """PyTorch keys compiled graphs by an operator's name, which a new build of it has too."""
    config = torch.compiler.config
    others = re.sub(rf"\+{HOME}-[0-9a-f]{{16}}", "", config.cache_key_tag)
    config.cache_key_tag = f"{others}+{HOME}-{digest(sorted(FINGERPRINTS.items()))[:16]}"


def forget_compiled_graphs() -> None:
    """They hold the shapes and the gradient of an operator as it was."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
