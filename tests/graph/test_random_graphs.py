"""Random graphs are lifted, and must agree with ONNX Runtime at several sizes.

NPUGEN_GRAPH_SEEDS sets how many are drawn, and NPUGEN_FIRST_GRAPH_SEED from where.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from graph.layers import Layers
from graphs import in_float64, passes_of, reasons, reference_runner, run_onnx, session_of, specs_of

from npugen.graph.fuse import fuse
from npugen.graph.inference import Inference
from npugen.graph.lift import find_pieces, lift
from npugen.spec import specs_from_text

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

FIRST = int(os.environ.get("NPUGEN_FIRST_GRAPH_SEED", "0"))
SEEDS = int(os.environ.get("NPUGEN_GRAPH_SEEDS", "60"))
ONCE_FAILED = [
    50653,  # A cosine of a running sum.
    50944,  # A resized axis of size 1.
    60141,  # An infinite weight on a convolution's padding.
    60520,  # A sine of a large sum.
    80891,  # Two equal splits that only the model's outputs use.
]
RUN_AT = [{"A": 1, "B": 17}, {"A": 19, "B": 2}, {"A": 4, "B": 1}]
UNARY = ["Neg", "Abs", "Sin", "Cos", "Tanh", "Sigmoid", "Erf", "Relu", "Softplus", "Softsign"]
UNARY += ["LeakyRelu", "Elu", "HardSigmoid", "HardSwish", "Gelu", "Identity", "Atan", "Asinh"]
UNARY += ["Softmax", "LogSoftmax"]


class RandomGraph(Layers):
    """A value is a name and a shape, whose sizes are numbers or expressions in A and B."""

    def __init__(self, seed):
        super().__init__(seed)
        self.values = []
        shape = self.random.permutation(np.array(["A", "B", 4, 1], object))
        self.values.append(self.input(list(shape[: self.random.integers(2, 5)])))
        steps = [self.unary, self.binary, self.binary, self.select, self.reduce, self.transpose]
        steps += [self.slice, self.concat, self.split, self.regroup]
        for _ in range(self.random.integers(3, 12)):
            x = self.values[-1] if self.random.random() < 0.7 else self.pick(self.values)
            step = self.pick(self.layers() if self.random.random() < 0.3 else steps)
            self.values += step(*x) or self.unary(*x)
        used = {name for node in self.nodes for name in node.input}
        self.outputs = [
            n for n, _ in self.values[1:] if n not in used or self.random.random() < 0.1
        ]

    def partner(self, shape):
        """What broadcasts to `shape`: an earlier value, a number, a weight or an input."""
        fitting = [
            name
            for name, own in self.values
            if len(own) <= len(shape)
            if all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
        ]
        own = [self.pick([1, size]) for size in shape[self.random.integers(len(shape) + 1) :]]
        if self.random.random() < 0.5:
            return self.pick(fitting)
        if all(isinstance(size, int) for size in own):
            return self.constant(self.random.normal(size=own), np.float32)
        return self.input(own)[0]

    def unary(self, x, shape):
        kind = self.pick(UNARY if shape else UNARY[:-2])
        attrs = {"axis": int(self.random.integers(len(shape)))} if "max" in kind else {}
        return self.node(kind, [x], shape, **attrs)

    def binary(self, x, shape):
        kind, other = self.pick(["Add", "Sub", "Mul", "Max", "Min", "Div"]), self.partner(shape)
        if kind == "Div":
            ((size, _),) = self.node("Abs", [other], None)
            ((other, _),) = self.node("Add", [size, self.constant(0.7, np.float32)], None)
            return self.node(kind, [x, other], shape)
        return self.node(kind, [x, other][:: self.pick([1, -1])], shape)

    def select(self, x, shape):
        ((test, _),) = self.node("Less", [x, self.input(shape[1:])[0]], shape)
        return self.node("Where", [test, self.partner(shape), x], shape)

    def reduce(self, x, shape):
        axes = [k for k in range(len(shape)) if self.random.random() < 0.4]
        keep, kind = self.pick([0, 1, 1]), self.pick(["Sum", "Mean", "Max", "Min", "L2"])
        left = [1 if k in axes else n for k, n in enumerate(shape) if keep or k not in axes]
        signed = self.constant([k - self.pick([0, len(shape)]) for k in axes])
        return axes and self.node(f"Reduce{kind}", [x, signed], left, keepdims=keep)

    def transpose(self, x, shape):
        perm = self.random.permutation(len(shape)).tolist()
        return perm and self.node("Transpose", [x], [shape[k] for k in perm], perm=perm)

    def along_static_axis(step):
        def run(self, x, shape):
            axes = [k for k, size in enumerate(shape) if isinstance(size, int) and size > 1]
            k = axes and self.pick(axes)
            return axes and step(self, x, k, shape[k], lambda *n: [*shape[:k], *n, *shape[k + 1 :]])

        return run

    @along_static_axis
    def slice(self, x, axis, size, resized):
        if self.random.random() < 0.3:
            position = self.constant(self.random.integers(-size, size))
            return self.node("Gather", [x, position], resized(), axis=axis)
        start, end, step = self.pick([(1, 99, 1), (0, -1, 1), (0, 99, 2), (-1, -99, -1)])
        bounds = [self.constant([n]) for n in (start, end, axis, step)]
        return self.node("Slice", [x, *bounds], resized(len(range(size)[start:end:step])))

    @along_static_axis
    def concat(self, x, axis, size, resized):
        extra = self.pick([1, 5])
        parts = [x, self.input(resized(extra))[0], x][self.pick([0, 1]) :]
        return self.node("Concat", parts, resized(extra + size * (len(parts) - 1)), axis=axis)

    @along_static_axis
    def split(self, x, axis, size, resized):
        lengths = self.constant([1, size - 1])
        return self.node("Split", [x, lengths], resized(1), resized(size - 1), axis=axis)

    def regroup(self, x, shape):
        if shape[-1:] == [4] and len(shape) < 4:
            return self.node(
                "Reshape", [x, self.constant([0] * (len(shape) - 1) + [2, -1])], [*shape[:-1], 2, 2]
            )
        if 1 in shape:
            k = shape.index(1)
            return self.node("Squeeze", [x, self.constant([k])], shape[:k] + shape[k + 1 :])
        return self.node("Unsqueeze", [x, self.constant([0])], [1, *shape])

    def model(self):
        inputs, outputs = (
            [onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in side]
            for side in (self.inputs.items(), [v for v in self.values if v[0] in self.outputs])
        )
        graph = onnx.helper.make_graph(self.nodes, "random", inputs, outputs, self.constants)
        opsets = [onnx.helper.make_opsetid("", 23)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def shapes(self, sizes):
        return {
            name: tuple(eval(str(n), dict(sizes)) for n in shape)
            for name, shape in self.inputs.items()
        }

    def feed(self, sizes):
        draw = self.random.standard_normal
        return {
            name: np.array(draw(shape), np.float32) for name, shape in self.shapes(sizes).items()
        }


def lifted_specs(drawn, seed):
    from npugen.graph.files.onnx import OnnxGraph

    graph = OnnxGraph(Path("random.onnx"), drawn.model())
    inference = Inference(graph)
    nodes = [node for node in graph.nodes if inference.constant(node.outputs[0]) is None]
    regions = [lift(inference, piece.nodes, piece.outputs) for piece in find_pieces(graph, nodes)]
    text = specs_of(regions, f"graph{seed}")
    report = fuse(graph, passes_of(text, "onnx"), explain=True)
    assert len(report.fused) == len(regions), text + reasons(report)
    return graph, report, text


def assert_close(found, expected, text):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape, text
        np.testing.assert_allclose(
            ours, theirs, 1e-4, 1e-5 * max(1, abs(theirs).max()), err_msg=text
        )


def exact_outputs(model, feed):
    """By ONNX's own evaluator, in float64."""
    from onnx.reference import ReferenceEvaluator

    weights = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    return ReferenceEvaluator(model).run(None, in_float64(weights | feed))


@pytest.mark.frameworks
@pytest.mark.parametrize("seed", [*range(FIRST, FIRST + SEEDS), *ONCE_FAILED])
def test_lifted_formulas_agree_with_onnx_runtime(seed):
    drawn = RandomGraph(seed)
    graph, report, text = lifted_specs(drawn, seed)
    run = reference_runner(graph, report, passes_of(text, "onnx"))
    # The host's optimiser breaks a `Pad` with `axes` that stands between transposes.
    host = session_of(drawn.model(), optimized=False)
    for feed in map(drawn.feed, RUN_AT):
        expected = host.run(None, feed)
        try:
            assert_close(run(feed), expected, text)
        except AssertionError:
            # One rounding of a sum near 100 moves its sine by 1e-5. That excuses a difference only
            # if the host itself is that far off, and the formula is right in float64.
            exact = exact_outputs(drawn.model(), feed)
            with pytest.raises(AssertionError):
                assert_close(expected, exact, text)
            for theirs, wanted in zip(expected, exact, strict=True):
                np.testing.assert_allclose(theirs, wanted, 1e-3, 1e-3, err_msg=text)
            wide = reference_runner(graph, report, passes_of(text, "onnx"), float64=True)
            assert_close(wide(feed), exact, text)


@pytest.mark.frameworks
@pytest.mark.parametrize("first", range(FIRST, FIRST + SEEDS // 10, 6))
def test_fused_models_agree_with_onnx_runtime(build_specs, first):
    drawn = {seed: RandomGraph(seed) for seed in range(first, first + 6)}
    lifted = {seed: lifted_specs(each, seed) for seed, each in drawn.items()}
    whole = "".join(text for _, _, text in lifted.values())
    library = build_specs(specs_from_text(whole), whole, hosts=["onnxruntime"])
    for seed, (graph, _, text) in lifted.items():
        for feed in map(drawn[seed].feed, RUN_AT):
            expected = run_onnx(drawn[seed].model(), feed)
            for kernels in (library, None):
                assert_close(run_onnx(graph.to_proto(), feed, kernels), expected, text)
