"""The dtype and format table of an operator, expanded into columns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format
from npugen.spec import limits
from npugen.spec.diagnostics import Report, error, shown, suggest
from npugen.spec.model import Column, Operator, Signature, TensorSpec
from npugen.spec.source import Document, Place

_CHOICES: dict[str, Mapping[str, Any]] = {
    "dtype": {dtype.value: dtype for dtype in DType},
    "format": {format.value: format for format in Format},
}
OTHER_DTYPE_NAMES = {
    **dict.fromkeys(("fp16", "f16", "half"), DType.FLOAT16),
    **dict.fromkeys(("fp32", "f32", "float"), DType.FLOAT32),
    **dict.fromkeys(("fp64", "f64", "double"), DType.FLOAT64),
    "bf16": DType.BFLOAT16,
    "int": DType.INT32,
    "long": DType.INT64,
}
_RANKS = {Format.NC: 2, Format.NCHW: 4, Format.NHWC: 4, Format.NC1HWC0: 4}

# The table is a grid. Its first axis runs over the columns as written, and each `_list` adds one.
_COLUMNS = 0


@dataclass(frozen=True)
class _Row:
    """The entries under one key. They vary along `axis` of the grid, or there is only one."""

    entries: tuple[str, ...]
    axis: int | None
    place: Place

    def index(self, cell: tuple[int, ...]) -> int:
        return 0 if self.axis is None else cell[self.axis]


class Table:
    def __init__(self, document: Document) -> None:
        self.inputs = document.data.get("inputs", {})
        self.names = [*self.inputs, *document.data["outputs"]]
        self.rows: dict[tuple[str, str], _Row] = {}
        self.queries: dict[tuple[str, str], _Row] = {}
        self.lengths = [0]
        tensors = [
            (name, data, document.place[group][name])
            for group in document.data
            if group in ("inputs", "outputs")
            for name, data in document.data[group].items()
        ]
        report = Report()
        for step in (self._add_rows, self._add_queries):
            for tensor in tensors:
                with report.catching():
                    step(*tensor)
            self.lengths[_COLUMNS] = max(1, self.lengths[_COLUMNS])
            report.raise_errors()
        # An entry of the table costs about as much as ten characters of formula.
        characters = len(document.data["compute"]) + 10 * len(self.names)
        if math.prod(self.lengths) > (
            most := min(limits.COLUMNS, limits.TABLE_CHARACTERS // characters or 1)
        ):
            raise error(
                "limit",
                f"the table has more than {most} columns, the limit for an operator of this size",
                document.place["op"].span,
                "each `_list` multiplies the table; copy an input's entry with `dtype: NAME`",
            )

    def columns(self) -> tuple[Column, ...]:
        return tuple(self._column(number, cell) for number, cell in enumerate(self._cells(), 1))

    @property
    def copies_a_list(self) -> bool:
        """Whether some tensor takes its entries from another's `_list`."""
        copying = (
            key for key, row in self.rows.items() if set(row.entries) - _CHOICES[key[1]].keys()
        )
        return any(
            self._axis(source, kind) != _COLUMNS
            for name, kind in copying
            for source in self.rows[name, kind].entries
            if source in self.names
        )

    def as_query(self, name: str, kind: str, wanted: Iterable[str]) -> list[str] | None:
        """The tensor's query list that gives each column its entry of `wanted`, if one does."""
        axis = self._axis(name, kind)
        entries: dict[int, str] = {}
        for cell, entry in zip(self._cells(), wanted, strict=True):
            if entries.setdefault(cell[axis], entry) != entry:
                return None
        return list(entries.values())

    def _cells(self) -> Iterable[tuple[int, ...]]:
        return itertools.product(*map(range, self.lengths))

    def _column(self, number: int, cell: tuple[int, ...]) -> Column:
        own, asked = (
            Signature(
                *({n: self._entry(n, kind, cell, rows) for n in self.names} for kind in _CHOICES)
            )
            for rows in ({}, self.queries)
        )
        return Column(number, own, asked)

    def _entry(
        self, name: str, kind: str, cell: tuple[int, ...], queries: Mapping[tuple[str, str], _Row]
    ) -> Any:
        for _ in self.names:
            # A query that names an input copies its query. A plain copy is not part of any.
            queries = queries if (name, kind) in queries else self.rows
            row = queries[name, kind]
            name = row.entries[row.index(cell)]
            if name in _CHOICES[kind]:
                return _CHOICES[kind][name]
        raise error(
            "table-cycle",
            f"the {kind} of `{name}` is copied in a circle",
            row.place.span,
            f"give one of these inputs a {kind} of its own",
        )

    def _add_rows(self, name: str, data: Mapping[str, Any], place: Place) -> None:
        if "updates" in data:
            # An unknown input has its own error.
            source = data["updates"] if data["updates"] in self.inputs else None
            self.rows[name, "dtype"] = _Row((source or DType.FLOAT32,), None, place)
            self.rows[name, "format"] = _Row((source or Format.ND,), None, place)
            return
        for kind in _CHOICES:
            if kind in data and f"{kind}_list" in data:
                raise error(
                    "conflicting-keys",
                    f"`{name}` has both `{kind}` and `{kind}_list`",
                    place[f"{kind}_list"].key_span,
                    f"keep `{kind}` for one entry a column, or `{kind}_list` to multiply the table",
                )
        if "dtype" not in data and "dtype_list" not in data:
            help = "add `dtype: float32`, or the name of an input to copy its dtype"
            raise error("missing-key", f"`{name}` has no `dtype`", place.key_span, help)
        self.rows[name, "format"] = _Row((Format.ND.value,), None, place)
        for key in data:
            if (kind := key.removesuffix("_list")) not in _CHOICES:
                continue
            entries = self._entries(kind, data[key], place[key])
            axis = None
            if key != kind:
                axis = len(self.lengths)
                self.lengths.append(len(entries))
            elif isinstance(data[key], list):
                axis = _COLUMNS
                self._count_columns(len(entries), place[key])
            self.rows[name, kind] = _Row(entries, axis, place[key])

    def _count_columns(self, count: int, place: Place) -> None:
        known = self.lengths[_COLUMNS] = self.lengths[_COLUMNS] or count
        if count != known:
            raise error(
                "column-count",
                f"this list has length {count}, but an earlier one makes {known} columns",
                place.span,
                "give one entry a column, or a single value without brackets for them all",
            )

    def _add_queries(self, name: str, data: Mapping[str, Any], place: Place) -> None:
        for kind in _CHOICES:
            if (key := f"{kind}_for_bin_query") not in data:
                continue
            _refuse_query_beside_flags(key, data, place)
            entries = self._entries(kind, data[key], place[key])
            axis = self._axis(name, kind) if isinstance(data[key], list) else None
            if axis is not None and len(entries) != self.lengths[axis]:
                beside = kind if axis == _COLUMNS else f"{kind}_list"
                raise error(
                    "query-length",
                    f"`{key}` has length {len(entries)}, but `{beside}` has {self.lengths[axis]}",
                    place[key].span,
                    f"give one entry for each of `{beside}`",
                )
            self.queries[name, kind] = _Row(entries, axis, place[key])

    def _axis(self, name: str, kind: str) -> int:
        """The axis along which a tensor's entry varies, through any copies."""
        for _ in self.names:
            row = self.rows[name, kind]
            name = row.entries[0]
            if row.axis is not None or name in _CHOICES[kind]:
                break
        return row.axis or _COLUMNS

    def _entries(self, kind: str, value: str | list[str], place: Place) -> tuple[str, ...]:
        entries = tuple(value) if isinstance(value, list) else (value,)
        choices = [*_CHOICES[kind], *self.inputs]
        for index, entry in enumerate(entries):
            if entry not in choices:
                help = suggest(OTHER_DTYPE_NAMES.get(entry.lower(), entry), choices)
                message = f"{shown(entry)} is neither a {kind} nor an input"
                raise error(f"unknown-{kind}", message, place[index].span, help)
        return entries


def _refuse_query_beside_flags(key: str, data: Mapping[str, Any], place: Place) -> None:
    reasons = {
        "scalar": "it is passed as a number",
        "scalar_list": "it is passed as a list of numbers",
        "value_depend": "its values are read before the binary runs",
    }
    for flag, reason in reasons.items():
        if data.get(flag):
            raise error(
                f"query-on-{flag.replace('_', '-')}",
                f"`{key}` cannot stand beside `{flag}: true`",
                place[key].key_span,
                f"remove `{key}` from this input: {reason}",
            )


def check_formats(operator: Operator, report: Report) -> None:
    """Each format must suit the shape that it stores."""
    if operator.ignores_format:
        with report.catching():
            for column in operator.columns:
                _check_blocked_labels(column, [t for t in operator.tensors.values() if t.batched])
    for tensor in operator.tensors.values():
        if tensor.broadcast and any(c.formats[tensor.name].is_blocked for c in operator.columns):
            report.error(
                "blocked-format",
                f"`{tensor.name}` is stored in padded blocks, so it cannot broadcast",
                tensor.place["broadcast"].key_span,
                "remove `broadcast`, or give this input the format ND",
            )
        if tensor.shape is None or (operator.ignores_format and tensor.batched):
            continue
        for format in dict.fromkeys(column.formats[tensor.name] for column in operator.columns):
            if needs := _unmet_rank(format, len(tensor.shape), tensor.batched):
                report.error(
                    "format-rank",
                    f"{format} needs {needs}, but `{tensor.name}` is {tensor.shape_text}",
                    _format_place([tensor]).span,
                    "list the logical axes in `shape`, or use the format ND",
                )


def _unmet_rank(format: Format, rank: int, batched: bool) -> str | None:
    if format is Format.FRACTAL_NZ:
        return None if rank >= 2 else "at least 2 listed axes"
    needed = _RANKS.get(format)
    fits = needed is None or (format.as_listed and rank <= needed if batched else rank == needed)
    return None if fits else f"exactly {needed} listed axes"


def _check_blocked_labels(column: Column, tensors: list[TensorSpec]) -> None:
    """Addressed as stored, blocked tensors line up only if they are blocked alike."""
    if not any(column.formats[tensor.name].is_blocked for tensor in tensors):
        return
    layouts = {column.formats[t.name].stored_axes(4, column.dtypes[t.name]) for t in tensors}
    if len(layouts) > 1:
        raise error(
            "blocked-format",
            f"column {column.number} ({column.signature}) mixes a blocked format with another "
            "format or block size, in an operator whose shapes are all `[...]`",
            _format_place(tensors).span,
            "give every tensor that format, or list the axes in the shapes: `[N, C, H, W]`",
        )


def _format_place(tensors: Iterable[TensorSpec]) -> Place:
    places = (t.place.parts.get(key) for t in tensors for key in ("format", "format_list"))
    return next(filter(None, places), Place())
