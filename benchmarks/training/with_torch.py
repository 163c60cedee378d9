"""Each in the fastest form that autograd takes: PyTorch's own kernel, if it has one.

A recurrence takes the `step` that it loops over, so that just that can be compiled.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.library import with_torch as library
from benchmarks.peers import with_torch as forward

Pair = tuple[Tensor, Tensor]

add_layer_norm, rms_norm, rope = forward.add_layer_norm, forward.rms_norm, forward.rope
decode_bbox_v2, softmax = forward.decode_bbox_v2, forward.softmax
depthwise_conv = forward.depthwise_conv
cumsum, masked_softmax, ctc_loss = library.cumsum, library.masked_softmax, library.ctc_loss
grid_sample, deformable_attention = library.grid_sample, library.deformable_attention
gelu, linear = functional.gelu, functional.linear


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def embedding_bag(table: Tensor, ids: Tensor) -> Tensor:
    return functional.embedding_bag(ids, table, mode="sum") / ids.shape[1]


def dropout(x: Tensor, p: float, seed: int) -> Tensor:
    return functional.dropout(x, p)


def conv(x: Tensor, weight: Tensor, bias: Tensor, padding: list[int]) -> Tensor:
    return functional.conv2d(x, weight, bias, padding=padding)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def _scan_step(h: Tensor, a: Tensor, x: Tensor, dt: Tensor, write: Tensor, read: Tensor) -> Pair:
    h = torch.addcmul((dt[..., None] * a).exp() * h, (dt * x)[..., None], write[:, None])
    return h, (h * read[:, None]).sum(-1)


def selective_scan(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    write: Tensor,
    read: Tensor,
    step: Callable[..., Pair] = _scan_step,
) -> Tensor:
    return _scanned(step, x.new_zeros(len(x), *a.shape), [a], [x, dt, write, read], 1)


def _delta_step(s: Tensor, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor) -> Pair:
    s = s * decay[..., None, None]
    s = torch.addcmul(s, k[..., None], beta[..., None, None] * (v[:, :, None] - k[:, :, None] @ s))
    return s, (q[:, :, None] @ s)[:, :, 0]


def gated_delta_rule(*inputs: Tensor, step: Callable[..., Pair] = _delta_step) -> Tensor:
    q, _, v, *_ = inputs
    return _scanned(step, q.new_zeros(len(q), *q.shape[2:], v.shape[-1]), [], [*inputs], 1)


def _returns_step(gain: Tensor, reward: Tensor, factor: Tensor) -> Pair:
    return (gain := torch.addcmul(reward, factor, gain)), gain


def discounted_returns(reward: Tensor, done: Tensor, gamma: float) -> Tensor:
    late_first = [reward.flip(0), (gamma * ~done).flip(0)]
    return _scanned(_returns_step, torch.zeros_like(reward[0]), [], late_first, 0).flip(0)


def _scanned(
    step: Callable[..., Pair], state: Tensor, fixed: list[Tensor], moving: list[Tensor], axis: int
) -> Tensor:
    results = []
    for slices in zip(*(x.unbind(axis) for x in moving), strict=True):
        state, result = step(state, *fixed, *slices)
        results.append(result)
    return torch.stack(results, axis)


def compiled(name: str) -> Callable[..., Any]:
    """Inductor would take minutes to unroll a long loop."""
    function = globals()[name]
    if step := {"selective_scan": _scan_step, "gated_delta_rule": _delta_step}.get(name):
        fused = torch.compile(step, dynamic=False)
        return lambda *inputs: function(*inputs, step=fused)
    # A step of one operator has nothing to fuse.
    return function if name == "discounted_returns" else torch.compile(function, dynamic=False)
