"""The literal examples of a spec, as cases."""

from __future__ import annotations

from typing import Any

import numpy as np

from npugen.ir import numerics
from npugen.ir.numerics import Array
from npugen.runtime.dtypes import DType
from npugen.spec import Column, Operator
from npugen.spec.diagnostics import error
from npugen.spec.model import AttrType, Example, holds
from npugen.spec.source import Place
from npugen.workflows.samples import Case


def example_case(
    operator: Operator, column: Column, example: Example
) -> tuple[Case, dict[str, Array]] | None:
    """The call and its expected outputs, if the column's dtypes can hold the example's numbers."""
    arrays: dict[str, Array] = {}
    for group in ("inputs", "outputs"):
        for name, value in getattr(example, group).items():
            array = _array(value, column.dtypes[name], example.place[group][name])
            if array is None:
                return None
            arrays[name] = array
    inputs = {name: arrays[name] for name in example.inputs}
    attrs = {
        name: value
        if operator.attrs[name].type is AttrType.STRING
        else _numbers(value, example.place["attrs"][name]).tolist()
        for name, value in example.attrs.items()
    }
    case = Case(operator, column, inputs, operator.attr_defaults | attrs)
    return case, {name: arrays[name] for name in example.outputs}


def rounded(case: Case) -> Case:
    """The case with its floats, which are as written, in the column's dtypes."""
    dtypes = case.column.dtypes
    inputs = {name: numerics.cast(array, dtypes[name]) for name, array in case.inputs.items()}
    return Case(case.operator, case.column, inputs, case.attrs)


def written_precision(expected: Array) -> Any:
    """Half a unit of the last decimal, for a number with enough of them to have been rounded."""
    if expected.dtype.kind != "f":
        return 0
    digits = (np.format_float_positional(number).partition(".")[2] for number in expected.flat)
    halves = [0.5 * 10.0 ** -len(decimals) * (len(decimals) >= 3) for decimals in digits]
    return np.reshape(halves, expected.shape)


def _array(value: Any, dtype: DType, place: Place) -> Array | None:
    numbers = _numbers(value, place)
    if not all(holds(dtype, number) for number in numbers.flat):
        return None
    if not dtype.is_float:
        return numbers.astype(dtype.numpy)
    exact = numbers.astype(np.float64)
    overflows = np.isinf(numerics.cast_wide(exact, dtype)) & np.isfinite(exact)
    return None if overflows.any() else exact


def _numbers(value: Any, place: Place) -> Array:
    items = np.array(value, dtype=object)
    numbers = [float(item) if item in ("inf", "-inf", "nan") else item for item in items.flat]
    if not all(isinstance(number, int | float) for number in numbers):
        help = "write a number, or nested lists of them whose rows are equally long"
        raise error("bad-example", "this is not an array of numbers", place.span, help)
    return np.array(numbers, dtype=object).reshape(items.shape)
