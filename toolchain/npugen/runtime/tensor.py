"""Arrays with a format, and conversions between formats."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npugen.runtime._native import Labelled, as_array
from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format, StoredAxis

Shape = tuple[int, ...]


class Tensor(Labelled):
    """An array as it is stored (`data`), with its `format` and its logical `shape`.

    `Tensor(array, "NHWC")` only labels the array; `to_format` converts one. In a blocked format,
    `shape` says how much of the array is padding; without it, none is.
    """

    __slots__ = ("source",)

    def __init__(self, data: Any, format: str = "ND", shape: Iterable[int] | None = None) -> None:
        array, known = as_array(data, "the data of a Tensor"), _parse_format(format)
        given = None if shape is None else _parse_shape(shape)
        super().__init__(array, known, _logical_shape(array.shape, array.dtype, known, given))
        self.source = data  # Whose memory it is, which may be a framework's tensor.

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if not self.format.as_listed:
            raise TypeError(
                f"a Tensor in {self.format} is not a plain array: take `.data` for it as stored,"
                " or `npugen.from_format(tensor)` for it in logical order"
            )
        return np.array(self.data, dtype=dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.data, str(self.format), self.shape)

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, format={self.format})"


def to_format(array: Any, format: str) -> Tensor:
    """Store an array in logical order, or a `Tensor`, in a format. Padding is filled with zeros."""
    logical, known = from_format(array), _parse_format(format)
    if known.as_listed:
        return Tensor(logical, known)
    axes = _layout(known, logical.ndim, logical.dtype)
    if axes is None:
        raise ValueError(f"an array of shape {logical.shape} has the wrong rank for {known}")
    stored = np.empty(_stored_shape(logical.shape, axes), logical.dtype)
    whole = _whole_shape(stored.shape, axes)
    padded = logical
    if whole != logical.shape:
        padded = np.zeros(whole, logical.dtype)
        padded[tuple(map(slice, logical.shape))] = logical
    split = stored.transpose(_logical_order(axes))
    split[...] = padded.reshape(split.shape)
    return Tensor(stored, known, logical.shape)


def from_format(tensor: Any) -> NDArray[Any]:
    """A `Tensor` as a plain array in logical order, with no padding."""
    if not isinstance(tensor, Tensor):
        return as_array(tensor, "the argument")
    if tensor.format.as_listed:
        return tensor.data
    axes = _layout(tensor.format, len(tensor.shape), tensor.dtype)
    if axes is None:
        raise ValueError(f"an array of shape {tensor.shape} has the wrong rank for {tensor.format}")
    whole = tensor.data.transpose(_logical_order(axes)).reshape(
        _whole_shape(tensor.data.shape, axes)
    )
    return whole[tuple(map(slice, tensor.shape))].copy(order="C")


def padded_with_edges(tensor: Tensor) -> Tensor:
    """A copy whose padding repeats the nearest element, and so is as valid as the elements are."""
    whole = Tensor(tensor.data, tensor.format).shape
    widths = [(0, size - used) for size, used in zip(whole, tensor.shape, strict=True)]
    padded = to_format(np.pad(from_format(tensor), widths, "edge"), tensor.format)
    return Tensor(padded.data, tensor.format, tensor.shape)


@functools.lru_cache(maxsize=1024)
def _logical_shape(
    stored: Shape, dtype: np.dtype[Any], format: Format, given: Shape | None
) -> Shape:
    axes = _axes_of_stored(stored, dtype, format)
    logical = _whole_shape(stored, axes) if given is None else given
    fits = len(logical) == len({axis.axis for axis in axes})
    if not fits or _stored_shape(logical, axes) != stored:
        expected = f"is stored as {_stored_shape(logical, axes)}" if fits else "has other axes"
        raise ValueError(
            f"the array has shape {stored}, but a {dtype} tensor of shape {logical} in {format}"
            f" {expected}; `to_format` converts an array"
        )
    return logical


def _parse_format(name: str) -> Format:
    try:
        return Format(name.upper())
    except (ValueError, AttributeError):
        raise ValueError(f"{name!r} is not a format; there are {', '.join(Format)}") from None


def _parse_shape(sizes: Iterable[int]) -> Shape:
    shape = tuple(map(operator.index, sizes))
    if any(size < 0 for size in shape):
        raise ValueError(f"the shape {shape} has a negative size")
    return shape


def _layout(format: Format, rank: int, dtype: np.dtype[Any]) -> tuple[StoredAxis, ...] | None:
    """The stored axes for a logical rank, if the format has that rank."""
    if dtype.name not in set(DType):
        raise TypeError(f"npugen has no dtype {dtype}")
    axes = format.stored_axes(rank, DType(dtype.name))
    return axes if {axis.axis for axis in axes} == set(range(rank)) else None


def _axes_of_stored(stored: Shape, dtype: np.dtype[Any], format: Format) -> tuple[StoredAxis, ...]:
    for rank in range(len(stored), -1, -1):
        axes = _layout(format, rank, dtype)
        if axes is not None and len(axes) == len(stored):
            return axes
    if format.is_blocked:
        raise ValueError(
            f"an array of shape {stored} is not stored in {format}; `to_format` converts one"
        )
    # To an operator that is insensitive to format, this is a label on an array of any rank.
    return tuple(map(StoredAxis, range(len(stored))))


def _stored_shape(shape: Shape, axes: Sequence[StoredAxis]) -> Shape:
    return tuple(a.block if a.part == "inner" else -(-shape[a.axis] // a.block) for a in axes)


def _whole_shape(stored: Shape, axes: Sequence[StoredAxis]) -> Shape:
    """The logical shape that leaves no padding."""
    pairs = zip(axes, stored, strict=True)
    sizes = {axis.axis: size * axis.block for axis, size in pairs if axis.part != "inner"}
    return tuple(sizes[axis] for axis in range(len(sizes)))


def _logical_order(axes: Sequence[StoredAxis]) -> list[int]:
    return sorted(range(len(axes)), key=lambda k: (axes[k].axis, axes[k].part == "inner"))
