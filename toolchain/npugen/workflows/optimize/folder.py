"""The folder that `optimize` writes. A file in it that npugen did not write is never replaced."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from onnx import ModelProto

from npugen import seals
from npugen.build import check_output
from npugen.graph.errors import ModelError
from npugen.graph.files.onnx import OnnxGraph
from npugen.graph.files.onnx_output import OnnxOutput, is_fused
from npugen.runtime.errors import NpugenError
from npugen.runtime.manifest import MANIFEST

HOST = "onnxruntime"
# What every report says, and what one says of a model that was left as it was.
_REPORT_MARKS = (b"<title>npugen: ", b"ONNX Runtime with all optimisations on.")
_UNFUSED_MARK = b"<p>Nothing wins"
# The report follows the model by no more than this many seconds.
_REPORT_DELAY = 10


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model, self.report = path / "model.onnx", path / "report.html"
        self.ops, self.generated = path / "ops", path / "generated"

    def check(self, graph: OnnxGraph) -> None:
        """Raise if the results for `graph` would take the place of a file of the user's."""
        for folder in (self.path, self.ops, self.generated):
            if os.path.lexists(folder) and not folder.is_dir():
                raise ModelError(f"{folder} is a file; move it, or choose another folder with -o")
        output = graph.output_at(self.model)
        checks: list[Callable[[], None]] = [
            lambda: output.check(lambda model: self._is_earlier_result(output, model)),
            lambda: seals.refuse_replacing(self.report, self._is_unsealed_report),
            lambda: check_output(self.generated, [HOST]),
        ]
        refusals = []
        for check in checks:
            try:
                check()
            except NpugenError as refusal:
                refusals.append(str(refusal))
        if refusals:
            raise ModelError("\n".join(refusals))

    def _page(self) -> bytes:
        """The report, if it is one that `optimize` wrote."""
        page = self.report.read_bytes() if self.report.is_file() else b""
        return page if all(mark in page for mark in _REPORT_MARKS) else b""

    def _is_unsealed_report(self) -> bool:
        page = self._page()
        return page.rstrip().endswith(b"</html>") and not seals.was_sealed(page)

    def _is_earlier_result(self, output: OnnxOutput, model: ModelProto) -> bool:
        """Judges a model that has no seal by what lies beside it."""
        if output.is_fusion(model):
            return True
        manifest, page = self.generated / MANIFEST, self._page()
        if not manifest.is_file():
            return False
        built, saved = manifest.stat().st_mtime, self.model.stat().st_mtime
        if not page or built > (reported := self.report.stat().st_mtime):
            # The steps were done again by hand, so no report describes the model.
            return output.is_copy(model)
        is_of_that_run = max(built, reported - _REPORT_DELAY) <= saved <= reported
        is_as_reported = is_fused(model) != (_UNFUSED_MARK in page)
        return is_as_reported and (is_of_that_run or output.is_copy(model))
