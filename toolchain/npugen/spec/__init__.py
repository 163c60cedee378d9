"""Spec files as checked, frozen models that remember their positions."""

from npugen.spec.diagnostics import Diagnostic, Report, SpecError
from npugen.spec.load import (
    Specs,
    load_specs,
    read_specs,
    specs_from_data,
    specs_from_text,
    to_data,
)
from npugen.spec.model import Attribute, AttrType, Column, Operator, ReducerSpec, TensorSpec

__all__ = [
    "AttrType",
    "Attribute",
    "Column",
    "Diagnostic",
    "Operator",
    "ReducerSpec",
    "Report",
    "SpecError",
    "Specs",
    "TensorSpec",
    "load_specs",
    "read_specs",
    "specs_from_data",
    "specs_from_text",
    "to_data",
]
