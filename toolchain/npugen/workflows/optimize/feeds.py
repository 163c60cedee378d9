"""The inputs that a model is run on."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npugen.graph.errors import ModelError
from npugen.graph.files.onnx import OnnxGraph, tensor_type
from npugen.spec.diagnostics import suggest

Feed = dict[str, NDArray[Any]]
# An input this small is mostly a setting, such as a speed or a length, for which 1 is valid.
_SETTING_SIZE = 4


def _required(graph: OnnxGraph) -> list[str]:
    return [name for name in graph.inputs if name not in graph.initializers]


def read_feed(graph: OnnxGraph, path: Path) -> Feed:
    try:
        with path.open("rb") as stream:
            archive = np.load(stream, allow_pickle=False)
            feed = {name: array.copy("C") for name, array in archive.items()}
    except (ValueError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error):
        help = "write it with numpy.savez(FILE, NAME=array, ...)"
        raise ModelError(f"{path} is not an .npz file of plain arrays; {help}") from None
    for name in feed.keys() - graph.inputs.keys():
        raise ModelError(f"the model has no input '{name}'; {suggest(name, _required(graph))}")
    for name in _required(graph):
        if name not in feed:
            raise ModelError(f"{path} has no array for the input '{name}'")
    for name, array in feed.items():
        known = tensor_type(graph.inputs[name])
        if known.dtype and array.dtype != known.dtype.numpy:
            raise ModelError(f"'{name}' is {array.dtype} in {path}, and the model takes {known}")
        _check_shape(graph, name, array.shape)
    return feed


def _check_shape(graph: OnnxGraph, name: str, shape: Sequence[int]) -> None:
    known = tensor_type(graph.inputs[name])
    pairs = zip(known.shape or (), shape, strict=False)
    if known.shape is not None and (
        len(known.shape) != len(shape) or any(size not in (None, given) for size, given in pairs)
    ):
        raise ModelError(f"'{name}' is given the shape {list(shape)}, and the model takes {known}")


def seeded_feed(graph: OnnxGraph, options: Sequence[str]) -> Feed:
    """Each option is `INPUT=1,128`, or `AXIS=128` for an axis that the model names."""
    axes = {
        name: [dim.dim_param for dim in graph.inputs[name].type.tensor_type.shape.dim]
        for name in _required(graph)
    }
    given = _parse(options, {*axes, *(axis for listed in axes.values() for axis in listed if axis)})
    named = {name: sizes[0] for name, sizes in given.items() if name not in axes and sizes}
    for name in axes.keys() & given.keys():
        _check_shape(graph, name, given[name])
        named |= {axis: n for axis, n in zip(axes[name], given[name], strict=False) if axis}
    random, feed = np.random.default_rng(0), {}
    for name in axes:
        dtype, declared = known = tensor_type(graph.inputs[name])
        pairs = zip(axes[name], declared or (), strict=True)
        sizes = given.get(name, [named.get(axis, size) for axis, size in pairs])
        shape = [size for size in sizes if size is not None]
        if dtype is None:
            raise ModelError(f"npugen cannot make up the input '{name}'; give it with --inputs")
        if len(shape) < len(sizes) or (declared is None and name not in given):
            raise ModelError(f"'{name}' is {known}; give --shape {name}=SIZES, or --inputs")
        values = random.standard_normal(shape) if dtype.is_float else random.integers(0, 2, shape)
        feed[name] = np.asarray(
            values if np.size(values) > _SETTING_SIZE else np.ones(shape), dtype.numpy
        )
    return feed


def _parse(options: Sequence[str], names: set[str]) -> dict[str, list[int]]:
    given = {}
    for option in options:
        name, equals, sizes = option.rpartition("=")
        if not equals or not re.fullmatch(
            r"[\[( ]*([0-9]{1,10}([,x ]+|(?=[\])]|$)))*[\]) ]*", sizes
        ):
            raise ModelError(f"--shape takes NAME=SIZES, such as x=1,3,224,224, and not '{option}'")
        if name not in names:
            raise ModelError(
                f"the model has no input or axis '{name}'; {suggest(name, sorted(names))}"
            )
        given[name] = [int(size) for size in re.findall(r"[0-9]+", sizes)]
    return given


def doubled(graph: OnnxGraph, feed: Feed, only_ones: bool = False) -> Feed:
    """Each dynamic axis twice as long, which keeps sizes that are equal, or multiples, so."""
    longer = {}
    for name, array in feed.items():
        declared = tensor_type(graph.inputs[name]).shape or (None,) * array.ndim
        pairs = zip(declared, array.shape, strict=True)
        times = [1 + (size is None and (given == 1 or not only_ones)) for size, given in pairs]
        longer[name] = np.tile(array, times)
    return longer
