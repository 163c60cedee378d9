"""ONNX Runtime's forms of each kind of case. Weights are initializers, which it packs itself."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from onnx.helper import make_node as node

from benchmarks.workloads import Array

Forms = Iterator[Callable[[], Any]]
_MICROSOFT = "com.microsoft"


def _run(
    nodes: Sequence[onnx.NodeProto], feeds: dict[str, Array], **weights: Array
) -> Callable[[], Any]:
    """On as many threads as PyTorch has. They stop spinning when a call ends."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    constants = [
        numpy_helper.from_array(np.ascontiguousarray(x), name) for name, x in weights.items()
    ]
    graph = helper.make_graph(nodes, "case", inputs, [onnx.ValueInfoProto(name="y")], constants)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid(_MICROSOFT, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    dense = {name: np.ascontiguousarray(x) for name, x in feeds.items()}
    return lambda: session.run(None, dense)[0]


def linear(x: Array, weight: Array, bias: Array, gelu: bool) -> Forms:
    last = node("Gelu" if gelu else "Identity", ["h"], ["y"])
    nodes = [node("Gemm", ["x", "w", "b"], ["h"], transB=1), last]
    yield _run(nodes, {"x": x}, w=weight.astype(np.float32), b=bias)


def linear_int4(x: Array, weight: Array, scale: Array) -> Forms:
    sizes = {"K": x.shape[1], "N": len(weight), "bits": 4, "block_size": 128}
    product = node("MatMulNBits", ["x", "w", "s"], ["y"], domain=_MICROSOFT, **sizes)  # type: ignore[arg-type]
    yield _run([product], {"x": x}, w=weight.reshape(len(weight), -1, 64), s=scale)


def linear_int8(x: Array, weight: Array) -> Forms:
    """Its fast kernels want unsigned rows. With signed weights, they saturate on AVX2."""
    middle, product = np.array([128], np.uint8), node("MatMulInteger", [*"xwab"], ["y"])
    rows = {"x": x.view(np.uint8) ^ middle}
    yield _run([product], rows, w=weight.T, a=middle, b=np.zeros(1, np.int8))
    yield _run([product], rows, w=weight.T.view(np.uint8) ^ middle, a=middle, b=middle)


def linear_loss(x: Array, target: Array, weight: Array) -> Forms:
    nodes = [
        node("MatMul", ["x", "w"], ["z"]),
        node("LogSoftmax", ["z"], ["p"]),
        node("GatherElements", ["p", "t"], ["picked"], axis=1),
        node("Neg", ["picked"], ["y"]),
    ]
    run = _run(nodes, {"x": x, "t": target[:, None]}, w=weight.T)
    yield lambda: run()[:, 0]


def conv(x: Array, weight: Array, bias: Array, format: str | None, **options: int) -> Forms:
    rank = x.ndim - 2
    attrs = {"strides": [options["stride"]] * rank, "dilations": [options["dilation"]] * rank}
    attrs |= {"pads": [options["padding"]] * 2 * rank}
    if not format:
        whole = node("Conv", [*"xwb"], ["y"], group=options["groups"], **attrs)  # type: ignore[arg-type]
        yield _run([whole], {"x": x}, w=weight, b=bias)
        return
    nodes = [
        node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]),
        node("Conv", ["planes", "w", "b"], ["h"], group=options["groups"], **attrs),  # type: ignore[arg-type]
        node("Transpose", ["h"], ["y"], perm=[0, 2, 3, 1]),
    ]
    run = _run(nodes, {"x": x.transpose(0, 2, 3, 1)}, w=weight, b=bias)
    yield lambda: run().transpose(0, 3, 1, 2)


def upsample(x: Array, weight: Array, bias: Array, stride: int, padding: int) -> Forms:
    rank = x.ndim - 2
    whole = node(
        "ConvTranspose", [*"xwb"], ["y"], strides=[stride] * rank, pads=[padding] * 2 * rank
    )
    yield _run([whole], {"x": x}, w=weight, b=bias)


def attention(q: Array, k: Array, v: Array, causal: bool) -> Forms:
    yield _run(
        [node("Attention", [*"qkv"], ["y"], is_causal=int(causal))], {"q": q, "k": k, "v": v}
    )
    if not causal:
        # Its own operator has the heads side by side, and a group's are so many more queries.
        _, groups, _, size = k.shape
        rows = q.reshape(1, groups, -1, size).transpose(0, 2, 1, 3).reshape(1, -1, groups * size)
        own = node("MultiHeadAttention", [*"qkv"], ["y"], domain=_MICROSOFT, num_heads=groups)
        run = _run([own], {"q": rows, "k": k, "v": v})
        yield lambda: run().reshape(-1, groups, size).transpose(1, 0, 2)[None].reshape(q.shape)
