"""A lifted formula has the very branches of its nodes, so it passes the check. With one of its
bounds moved, it is another operator.

NPUGEN_GRAPH_SEEDS sets how many graphs are drawn.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from graphs import onnx_model, passes_of, reasons

from npugen.graph.fuse import fuse
from npugen.graph.inference import Inference
from npugen.graph.lift import fold_repeats, lift

pytest.importorskip("onnx")

SEEDS = int(os.environ.get("NPUGEN_GRAPH_SEEDS", "12"))
BOUNDS = [0, 1e-12, 1e-30, 0.5, -1, 6, 65504, -1e9, 1e30, 3.4028235e38, np.inf]
UNARY = ("Relu", "Sign", "Elu", "Softplus", "Tanh", "Sin", "Exp", "Abs", "Floor")
STEPS = [
    *(f"{{y}} = {kind}({{x}})" for kind in UNARY),
    *(f"{{y}} = {kind}({{x}}, {{z}})" for kind in ("Add", "Sub", "Mul", "Div", "Min", "Max")),
    *(f"{{y}} = {kind}({{x}}, {{c}})" for kind in ("Min", "Max", "Clip")),
    "{y} = Clip({x}, {c}, {d})",
    "{y} = Softmax({x})",
    "{y}a = Greater({x}, {c})  {y} = Where({y}a, {d}, {z})",
    "{y}a = Equal({x}, {c})  {y} = Where({y}a, {z}, {x})",
    "{y}a = LessOrEqual({x}, {z})  {y} = Cast<to=1>({y}a)",
    "{y}a = IsNaN({x})  {y} = Where({y}a, {c}, {x})",
    "{y}a = Cast<to=9>({x})  {y} = Where({y}a, {z}, {c})",
    "{y}a = Cast<to=10>({x})  {y} = Cast<to=1>({y}a)",
    "{y}a = Cast<to=7>({x})  {y}b = Div({y}a, seven)  {y} = Cast<to=1>({y}b)",
    "{y}a = Abs({x})  {y} = Pow({y}a, half)",
    "{y}a = ReduceMean<axes=[1]>({x})  {y} = Sub({z}, {y}a)",
    "{y}a = ReduceL2({x})  {y}b = Max({y}a, {c})  {y} = Div({z}, {y}b)",
    "{y}a = Clip(ids, none, three)  {y}b = Gather(table, {y}a)  {y} = Mul({x}, {y}b)",
]


def drawn_graph(seed):
    """It ends in a select at 12345, which no ordinary input reaches."""
    from npugen.graph.files.onnx import OnnxGraph

    random = np.random.default_rng(seed)
    constants = {"half": 0.5, "seven": 7, "none": 0, "three": 3, "last": 12345.0, "mark": -np.inf}
    constants["table"] = np.float32([1, -2, 3, 5, 8])
    values, lines = ["x"], []
    for k in range(random.integers(2, 7)):
        constants[f"c{k}"], constants[f"d{k}"] = np.sort(random.choice(BOUNDS, 2, False)).tolist()
        names = {"x": values[-1], "z": random.choice([*values, "z"]), "c": f"c{k}", "d": f"d{k}"}
        lines.append(random.choice(STEPS).format(y=f"t{k}", **names))
        values.append(f"t{k}")
    lines += ["s = Add(x, x)  e = Equal(s, last)", f"y = Where(e, mark, {values[-1]})"]
    shape = random.choice(["M, N", "3, 5", "40, 30"])
    inputs = f"float[{shape}] x, float[{shape}] z, int64[{shape}] ids"
    model = onnx_model(f"g ({inputs}) => (float[{shape}] y) {{ {' '.join(lines)} }}", **constants)
    return OnnxGraph(Path("drawn.onnx"), model)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_lifted_branches_pass_and_moved_ones_do_not(seed):
    graph = drawn_graph(seed)
    inference = Inference(graph)
    needed, nodes = {"y"}, []
    for node in reversed(list(graph.nodes)):
        if node.outputs[0] in needed:
            nodes.insert(0, node)
            needed.update(node.inputs)
    (family,) = fold_repeats([lift(inference, nodes, ["y"])])
    operator, fusion = family.operator_spec("it", ""), family.fusion_spec("it")

    moved = passes_of(f"{operator.replace('12345', '12346')}---\n{fusion}", "onnx")
    assert not fuse(graph, moved).fused, operator
    report = fuse(graph, passes_of(f"{operator}---\n{fusion}", "onnx"), explain=True)
    assert report.fused or "only on NaN" in reasons(report), f"{reasons(report)}\n{operator}"
