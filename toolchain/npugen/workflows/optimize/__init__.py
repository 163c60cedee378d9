"""`npugen optimize`: from an ONNX model to specs, a build and a faster model."""

from npugen.workflows.optimize.outcome import Outcome
from npugen.workflows.optimize.pipeline import optimize

__all__ = ["Outcome", "optimize"]
