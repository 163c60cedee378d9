"""A build that fails with all the diagnostics that `validate` gives."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from npugen.build import Summary, build
from npugen.spec import Report, SpecError, Specs
from npugen.workflows.validate import validate_specs


def build_specs(specs: Specs, report: Report, folder: Path, **options: Any) -> Summary:
    """`report` has the faults that reading the specs found, and `options` are those of `build`."""
    try:
        report.raise_errors()
        return build(specs, folder, **options)
    except SpecError as fault:
        # Validation goes on past the first kind of fault.
        found = validate_specs(specs, report).diagnostics
        raise SpecError(*dict.fromkeys((*found, *fault.diagnostics))) from None
