"""Makes a formula round and wrap where the nodes do, though it computes in wider types."""

from __future__ import annotations

from collections.abc import Sequence

from npugen.graph.nodes.sizes import Sum
from npugen.graph.nodes.symbolic import Concat, Iota, Map, Number, Prefix, Reduce, Tensor, View

# These can leave the range of their operands' type.
_OVERFLOWING = ("add", "sub", "mul", "neg", "abs", "floordiv", "shl", "invert", "sum", "prod")
# These give one of their operands, or its negative.
_EXACT = ("where", "min", "max", "neg", "abs")


def as_node_leaves_it(result: Tensor, steps: Sequence[Tensor], framework: str) -> Tensor:
    """`steps` are the tensors that the node's formula made on the way to its result.

    TensorFlow rounds a 16-bit float after each node. ONNX Runtime does not: it computes a run of
    such nodes in float32, as a formula does.
    """
    dtype = result.dtype
    if dtype is None or result not in steps:
        return result
    if dtype.is_float:
        is_cut = dtype is not dtype.wide and framework == "tensorflow" and any(map(_rounds, steps))
    else:
        is_cut = dtype.is_integer and dtype.itemsize < 8 and any(map(_is_wider, steps))
    return Map(result.shape, dtype, [result], function=dtype.value) if is_cut else result


def _rounds(step: Tensor) -> bool:
    if isinstance(step, Map):
        return step.function not in (*_EXACT, str(step.dtype))
    return isinstance(step, Reduce | Prefix) and step.reducer not in _EXACT


def _is_wider(step: Tensor) -> bool:
    """A formula wraps by itself only in arithmetic on 32 bits that meets no size."""
    if isinstance(step, Reduce | Prefix):
        return step.reducer in _OVERFLOWING
    if not isinstance(step, Map) or step.function not in _OVERFLOWING:
        return False
    has_size = any(_holds_size(operand) for operand in step.operands)
    return has_size or step.dtype is None or step.dtype is not step.dtype.wide


def _holds_size(tensor: Tensor) -> bool:
    if isinstance(tensor, Number):
        return isinstance(tensor.value, Sum)
    return isinstance(tensor, Iota) or any(map(_holds_size, _choices(tensor)))


def _choices(tensor: Tensor) -> Sequence[Tensor]:
    """The operands of a tensor that only picks among them."""
    if isinstance(tensor, Map) and tensor.function in ("where", "min", "max"):
        return tensor.operands[tensor.function == "where" :]
    return tensor.operands if isinstance(tensor, View | Concat) else ()


def is_weak(tensor: Tensor) -> bool:
    """Whether it is made of literals alone, which a formula holds in 64 bits."""
    choices = _choices(tensor)
    return isinstance(tensor, Number) or (bool(choices) and all(map(is_weak, choices)))
