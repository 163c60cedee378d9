"""The box decoder inside each host, fused and as the host's own optimised graph.

Run `python -m benchmarks.hosts [THREADS]`.
"""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import npugen
from benchmarks.allocator import restart_reusing
from benchmarks.sample import median, sample
from npugen.build import build
from npugen.resources import OPS
from npugen.spec import load_specs

BOXES, SCALES = 51_152, [10.0, 10.0, 5.0, 5.0]
ROUNDS, SECONDS = 9, 0.1
FOLDER = Path(__file__).with_name("generated") / "hosts"

Calls = tuple[Callable[[], Any], Callable[[], Any]]


def decode(boxes: Sequence[Any], anchors: Sequence[Any], exp: Callable[[Any], Any]) -> list[Any]:
    """As TensorFlow's object-detection models do it, on the four columns of each input."""
    low, high = [], []
    for k in (0, 1):
        side = anchors[k + 2] - anchors[k]
        centre = boxes[k] / SCALES[k] * side + (anchors[k] + side / 2.0)
        half = exp(boxes[k + 2] / SCALES[k + 2]) * side / 2.0
        low.append(centre - half)
        high.append(centre + half)
    return low + high


def in_onnxruntime(lib: npugen.Library, inputs: Sequence[Any], threads: int) -> Calls:
    import onnx.parser
    import onnxruntime

    def axis(k: int) -> str:
        """The nodes of `decode` for one axis."""
        return f"""
        side{k} = Sub(a{k + 2}, a{k})  inset{k} = Div(side{k}, two)  middle{k} = Add(a{k}, inset{k})
        t{k} = Div(b{k}, s{k})  shift{k} = Mul(t{k}, side{k})  centre{k} = Add(shift{k}, middle{k})
        u{k} = Div(b{k + 2}, s{k + 2})  e{k} = Exp(u{k})  size{k} = Mul(e{k}, side{k})
        half{k} = Div(size{k}, two)
        low{k} = Sub(centre{k}, half{k})  high{k} = Add(centre{k}, half{k})"""

    constants = {"two": 2.0} | {f"s{k}": scale for k, scale in enumerate(SCALES)}
    unfused = f"""
        {" ".join(f"{name} = Constant<value_float = {c}>()" for name, c in constants.items())}
        b = Transpose(boxes)  b0, b1, b2, b3 = Split(b)
        a = Transpose(anchors)  a0, a1, a2, a3 = Split(a)
        {axis(0)} {axis(1)}
        rows = Concat<axis = 0>(low0, low1, high0, high1)  y = Transpose(rows)"""
    fused = f"y = npugen.DecodeBboxV2<scales = {SCALES}>(boxes, anchors)"

    def prepare(nodes: str) -> Callable[[], Any]:
        model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 17, "npugen": 1]>
            g (float[n, 4] boxes, float[n, 4] anchors) => (float[n, 4] y) {{ {nodes} }}""")
        options = lib.register_onnxruntime(onnxruntime.SessionOptions())
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        feed = dict(zip(("boxes", "anchors"), inputs, strict=True))
        return lambda: session.run(None, feed)[0]

    return prepare(unfused), prepare(fused)


def in_tensorflow(lib: npugen.Library, inputs: Sequence[Any], threads: int) -> Calls:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    import tensorflow as tf

    ops, v1 = lib.register_tensorflow(), tf.compat.v1
    config = v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads
    )
    with tf.Graph().as_default():
        # As variables, the inputs are neither folded away nor copied in on each run.
        variables = [tf.Variable(array) for array in inputs]
        boxes, anchors = (tf.unstack(tf.transpose(variable)) for variable in variables)
        unfused = tf.transpose(tf.stack(decode(boxes, anchors, tf.exp)))
        fused = ops.decode_bbox_v2(*variables, scales=SCALES)
        session = v1.Session(config=config)
        session.run(v1.global_variables_initializer())
    return session.make_callable(unfused), session.make_callable(fused)


def in_torch(lib: npugen.Library, inputs: Sequence[Any], threads: int) -> Calls:
    import torch

    torch.set_num_threads(threads)
    boxes, anchors = map(torch.from_numpy, inputs)
    return (
        lambda: torch.stack(decode(boxes.unbind(1), anchors.unbind(1), torch.exp), dim=1),
        functools.partial(lib.register_torch().decode_bbox_v2, boxes, anchors, SCALES),
    )


HOSTS = {"ONNX Runtime": in_onnxruntime, "TensorFlow": in_tensorflow, "PyTorch, eager": in_torch}


def main(threads: int) -> None:
    build(load_specs([OPS / "decode_bbox_v2.yaml"]), FOLDER, hosts=["onnxruntime", "tensorflow"])
    lib = npugen.load(FOLDER)
    npugen.set_num_threads(threads)
    inputs = list(np.random.default_rng(0).standard_normal((2, BOXES, 4), np.float32))
    expected = np.stack(decode(inputs[0].T, inputs[1].T, np.exp), axis=1)

    print(f"| {BOXES:,} boxes, threads: {threads} | Unfused, us | Fused, us | Speed-up |", end="")
    print(" Page faults a call |\n|---|---|---|---|---|")
    for name, prepare in HOSTS.items():
        calls = prepare(lib, inputs, threads)
        for call in calls:
            np.testing.assert_allclose(call(), expected, rtol=1e-5, atol=1e-5)
        rounds = [[sample(call, SECONDS) for call in calls] for _ in range(ROUNDS)]
        unfused, fused = map(median, zip(*rounds, strict=True))
        cells = [name, *(f"{each.seconds * 1e6:.0f}" for each in (unfused, fused))]
        cells += [f"{unfused.seconds / fused.seconds:.1f}x"]
        print(f"| {' | '.join(cells)} | {unfused.faults:.1f}, {fused.faults:.1f} |")


if __name__ == "__main__":
    restart_reusing()
    main(int(sys.argv[1]) if sys.argv[1:] else npugen.get_num_threads())
