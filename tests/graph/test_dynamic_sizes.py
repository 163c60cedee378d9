"""Random graphs whose inputs have independent dynamic axes are optimised at one size. Whatever the
original then runs, the result must run, and agree.

NPUGEN_SEEDS=100:5000 runs that range of seeds, and builds four in each hundred. A failure prints
the model, the specs and the sizes.
"""

from pathlib import Path

import numpy as np
import pytest
from graphs import OnnxDrawer, passes_of, reference_runner, session_of, specs_of, survey_of
from support import seeds

import npugen
from npugen.graph.fuse import fuse
from npugen.graph.inference import Inference

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.frameworks

SEEDS = seeds("0:30")
FAR = 2**63 - 1
UNARY = ["Neg", "Abs", "Tanh", "Relu", "Sigmoid"]


class Drawn(OnnxDrawer):
    """A value is a name and its shape in the profiled run. Each dynamic axis has its own name."""

    def __init__(self, seed, prefix=""):
        super().__init__(seed, prefix)
        self.declared, self.concats = {}, []
        shape = [self.pick([1, 4, 6, 12]) for _ in range(self.pick([1, 2, 2]))]
        self.values = [self.input([*self.random.permutation([*shape, 72]).tolist()])]
        steps = [self.unary, self.binary, self.binary, self.binary, self.select, self.reduce]
        steps += [self.softmax, self.slice, self.slice, self.transpose, self.concat, self.split]
        steps += [self.pick_one, self.regroup]
        for _ in range(self.random.integers(2, 9)):
            x, shape = self.values[-1] if self.random.random() < 0.75 else self.pick(self.values)
            axis = int(self.random.integers(len(shape)))
            self.values += self.pick(steps)(x, shape, axis) or self.unary(x, shape, axis)
        used = {name for node in self.nodes for name in node.input}
        made = [value for value in self.values if value[0] not in self.inputs]
        self.outputs = {n: s for n, s in made if n not in used or self.random.random() < 0.1}

    def input(self, shape):
        name, _ = super().input(shape)
        self.declared[name] = [
            f"{name}_{k}" if self.random.random() < 0.75 else size for k, size in enumerate(shape)
        ]
        return name, shape

    def partner(self, shape):
        """What broadcasts with `shape`, and to what: an earlier value, a weight or an input."""
        fitting = [
            value
            for value in self.values
            if all(1 in (a, b) or a == b for a, b in zip(value[1][::-1], shape[::-1], strict=False))
        ]
        own = [self.pick([1, n, n]) for n in shape[self.random.integers(len(shape)) :]]
        kind = self.random.random()
        if kind < 0.35:
            name, own = self.pick(fitting)
        elif kind < 0.55:
            own = [1] * (len(own) - 1) + own[-1:]
            name = self.constant(self.random.normal(size=own), np.float32)
        else:
            name, _ = self.input(own)
        return name, list(np.broadcast_shapes(shape, own))

    def unary(self, x, shape, axis):
        return self.node(self.pick(UNARY), [x], shape)

    def binary(self, x, shape, axis):
        other, shape = self.partner(shape)
        kind = self.pick(["Add", "Sub", "Mul", "Max"])
        return self.node(kind, [x, other][:: self.pick([1, -1])], shape)

    def select(self, x, shape, axis):
        bound, _ = self.input([self.pick([1, n]) for n in shape])
        ((test, _),) = self.node("Less", [bound, self.constant(0.3, np.float32)], shape)
        other, shape = self.partner(shape)
        return self.node("Where", [test, other, x], shape)

    def reduce(self, x, shape, axis):
        keep = self.pick([0, 1, 1]) if len(shape) > 1 else 1
        kind = f"Reduce{self.pick(['Sum', 'Mean', 'Max', 'Min'])}"
        left = [*shape[:axis], *[1] * keep, *shape[axis + 1 :]]
        return self.node(kind, [x, self.constant([axis])], left, keepdims=keep)

    def softmax(self, x, shape, axis):
        return self.node(self.pick(["Softmax", "LogSoftmax"]), [x], shape, axis=axis)

    def slice(self, x, shape, axis):
        start, end = self.pick([0, 1, 2, -1, -3, -48]), self.pick([FAR, FAR, 64, 3, -1, -2])
        step = self.pick([1, 1, 1, 2, -1, -2])
        start, end = (end, self.pick([start, -FAR])) if step < 0 else (start, end)
        length = start >= -shape[axis] or step > 0
        length = length and len(range(shape[axis])[start:end:step])
        bounds = [self.constant([n]) for n in (start, end, axis, step)]
        return length and self.node("Slice", [x, *bounds], resized(shape, axis, length))

    def transpose(self, x, shape, axis):
        perm = self.random.permutation(len(shape)).tolist()
        return self.node("Transpose", [x], [shape[k] for k in perm], perm=perm)

    def concat(self, x, shape, axis):
        other, own = self.pick([(x, shape), self.input(resized(shape, axis, self.pick([1, 3])))])
        parts = [x, other][:: self.pick([1, -1])]
        self.concats.append((parts, axis))
        return self.node("Concat", parts, resized(shape, axis, shape[axis] + own[axis]), axis=axis)

    def split(self, x, shape, axis):
        halves = [resized(shape, axis, n) for n in (-(-shape[axis] // 2), shape[axis] // 2)]
        return shape[axis] > 1 and self.node("Split", [x], *halves, axis=axis, num_outputs=2)

    def pick_one(self, x, shape, axis):
        position = self.constant([self.pick([0, -1, min(2, shape[axis] - 1)])])
        return self.node("Gather", [x, position], resized(shape, axis, 1), axis=axis)

    def regroup(self, x, shape, axis):
        if shape[-1] in (4, 6) and len(shape) < 4:
            to = self.constant([0] * (len(shape) - 1) + [2, shape[-1] // 2])
            return self.node("Reshape", [x, to], [*shape[:-1], 2, shape[-1] // 2])
        if shape[axis] == 1 and len(shape) > 1:
            return self.node("Squeeze", [x, self.constant([axis])], resized(shape, axis))
        return len(shape) < 4 and self.node("Unsqueeze", [x, self.constant([0])], [1, *shape])

    def feed(self, shapes):
        draw = self.random.standard_normal
        return {name: np.array(draw(shape), np.float32) for name, shape in shapes.items()}

    def other_shapes(self):
        """Axes that were equal mostly change together, or few graphs would run."""
        together = {n: self.pick([n, n, 0, 1, 2, 3, 5, 50]) for n in range(2, 80)}
        alone, shapes = self.pick([0, 0.15, 0.4]), {}
        for name, shape in self.inputs.items():
            shapes[name] = [
                size
                if isinstance(declared, int)
                else self.pick([0, 1, 1, 1, 3, together[72]])
                if self.random.random() < alone
                else together.get(size, size)
                for size, declared in zip(shape, self.declared[name], strict=True)
            ]
        return shapes


def resized(shape, axis, *sizes):
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def model_of(graphs, also=()):
    """The graphs side by side."""
    value = onnx.helper.make_tensor_value_info
    inputs = [value(name, 1, shape) for each in graphs for name, shape in each.declared.items()]
    outputs = [value(n, 1, [None] * len(s)) for each in graphs for n, s in each.outputs.items()]
    outputs += [value(name, 1, None) for name in also]
    nodes = [node for each in graphs for node in each.nodes]
    constants = [constant for each in graphs for constant in each.constants]
    graph = onnx.helper.make_graph(nodes, "drawn", inputs, outputs, constants)
    opsets = [onnx.helper.make_opsetid("", 20)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def runs_of(drawn, count):
    """Feeds that the original takes, each with its results."""
    parts = [name for names, _ in drawn.concats for name in names]
    model = model_of([drawn], parts)
    session, inference = session_of(model, optimized=False), inference_of(model)
    for shapes in [drawn.inputs, *(drawn.other_shapes() for _ in range(count))]:
        feed = drawn.feed(shapes)
        try:
            results = session.run(None, feed)
        except Exception:
            assert shapes is not drawn.inputs
            continue
        found = dict(zip(parts, results[len(drawn.outputs) :], strict=True))
        joins = [
            ([(found[n], inference.type(n).shape) for n in names], k) for names, k in drawn.concats
        ]
        if all(is_defined(*join) for join in joins):
            yield feed, results[: len(drawn.outputs)]


def inference_of(model):
    from npugen.graph.files.onnx import OnnxGraph

    return Inference(OnnxGraph(Path("drawn.onnx"), model))


def is_defined(parts, axis):
    """ONNX Runtime does not check the sizes of an empty part of a `Concat`.

    That is of use where the part has length 0. Otherwise it returns memory that it never wrote, or
    a shape that the model's static sizes rule out.
    """
    (longest, _), *_ = sorted(parts, key=lambda part: -part[0].shape[axis])
    return all(
        k == axis or size == longest.shape[k] or (longest.size and not x.shape[axis] and not static)
        for x, declared in parts
        for k, (size, static) in enumerate(zip(x.shape, declared, strict=True))
    )


def assert_agree(found, expected, feed):
    sizes = str({name: array.shape for name, array in feed.items()})
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape, sizes
        scale = abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, 1e-4, 2e-5 * scale, err_msg=sizes)


# In 260, sizes are tied together unless another is 0.
@pytest.mark.parametrize("seed", dict.fromkeys([*SEEDS, 260]))
def test_lifted_regions_take_what_the_nodes_took(seed):
    """The regions are those of `optimize`, and the NumPy reference stands in for their kernels."""
    drawn = Drawn(seed)
    model = model_of([drawn])
    print(onnx.printer.to_text(model))
    from npugen.workflows.optimize.regions import light_regions

    survey = survey_of(model, drawn.feed(drawn.inputs))
    regions = light_regions(survey)
    text = specs_of(regions, "op")
    print(text)
    passes = passes_of(text, "onnx") if text else []
    report = fuse(survey.graph, passes, explain=True)
    assert len(report.fused) == len(regions), report
    assert [each.constraints for each in report.fused] == [()] * len(regions)
    run = reference_runner(survey.graph, report, passes)
    for feed, expected in runs_of(drawn, 40):
        assert_agree(run(feed), expected, feed)


@pytest.mark.slow
@pytest.mark.parametrize("first", SEEDS[::100])
def test_optimized_model_takes_what_the_original_took(first, tmp_path, monkeypatch):
    """Four graphs share one model, and so one build."""
    from stopwatch import simulate_timings

    from npugen.workflows.optimize import optimize

    simulate_timings(monkeypatch)
    graphs = [Drawn(seed, f"g{seed}_") for seed in range(first, first + 4)]
    onnx.save(model := model_of(graphs), tmp_path / "drawn.onnx")
    usual = {name: array for each in graphs for name, array in each.feed(each.inputs).items()}
    np.savez(tmp_path / "feed.npz", **usual)
    outcome = optimize(tmp_path / "drawn.onnx", tmp_path / "out", inputs=[tmp_path / "feed.npz"])
    print(onnx.printer.to_text(model), *(row.formula for row in outcome.regions), sep="\n")
    assert {row.verdict for row in outcome.regions} == {"kept"}
    fused = session_of(tmp_path / "out/model.onnx", npugen.load(tmp_path / "out/generated"))
    for each in graphs:
        for feed, expected in runs_of(each, 60):
            assert_agree(fused.run(list(each.outputs), usual | feed), expected, feed)
