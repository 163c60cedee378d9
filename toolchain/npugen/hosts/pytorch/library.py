"""The namespace `torch.ops.npugen`, and what keeps compiled graphs from outliving a build."""

from __future__ import annotations

import re

import torch
import torch.compiler.config

from npugen.runtime.manifest import digest

LIBRARY = torch.library.Library("npugen", "FRAGMENT")
# By name, a hash of the spec and of the release that worked out its shapes and dtypes.
FINGERPRINTS: dict[str, str] = {}


def tag_compile_cache() -> None:
    """PyTorch keys compiled graphs by an operator's name, which a new build of it has too."""
    config = torch.compiler.config
    others = re.sub(r"\+npugen-[0-9a-f]{16}", "", config.cache_key_tag)
    config.cache_key_tag = f"{others}+npugen-{digest(sorted(FINGERPRINTS.items()))[:16]}"
