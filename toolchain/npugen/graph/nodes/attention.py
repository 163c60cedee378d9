"""The parts of ONNX's Attention and RotaryEmbedding that the table's formulas cannot say."""

from __future__ import annotations

import math
from typing import Any

from npugen.graph.nodes import sizes
from npugen.graph.nodes.gathers import pad
from npugen.graph.nodes.pointwise import is_float, where
from npugen.graph.nodes.positions import all_of, gather, grid


def split_heads(x: Any, heads: int | None) -> Any:
    """As batch, head, position and feature, which a tensor of rank 4 already is."""
    if x.ndim == 4 or not heads:
        return x
    width = int(x.shape[2]) // heads
    n, h, t, d = grid(x, [x.shape[0], heads, x.shape[1], width])
    return gather(x, [n, t, h * width + d])


def join_heads(x: Any) -> Any:
    width = int(x.shape[3])
    n, t, at = grid(x, [x.shape[0], x.shape[2], x.shape[1] * width])
    return gather(x, [n, at // width, t, at % width])


def share_heads(x: Any, queries: Any) -> Any:
    """Keys or values, with each head repeated for the heads of queries that share it."""
    sizes.equate(x.shape[0], queries.shape[0])
    ours, theirs = x.shape[1], queries.shape[1]
    if sizes.static_value(ours - theirs) == 0:
        return x
    n, h, s, d = grid(x, [x.shape[0], theirs, *x.shape[2:]])
    return gather(x, [n, h // (int(theirs) // int(ours)), s, d])


def mask_bias(mask: Any, scores: Any) -> Any:
    """What a mask adds to the scores. It rules out the keys beyond its last axis."""
    bias = mask if is_float(mask) else where(mask, 0.0, -math.inf)
    missing = scores.shape[-1] - mask.shape[-1]
    return (
        bias if sizes.static_value(missing) == 0 else pad(bias, [0, missing], [-1], fill=-math.inf)
    )


def visible(scores: Any, past: Any, lengths: Any, is_causal: int, left: int, right: int) -> Any:
    """Which keys each query may see, or None for all. `past` are the keys that were cached."""
    n, _, query, key = grid(scores, [scores.shape[0], 1, *scores.shape[2:]])
    length = None if lengths is None else gather(lengths, [n])
    if past is not None or length is not None:
        query = query + (length - scores.shape[2] if past is None else past.shape[2])
    tests = [key <= query] * is_causal + [key >= query - left] * (left >= 0)
    tests += [key <= query + right] * (right >= 0)
    return all_of([*tests, None if length is None else key < length])
