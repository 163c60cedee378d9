"""A lifted region rounds and wraps where its nodes do. Arithmetic gives the host's very bits."""

import numpy as np
import pytest
from graphs import (
    TensorFlowBuilder,
    fuse_proto,
    onnx_model,
    passes_of,
    reference_runner,
    run_onnx,
    session_of,
    specs_of,
)

import npugen
from npugen.graph.files import load_model
from npugen.graph.fuse import fuse
from npugen.graph.inference import Inference
from npugen.graph.lift import find_pieces, lift
from npugen.graph.values import short_decimal
from npugen.ir import compile_program, evaluate
from npugen.spec import specs_from_text
from npugen.workflows.extract import extract

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.frameworks

TYPES = {"float": np.float32, "double": np.float64, "float16": np.float16}
# The nodes of each region. `k` and `h` are constants.
ARITHMETIC = {
    "chain": "p = Mul(a, b)  q = Add(p, c)  r = Div(q, k)  s = Abs(r)  t = Sqrt(s)  y = Sub(h, t)",
    "distance": "p = Mul(a, a)  q = Mul(b, b)  r = Add(p, q)  s = Sqrt(r)  y = Div(c, s)",
    "reciprocal": "p = Abs(a)  q = Sqrt(p)  r = Reciprocal(q)  s = Mul(r, k)  y = Mul(s, h)",
    "sum": "p = Mul(a, k)  y = Sum(p, b, c, h)",
    "constants first": "p = Sum(k, h, a)  y = Div(p, b)",
    "mean": "p = Mul(a, b)  y = Mean(a, p, c)",
    "two outputs": "z = Mul(a, b)  y = Add(z, c)",
}
# ONNX Runtime has no Mean of doubles.
REGIONS = [
    (kind, name) for kind in TYPES for name in ARITHMETIC if (kind, name) != ("double", "mean")
]


def arithmetic(kind, name):
    nodes, dtype = ARITHMETIC[name], TYPES[kind]
    inputs = ", ".join(f"{kind}[N] {each}" for each in "abc")
    outputs = ", ".join(f"{kind}[N] {each}" for each in "yz" if f"{each} =" in nodes)
    return onnx_model(f"g ({inputs}) => ({outputs}) {{{nodes}}}", k=dtype(41 / 7), h=dtype(0.1))


def fused(model, folder, name="op"):
    """The graph with each of its regions fused, the report and the specs."""
    onnx.save(model, path := folder / f"{name}.onnx")
    inference = Inference(graph := load_model(path))
    regions = [
        lift(inference, each.nodes, each.outputs) for each in find_pieces(graph, graph.nodes)
    ]
    text = specs_of(regions, name)
    report = fuse(graph, passes_of(text, "onnx"), explain=True)
    assert len(report.fused) == len(regions), report
    return graph, report, text


def run_fused(model, folder, feed):
    graph, report, text = fused(model, folder)
    return reference_runner(graph, report, passes_of(text, "onnx"))(feed)


def operands(dtype):
    random = np.random.default_rng(0)
    values = random.standard_normal((3, 2000)) * 10.0 ** random.integers(-3, 3, (3, 2000))
    edges = np.meshgrid(*[[0.0, -0.0, np.inf, 1, np.finfo(dtype).smallest_subnormal]] * 3)
    return dict(
        zip("abc", np.hstack([values, np.reshape(edges, (3, -1))]).astype(dtype), strict=True)
    )


def assert_same_bits(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(theirs)].all()


@pytest.mark.parametrize(("kind", "name"), REGIONS)
def test_formula_gives_the_bits_of_onnx_runtime(tmp_path, kind, name):
    model, feed = arithmetic(kind, name), operands(TYPES[kind])
    expected = session_of(model, optimized=False).run(None, feed)
    with np.errstate(all="ignore"):
        assert_same_bits(run_fused(model, tmp_path, feed), expected)


@pytest.mark.slow
def test_kernels_give_the_bits_of_onnx_runtime(tmp_path, build_text):
    chosen = [each for each in REGIONS if each[1] in ("chain", "distance", "reciprocal")]
    graphs = [fused(arithmetic(*each), tmp_path, f"op{k}") for k, each in enumerate(chosen)]
    library = build_text("".join(text for _, _, text in graphs), hosts=["onnxruntime"])
    for (kind, name), (graph, _, _) in zip(chosen, graphs, strict=True):
        feed = operands(TYPES[kind])
        expected = session_of(arithmetic(kind, name), optimized=False).run(None, feed)
        assert_same_bits(run_onnx(graph.to_proto(), feed, library), expected)


def test_each_node_of_tensorflow_rounds_to_16_bits(tmp_path):
    pytest.importorskip("tensorboard")
    g = TensorFlowBuilder()
    a, b, c = (g.source(name, [-1]) for name in "abc")
    g.node("y", "RealDiv", g.node("sum", "AddV2", g.node("product", "Mul", a, b), c), b)
    for node in g.graph.node:
        node.attr["T" if node.input else "dtype"].type = 19  # DT_HALF
    (path := tmp_path / "model.pb").write_bytes(g.graph.SerializeToString())
    done = extract(path, "/", tmp_path)
    operator = specs_from_text(done.operator.read_text()).operators[done.name]
    feed = operands(np.float16)
    with np.errstate(all="ignore"):
        found = evaluate(compile_program(operator, operator.columns[0]), feed)
        assert_same_bits(found.values(), [(feed["a"] * feed["b"] + feed["c"]) / feed["b"]])


def test_doubles_that_differ_between_repeats_keep_all_their_bits(tmp_path):
    text = (
        "g (double[N] a, double[N] b) => (double[N] y, double[N] z) {y = Mul(a, k) z = Mul(b, h)}"
    )
    model = onnx_model(text, k=np.float64(0.1), h=np.float64(0.3))
    graph, _, specs = fused(model, tmp_path)
    assert "* 0.1\n" in specs
    assert "* 0.3\n" in specs
    assert not any(node.attrs for node in graph.nodes)


def test_double_that_a_users_fusion_binds_reaches_the_node_whole(tmp_path):
    specs = """op: scaled
inputs: {x: {shape: [...], dtype: float64}}
outputs: {y: {shape: [...], dtype: x}}
attrs: {gain: {type: float}}
compute: y[...] = x[...] * gain
---
fusion: scaled
framework: onnx
graph: y = Mul(x, gain)
result: {type: Scaled}
"""
    model = onnx_model("g (double[N] a) => (double[N] y) {y = Mul(a, k)}", k=np.float64(1 / 3))
    (node,) = fuse_proto(model, tmp_path, specs)[1].graph.node
    (bits,) = (each.ints for each in node.attribute if each.ints)
    assert np.array(bits, np.int64).view(np.float64).tolist() == [1 / 3]


def test_short_decimal_rounds_back_to_its_float():
    (number,) = np.array([0x15AE43FD], np.uint32).view(np.float32)
    assert np.float32(short_decimal(number)) == number
    assert short_decimal(np.float32(0.1)) == 0.1


@pytest.mark.parametrize(
    ("kind", "nodes"),
    [
        ("int8", "p = Mul(a, b)  y = Max(p, b)"),
        ("uint8", "p = Sub(a, b)  y = Div(p, three)"),
        ("int16", "p = Add(a, b)  q = Abs(p)  y = Div(q, three)"),
        ("int32", "p = Mul(a, b)  y = Div(p, three)"),
        ("int32", "p = ReduceSum(a)  q = Div(p, three)  y = Max(q, b)"),
        ("int32", "s = Shape(a)  n = Cast<to=6>(s)  p = Mul(a, n)  y = Div(p, three)"),
        ("int32", "t = Less(a, b)  w = Where(t, large, three)  p = Mul(w, large)  y = Min(p, a)"),
    ],
)
def test_integers_wrap_where_the_nodes_do(tmp_path, kind, nodes):
    limits = np.iinfo(kind)
    constants = {"three": np.array(3, kind), "large": np.array(limits.max, kind)}
    model = onnx_model(f"g ({kind}[N] a, {kind}[N] b) => ({kind}[N] y) {{{nodes}}}", **constants)
    a, b = np.random.default_rng(0).integers(limits.min, limits.max, (2, 500), kind)
    if "ReduceSum" in nodes:
        # ONNX leaves a sum that overflows undefined, and TensorFlow's wraps as NumPy's does.
        total = int(a.sum(dtype=kind))
        expected = [np.maximum(b, int(total / 3))]
    else:
        expected = run_onnx(model, {"a": a, "b": b})
    assert_same_bits(run_fused(model, tmp_path, {"a": a, "b": b}), expected)


def test_position_buckets_of_t5_are_extracted(tmp_path):
    text = """g (int64[N, M] distance) => (int64[N, M] y) {f = Cast<to=1>(distance)
      q = Div(f, eight)  l = Log(q)  m = Mul(l, gain)  y = Cast<to=7>(m)}"""
    model = onnx_model(text, eight=8.0, gain=8 / np.log(16).item())
    onnx.save(model, path := tmp_path / "model.onnx")
    done = extract(path, "/", tmp_path)
    passes = passes_of(f"{done.operator.read_text()}---\n{done.fusion.read_text()}", "onnx")
    report = fuse(graph := load_model(path), passes)
    feed = {"distance": np.arange(1, 121).reshape(4, 30)}
    assert len(report.fused) == 1
    assert_same_bits(reference_runner(graph, report, passes)(feed), run_onnx(model, feed))


@pytest.mark.slow
def test_optimized_model_keeps_its_integers(tmp_path, monkeypatch):
    from stopwatch import simulate_timings

    from npugen.workflows.optimize import optimize

    simulate_timings(monkeypatch)
    text = """g (float[N] x) => (int64[N] y) {s = Sub(x, zero)  a = Abs(s)  c = Clip(a, zero, top)
      q = Div(c, step)  m = Mod<fmod=1>(q, sixteen)  y = Cast<to=7>(m)}"""
    model = onnx_model(text, zero=0.0, top=1e4, step=41.0, sixteen=16.0)
    onnx.save(model, tmp_path / "model.onnx")
    outcome = optimize(tmp_path / "model.onnx", tmp_path / "out", shapes=["N=1000"])
    assert any(row.kept and "Div" in row.node_types for row in outcome.regions)
    x = np.arange(1, 200, dtype=np.float32) * 41
    (y,) = run_onnx(tmp_path / "out/model.onnx", {"x": x}, npugen.load(tmp_path / "out/generated"))
    assert y.tolist() == [n % 16 for n in range(1, 200)]
