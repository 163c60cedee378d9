"""Which column of an operator fits a call. The dispatcher remembers each answer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format
from npugen.runtime.manifest import Json

_MOST_LISTED = 40


class Given(NamedTuple):
    """An argument. A Python number has its own type for a `dtype`, and takes the column's."""

    dtype: DType | type
    format: Format

    def fits(self, dtype: DType, format: Format, exactly: bool) -> bool:
        if isinstance(self.dtype, type):
            takes = {bool: True, int: dtype is not DType.BOOL, float: dtype.is_float}
            return takes[self.dtype]
        stands_in = not exactly and self.format is Format.ND and format.as_listed
        return self.dtype is dtype and (self.format is format or stands_in)

    def __str__(self) -> str:
        if isinstance(self.dtype, type):
            return f"Python {self.dtype.__name__}"
        return self.dtype if self.format is Format.ND else f"{self.dtype} {self.format}"


def select_column(entry: Json, arguments: Sequence[Given | None]) -> int:
    """The position of the first column that fits the inputs and outputs, where they are given."""
    given = [(position, argument) for position, argument in enumerate(arguments) if argument]
    for exactly in (True, False):
        for index, column in enumerate(entry["columns"]):
            dtypes, formats = column["dtypes"], column["formats"]
            if all(a.fits(DType(dtypes[k]), Format(formats[k]), exactly) for k, a in given):
                return index
    raise TypeError(
        f"{entry['name']} has no column for {_describe(entry, arguments)}, and casts nothing."
        f" Its columns are:\n{list_columns(entry)}"
    )


def list_columns(entry: Json) -> str:
    lines = []
    for column in entry["columns"][:_MOST_LISTED]:
        pairs = zip(column["dtypes"], column["formats"], strict=True)
        lines.append(_describe(entry, [Given(DType(d), Format(f)) for d, f in pairs]))
    if (more := len(entry["columns"]) - len(lines)) > 0:
        lines.append(f"and {more} more, which `npugen table` lists")
    return "\n".join(f"    {line}" for line in lines)


def _describe(entry: Json, arguments: Sequence[Given | None]) -> str:
    specs = entry["inputs"] + entry["outputs"]
    parts = [a and f"{spec['name']}: {a}" for spec, a in zip(specs, arguments, strict=True)]
    inputs, outputs = parts[: len(entry["inputs"])], parts[len(entry["inputs"]) :]
    sides = (", ".join(filter(None, side)) for side in (inputs, outputs))
    return " -> ".join(filter(None, sides))
