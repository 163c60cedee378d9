"""Stages to loop nests. `pipeline.py` lists the passes, and `variants.py` runs them."""

from npugen.lower.kernel import Kernel, check_schedule, lower
from npugen.lower.merging import mergeable_sizes

__all__ = ["Kernel", "check_schedule", "lower", "mergeable_sizes"]
