"""ONNX Runtime with all its optimisations, its fused operators, and weights as initializers."""

import ctypes
import itertools
from typing import Any

import ml_dtypes
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.peers import Prepared
from benchmarks.workloads import Array, Workload


class Graph:
    """`g.Add(a, b)` adds a node. An operand is the name of a value, or a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.feeds: dict[str, Array] = {}
        self.names = (f"v{number}" for number in itertools.count())

    def feed(self, x: Array) -> str:
        self.feeds[name := next(self.names)] = x
        return name

    def __getattr__(self, op: str) -> Any:
        def add(*operands: Any, results: int = 1, **attributes: Any) -> Any:
            outputs = [next(self.names) for _ in range(results)]
            self.nodes.append(
                helper.make_node(op, [*map(self._name, operands)], outputs, **attributes)
            )
            return outputs if results > 1 else outputs[0]

        return add

    def _name(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        values = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        self.constants.append(numpy_helper.from_array(values, next(self.names)))
        return str(self.constants[-1].name)

    def serialized(self, outputs: list[str]) -> bytes:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "timed", inputs, results, self.constants)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()
        )


def prepare(workload: Workload, inputs: list[Array], threads: int) -> Prepared:
    graph = Graph()
    outputs = globals()[workload.operator](graph, *inputs, **workload.attrs)
    outputs = [outputs] if isinstance(outputs, str) else outputs
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph.serialized(outputs), options)
    if inputs[0].dtype != ml_dtypes.bfloat16:
        return Prepared(lambda: session.run(outputs, graph.feeds))

    # `run` takes no bfloat16 arrays.
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    feeds = {name: wrap(x.view(np.uint16), TensorProto.BFLOAT16) for name, x in graph.feeds.items()}
    return Prepared(lambda: session.run_with_ort_values(outputs, feeds), _from_bfloat16)


def _from_bfloat16(value: Any) -> Array:
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(content, ml_dtypes.bfloat16).reshape(value.shape())


def _peak(g: Graph, x: str, axis: int) -> list[str]:
    index = g.ArgMax(x, axis=axis)
    return [g.Squeeze(y, [axis]) for y in (index, g.GatherElements(x, index, axis=axis))]


def pair(g: Graph, a: Array, b: Array) -> Any:
    return [g.Add(g.feed(a), 2.0), g.Mul(g.feed(b), 3.0)]


def argmax(g: Graph, x: Array) -> Any:
    return _peak(g, g.feed(x), -1)


def argmax_columns(g: Graph, x: Array) -> Any:
    return _peak(g, g.feed(x), 0)


def mean_var(g: Graph, x: Array) -> Any:
    mean = g.ReduceMean(fed := g.feed(x), [1])
    squares = g.ReduceSumSquare(g.Sub(fed, mean), [1], keepdims=0)
    return [g.Squeeze(mean, [1]), g.Div(squares, float(x.shape[1]))]


def softmax(g: Graph, x: Array) -> Any:
    return g.Softmax(g.feed(x))


def add_layer_norm(g: Graph, x: Array, residual: Array, gamma: Array, beta: Array) -> Any:
    # The fused SkipLayerNormalization is several times slower than these two.
    return g.LayerNormalization(g.Add(g.feed(x), g.feed(residual)), gamma, beta, epsilon=1e-5)


def rms_norm(g: Graph, x: Array, gamma: Array) -> Any:
    wide = g.Cast(g.feed(x), to=TensorProto.FLOAT)
    return g.Cast(
        g.RMSNormalization(wide, gamma.astype(np.float32), epsilon=1e-6), to=TensorProto.BFLOAT16
    )


def swiglu(g: Graph, gate: Array, up: Array) -> Any:
    return g.Mul(g.QuickGelu(g.feed(gate), alpha=1.0, domain="com.microsoft"), g.feed(up))


def rope(g: Graph, x: Array, cos: Array, sin: Array) -> Any:
    return g.Squeeze(g.RotaryEmbedding(g.feed(x[None]), cos[None], sin[None]), [0])


def decode_bbox_v2(g: Graph, boxes: Array, anchors: Array, scales: tuple[float, ...]) -> Any:
    offsets = g.Div(g.Transpose(g.feed(boxes)), np.array(scales, np.float32)[:, None])
    shift, growth = g.Split(offsets, num_outputs=2, results=2)
    low, high = g.Split(g.Transpose(g.feed(anchors)), num_outputs=2, results=2)
    size = g.Sub(high, low)
    centre = g.Add(g.Mul(g.Add(shift, 0.5), size), low)
    half = g.Mul(g.Mul(g.Exp(growth), size), 0.5)
    return g.Transpose(g.Concat(g.Sub(centre, half), g.Add(centre, half), axis=0))


def normalize_image(g: Graph, image: Array, mean: Array, std: Array) -> Any:
    planes = g.Cast(g.Transpose(g.feed(image), perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    return g.BatchNormalization(planes, 1 / std, 0 * mean, mean, np.ones_like(std), epsilon=0.0)


def to_blocked(g: Graph, x: Array) -> Any:
    n, c, h, w = x.shape
    return g.Transpose(g.feed(x.reshape(n, c // 16, 16, h, w)), perm=[0, 1, 3, 4, 2])


def embedding_bag(g: Graph, table: Array, ids: Array) -> Any:
    return g.ReduceMean(g.Gather(g.feed(table), g.feed(ids)), [1], keepdims=0)


def depthwise_conv(g: Graph, x: Array, weight: Array, bias: Array) -> Any:
    return g.Conv(g.feed(x), weight[:, None], bias, pads=[1] * 4, group=len(weight))


def nearest_centroid(g: Graph, points: Array, centroids: Array) -> Any:
    scores = g.Gemm(fed := g.feed(points), 2 * centroids.T, -(centroids**2).sum(1))
    label, score = _peak(g, scores, 1)
    return [label, g.Sub(g.ReduceSumSquare(fed, [1], keepdims=0), score)]


def matmul_gelu(g: Graph, x: Array, weight: Array, bias: Array) -> Any:
    return g.BiasGelu(g.MatMul(g.feed(x), weight), bias, domain="com.microsoft")


def cross_entropy(g: Graph, logits: Array, labels: Array) -> Any:
    picked = g.GatherElements(g.LogSoftmax(g.feed(logits)), g.feed(labels[:, None]), axis=1)
    return g.Neg(g.Squeeze(picked, [1]))


def max_pool(g: Graph, x: Array) -> Any:
    return g.MaxPool(g.feed(x), kernel_shape=[2, 2], strides=[2, 2])


def instance_norm(g: Graph, x: Array, gamma: Array, beta: Array) -> Any:
    return g.Relu(g.InstanceNormalization(g.feed(x), gamma, beta))


def quantize_rows(g: Graph, x: Array) -> Any:
    step = g.Div(g.ReduceMax(g.Abs(fed := g.feed(x)), [1], keepdims=0), 127.0)
    return [g.QuantizeLinear(fed, step, np.zeros(len(x), np.int8), axis=0), step]


def lstm_cell(g: Graph, gates: Array, cell: Array) -> Any:
    entry, forget, new, out = g.Split(g.feed(gates), axis=1, num_outputs=4, results=4)
    next_cell = g.Add(g.Mul(g.Sigmoid(forget), g.feed(cell)), g.Mul(g.Sigmoid(entry), g.Tanh(new)))
    return [g.Mul(g.Sigmoid(out), g.Tanh(next_cell)), next_cell]


def adam_step(g: Graph, *inputs: Array) -> Any:
    weight, gradient, m, v = map(g.feed, inputs)
    m = g.Add(g.Mul(m, 0.9), g.Mul(gradient, 0.1))
    v = g.Add(g.Mul(v, 0.999), g.Mul(g.Mul(gradient, gradient), 0.001))
    return [g.Sub(weight, g.Div(g.Mul(m, 0.01), g.Add(g.Sqrt(v), 1e-8))), m, v]


def response_norm(g: Graph, x: Array) -> Any:
    return g.LRN(g.feed(x), size=5, alpha=0.5, beta=0.75, bias=2.0)


def nv12_to_rgb(g: Graph, luma: Array, chroma: Array) -> Any:
    # float32 holds every step exactly, and has the quicker kernels.
    h, w, _ = chroma.shape
    y = g.Cast(g.feed(luma.reshape(h, 2, w, 2, 1)), to=TensorProto.FLOAT)
    uv = g.Sub(g.Cast(g.feed(chroma.reshape(-1, 2)), to=TensorProto.FLOAT), 128.0)
    weights = np.array([[0, -100, 516], [409, -208, 0]], np.float32) / 256
    colour = g.Gemm(uv, weights, np.full(3, (128 - 298 * 16) / 256, np.float32))
    rgb = g.Add(g.Mul(y, 298 / 256), g.Reshape(colour, [h, 1, w, 1, 3]))
    return g.Reshape(g.Cast(g.Clip(rgb, 0.0, 255.0), to=TensorProto.UINT8), [2 * h, 2 * w, 3])


def batch_norm(g: Graph, x: Array, gamma: Array, beta: Array) -> Any:
    centred = g.Sub(fed := g.feed(x), g.ReduceMean(fed, [0]))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), [0]), 1e-5))
    return g.Add(g.Mul(centred, g.Div(gamma, deviation)), beta)


def top_two(g: Graph, x: Array) -> Any:
    values, _ = g.TopK(g.feed(x), [2], results=2)
    return [g.Gather(values, np.array(k), axis=1) for k in (0, 1)]


def box_iou(g: Graph, a: Array, b: Array) -> Any:
    x1, y1, x2, y2 = g.Split(g.feed(a), axis=1, num_outputs=4, results=4)
    u1, v1, u2, v2 = g.Split(g.Transpose(g.feed(b)), axis=0, num_outputs=4, results=4)
    width = g.Relu(g.Sub(g.Min(x2, u2), g.Max(x1, u1)))
    shared = g.Mul(width, g.Relu(g.Sub(g.Min(y2, v2), g.Max(y1, v1))))
    areas = g.Add(g.Mul(g.Sub(x2, x1), g.Sub(y2, y1)), g.Mul(g.Sub(u2, u1), g.Sub(v2, v1)))
    return g.Div(shared, g.Sub(areas, shared))


def cosine_similarity(g: Graph, a: Array, b: Array) -> Any:
    x, y = g.feed(a), g.feed(b)
    dot, xx, yy = (g.ReduceSum(g.Mul(*pair), [1], keepdims=0) for pair in ((x, y), (x, x), (y, y)))
    return g.Div(dot, g.Sqrt(g.Mul(xx, yy)))


def dequantize_groups(g: Graph, q: Array, step: Array, zero: Array) -> Any:
    return g.DequantizeLinear(g.feed(q), step, zero, axis=0)


def huber_loss(g: Graph, guess: Array, truth: Array) -> Any:
    miss = g.Abs(g.Sub(g.feed(guess), g.feed(truth)))
    near = g.Min(miss, 1.0)
    return g.ReduceMean(g.Mul(near, g.Sub(miss, g.Mul(near, 0.5))), [1], keepdims=0)


def gated_residual(g: Graph, x: Array, gate: Array, skip: Array) -> Any:
    share = g.Unsqueeze(g.Sigmoid(g.feed(gate)), [2, 3])
    return g.Relu(g.Add(g.Mul(g.feed(x), share), g.feed(skip)))


def sobel(g: Graph, x: Array) -> Any:
    taps = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.float32)
    slopes = g.Conv(g.feed(x[None, None]), np.stack([taps, taps.T])[:, None])
    return g.Sqrt(g.ReduceSum(g.Mul(slopes, slopes), [0, 1], keepdims=0))


def kl_divergence(g: Graph, p: Array, q: Array) -> Any:
    share = g.feed(p)
    return g.ReduceSum(g.Mul(share, g.Log(g.Div(share, g.feed(q)))), [1], keepdims=0)


def space_to_depth(g: Graph, x: Array) -> Any:
    # The built-in orders the planes by pixel first, so each channel goes in as an image.
    n, c, h, w = x.shape
    planes = g.SpaceToDepth(g.feed(x.reshape(n * c, 1, h, w)), blocksize=2)
    return g.Reshape(planes, [n, 4 * c, h // 2, w // 2])


def global_response_norm(g: Graph, x: Array, gamma: Array, beta: Array) -> Any:
    values = g.feed(x)
    size = g.Sqrt(g.ReduceSum(g.Mul(values, values), [1]))
    share = g.Div(size, g.Add(g.ReduceMean(size, [2]), 1e-6))
    return g.Add(g.Mul(values, g.Add(g.Mul(share, gamma), 1.0)), beta)


def geglu(g: Graph, x: Array) -> Any:
    value, gate = g.Split(g.feed(x), axis=1, num_outputs=2, results=2)
    return g.Mul(value, g.FastGelu(gate, domain="com.microsoft"))


def decibels(g: Graph, z: Array) -> Any:
    power = g.ReduceSumSquare(g.feed(z), [2], keepdims=0)
    return g.Mul(g.Log(g.Add(power, 1e-10)), 4.3429448)


def alpha_blend(g: Graph, top: Array, under: Array) -> Any:
    above, below = (g.Cast(g.feed(x), to=TensorProto.FLOAT) for x in (top, under))
    colour, alpha = g.Split(above, [3, 1], axis=2, results=2)
    blend = g.Add(below, g.Mul(g.Sub(colour, below), g.Mul(alpha, 1 / 255)))
    return g.Cast(g.Add(blend, 0.5), to=TensorProto.UINT8)


def embedding_norm(
    g: Graph, ids: Array, words: Array, positions: Array, gamma: Array, beta: Array
) -> Any:
    z = g.Add(g.Gather(words, g.feed(ids)), positions)
    return g.LayerNormalization(z, gamma, beta, epsilon=1e-5)


def upsample_add(g: Graph, fine: Array, coarse: Array) -> Any:
    scales = np.array([1, 1, 2, 2], np.float32)
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.Add(g.feed(fine), g.Resize(g.feed(coarse), "", scales, **options))


def requantize(g: Graph, sums: Array, bias: Array, scale: Array) -> Any:
    scaled = g.Mul(g.Cast(g.Add(g.feed(sums), bias), to=TensorProto.FLOAT), scale)
    return g.QuantizeLinear(scaled, 1.0, np.int8(0))


def causal_conv(g: Graph, x: Array, weight: Array, bias: Array) -> Any:
    z = g.Conv(g.feed(x), weight[:, None], bias, pads=[3, 0], group=len(weight))
    return g.QuickGelu(z, alpha=1.0, domain="com.microsoft")


def mean_pool(g: Graph, tokens: Array, mask: Array) -> Any:
    total = g.MatMul(g.Unsqueeze(g.feed(mask), [1]), g.feed(tokens))
    return g.LpNormalization(g.Squeeze(total, [1]))


def window_softmax(g: Graph, scores: Array, bias: Array) -> Any:
    return g.Softmax(g.Add(g.Mul(g.feed(scores), 0.125), bias))


def pixel_labels(g: Graph, logits: Array) -> Any:
    x = g.feed(logits)
    total = g.ReduceSum(g.Exp(g.Sub(x, g.ReduceMax(x, [1]))), [1], keepdims=0)
    return [g.ArgMax(x, axis=1, keepdims=0), g.Reciprocal(total)]


def cost_volume(g: Graph, left: Array, right: Array) -> Any:
    a, b, w = g.feed(left), g.feed(right), left.shape[3]
    products = (g.Mul(a, g.Slice(b, [d], [d + w], [3])) for d in range(9))
    return g.Concat(*(g.ReduceMean(x, [1]) for x in products), axis=1)
