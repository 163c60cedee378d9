"""A session that aborts its process where a test asks. The child process imports this module."""

import os

from npugen.workflows.optimize.runner import _HeldSession


class AbortingSession(_HeldSession):
    """`ABORT_AT` is one of the steps below, and then one of the kinds of model."""

    def __init__(self, model, threads, build, **options):
        parts = ["region" if model.graph.name == "region" else "model"]
        parts += ["fused"] * (build is not None) + ["plain"] * ("is_optimized" in options)
        if model.graph.name == "piece" or model.graph.node[-1].op_type == "Shape":
            parts = ["values" if model.graph.name == "piece" else "shapes"]
        self.kind = " ".join(parts)
        self.abort_at("load")
        super().__init__(model, threads, build, **options)

    def abort_at(self, step):
        if os.environ["ABORT_AT"] == f"{step} {self.kind}":
            os.write(2, b"an assertion failed\n")
            os.abort()

    def run(self, *arguments):
        self.abort_at("run")
        return super().run(*arguments)
