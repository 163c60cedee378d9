"""Stages to loop nests. `pipeline.py` lists the passes, and `variants.py` runs them."""

from npugen.lower.stages.collapse import mergeable_sizes
from npugen.lower.variants import Kernel, check_schedule, lower

__all__ = ["Kernel", "check_schedule", "lower", "mergeable_sizes"]
