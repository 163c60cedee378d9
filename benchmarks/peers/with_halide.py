"""Halide, scheduled by hand for static sizes, into the same outputs. Its argmax ignores NaN."""

from typing import Any

import halide as hl
import numpy as np

from benchmarks.peers import Prepared
from benchmarks.workloads import Array, Workload

TARGET = hl.get_jit_target_from_environment().with_feature(hl.TargetFeature.NoAsserts)
LANES = TARGET.natural_vector_size(hl.Float(32))
i, j, lane, task = hl.Var("i"), hl.Var("j"), hl.Var("lane"), hl.Var("task")

# A pipeline's last stage, and the arrays that it fills.
Pipeline = tuple[Any, list[Array]]


def prepare(workload: Workload, inputs: list[Array], threads: int) -> Prepared | None:
    if workload.operator not in globals() or inputs[0].ndim != 2:
        return None
    # A buffer that is built into a pipeline has static sizes. Its axes run from the innermost.
    result, outputs = globals()[workload.operator](*map(hl.Buffer, inputs), **workload.attrs)
    if threads > 1:
        result.split(i, task, i, min(len(outputs[0]) // 8, 64)).parallel(task)
    compiled, buffers = result.compile_to_callable([], TARGET), [*map(hl.Buffer, outputs)]

    def call() -> list[Array]:
        compiled(*buffers)
        return outputs

    return Prepared(call)


def _row_fold(term: Any, width: int, start: float, combine: Any, consumer: Any) -> Any:
    """`term(column)` folded over a row, in several vectors at once."""
    across = hl.RDom([(0, width)])
    folded = hl.Func()
    folded[i] = hl.f32(start)
    folded[i] = combine(folded[i], term(across.x))
    outer, inner = hl.RVar(), hl.RVar()
    lanes = LANES * (4 if width > 256 else 1)
    partial = folded.update().split(across.x, outer, inner, lanes).rfactor(inner, lane)
    partial.compute_at(consumer, i).vectorize(lane, lanes).update().vectorize(lane, lanes)
    folded.compute_at(consumer, i).update().atomic().vectorize(inner)
    return folded[i]


def _like(x: Any) -> list[Array]:
    return [np.empty((x.height(), x.width()), np.float32)]


def argmax(x: Any) -> Pipeline:
    lanes = 2 * LANES
    steps, across = hl.RDom([(0, x.width() // lanes)]), hl.RDom([(0, lanes)])
    partial, peak, first, y = hl.Func(), hl.Func(), hl.Func(), hl.Func()
    partial[lane, i] = (0, hl.f32(-np.inf))
    value = x[steps.x * lanes + lane, i]
    at, best = partial[lane, i][0], partial[lane, i][1]
    partial[lane, i] = (hl.select(value > best, steps.x, at), hl.max(value, best))
    peak[i] = hl.f32(-np.inf)
    peak[i] = hl.max(peak[i], partial[across.x, i][1])
    position = partial[across.x, i][0] * lanes + across.x
    first[i] = x.width()
    first[i] = hl.min(first[i], hl.select(partial[across.x, i][1] == peak[i], position, x.width()))
    y[i] = (hl.i64(first[i]), peak[i])
    partial.compute_at(y, i).vectorize(lane, lanes).update().vectorize(lane, lanes)
    for fold in (peak, first):
        fold.compute_at(y, i).update().atomic().vectorize(across.x)
    return y, [np.empty(x.height(), np.int64), np.empty(x.height(), np.float32)]


def softmax(x: Any) -> Pipeline:
    e, y = hl.Func(), hl.Func()
    e[j, i] = hl.exp(x[j, i] - _row_fold(lambda k: x[k, i], x.width(), -np.inf, hl.max, y))
    total = _row_fold(lambda k: e[k, i], x.width(), 0, lambda a, b: a + b, y)
    y[j, i] = e[j, i] * (1 / total)
    e.compute_at(y, i).vectorize(j, LANES)
    return y.bound(j, 0, x.width()).vectorize(j, LANES), _like(x)


def add_layer_norm(x: Any, residual: Any, gamma: Any, beta: Any) -> Pipeline:
    n, z, y = x.width(), hl.Func(), hl.Func()
    z[j, i] = x[j, i] + residual[j, i]
    mean = _row_fold(lambda k: z[k, i], n, 0, lambda a, b: a + b, y) / n
    squares = _row_fold(lambda k: (z[k, i] - mean) * (z[k, i] - mean), n, 0, lambda a, b: a + b, y)
    y[j, i] = (z[j, i] - mean) * (1 / hl.sqrt(squares / n + hl.f32(1e-5))) * gamma[j] + beta[j]
    z.compute_at(y, i).vectorize(j, LANES)
    return y.bound(j, 0, n).vectorize(j, LANES), _like(x)


def decode_bbox_v2(boxes: Any, anchors: Any, scales: tuple[float, ...]) -> Pipeline:
    corners = {}
    for axis in (0, 1):
        size = anchors[axis + 2, i] - anchors[axis, i]
        centre = (boxes[axis, i] / hl.f32(scales[axis]) + 0.5) * size + anchors[axis, i]
        half = hl.exp(boxes[axis + 2, i] / hl.f32(scales[axis + 2])) * size * 0.5
        corners[axis], corners[axis + 2] = centre - half, centre + half
    y = hl.Func()
    y[j, i] = hl.mux(j, [corners[k] for k in range(4)])
    y.output_buffer().dim(0).set_bounds(0, 4).dim(1).set_stride(4)
    y.bound(j, 0, 4).unroll(j).vectorize(i, LANES)
    return y, _like(boxes)
