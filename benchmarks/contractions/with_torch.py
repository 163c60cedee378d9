"""PyTorch's forms of each kind of case. Weights are packed beforehand wherever it can do so."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.workloads import Array

Forms = Iterator[Callable[[], Any]]


def _tensors(*arrays: Array) -> list[torch.Tensor]:
    """A float32 activation meets 16-bit weights only once those are float32 too."""
    wide = (x.astype(np.float32) if x.itemsize == 2 else x for x in arrays)
    return [torch.from_numpy(x).clone() for x in wide]


def _products(x: torch.Tensor, weight: torch.Tensor, bias: Any, gelu: bool = False) -> Forms:
    finish = functional.gelu if gelu else lambda y: y
    yield lambda: finish(functional.linear(x, weight, bias))
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, len(x))
    after = ("gelu", [], "none") if gelu else ("none", [], "")
    yield partial(torch.ops.mkldnn._linear_pointwise, x, packed, bias, *after)


def linear(x: Array, weight: Array, bias: Array, gelu: bool) -> Forms:
    return _products(*_tensors(x, weight, bias), gelu)  # type: ignore[call-arg, arg-type]


def linear_int4(x: Array, weight: Array, scale: Array) -> Forms:
    nibbles = np.stack([weight & 15, weight >> 4], -1).reshape(len(weight), -1).astype(np.int32)
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(torch.from_numpy(nibbles), 1)
    rows, scales = _tensors(x, np.ascontiguousarray(np.stack([scale.T, 0 * scale.T], -1)))
    yield partial(torch.ops.aten._weight_int4pack_mm_for_cpu, rows, packed, 128, scales)


def linear_int8(x: Array, weight: Array) -> Forms:
    rows, columns = _tensors(x, weight)
    yield partial(torch._int_mm, rows, columns.T)


def linear_loss(x: Array, target: Array, weight: Array) -> Forms:
    rows, labels, columns = _tensors(x, target, weight)
    for form in _products(rows, columns, None):
        yield lambda form=form: functional.cross_entropy(form(), labels, reduction="none")  # type: ignore[misc]


def conv(x: Array, weight: Array, bias: Array, format: str | None, **options: int) -> Forms:
    (image, kernel, shift), rank = _tensors(x, weight, bias), x.ndim - 2
    if format:
        image, kernel = (t.contiguous(memory_format=torch.channels_last) for t in (image, kernel))
    yield partial(getattr(functional, f"conv{rank}d"), image, kernel, shift, **options)
    if rank > 1:
        sizes = [[options[name]] * rank for name in ("padding", "stride", "dilation")]
        packed = torch.ops.mkldnn._reorder_convolution_weight(
            kernel, *sizes, options["groups"], x.shape
        )
        layout = torch.channels_last if format else torch.contiguous_format
        rest = packed, shift, *sizes, options["groups"], "none", [], ""
        yield lambda: torch.ops.mkldnn._convolution_pointwise(image, *rest).contiguous(
            memory_format=layout
        )


def upsample(x: Array, weight: Array, bias: Array, **options: int) -> Forms:
    function = getattr(functional, f"conv_transpose{x.ndim - 2}d")
    yield partial(function, *_tensors(x, weight, bias), **options)


def attention(q: Array, k: Array, v: Array, causal: bool) -> Forms:
    attend = partial(functional.scaled_dot_product_attention, is_causal=causal)
    queries, keys, values = _tensors(q, k, v)
    yield partial(attend, queries, keys, values, enable_gqa=True)
    if not causal:
        # The heads of a group are so many more queries.
        rows = queries.reshape(*k.shape[:2], -1, k.shape[3])
        yield lambda: attend(rows, keys, values).reshape(q.shape)
