"""Time `npugen fuse` beside merely loading and saving the same file."""

import argparse
import gc
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npugen.build import build
from npugen.graph.files import load_model
from npugen.graph.fuse import fuse
from npugen.graph.passes import load_passes
from npugen.resources import OPS
from npugen.spec import load_specs

_FUSED = ("decode_bbox_v2", "gelu", "layer_norm", "rms_norm")
_WIDTH = 16
# Each line is a node: its scope and name, its type, and the earlier lines or constants it reads.
_LAYER = """
    attention/query MatMul x weight
    attention/key MatMul x weight
    attention/turn Transpose key
    attention/scores MatMul query turn
    attention/scale Mul scores half
    attention/weights Softmax scale
    attention/value MatMul x weight
    attention/mix MatMul weights value
    attention/project MatMul mix weight
    attention/residual Add project x
    norm/mean ReduceMean residual
    norm/centred Sub residual mean
    norm/square Mul centred centred
    norm/variance ReduceMean square
    norm/padded Add variance epsilon
    norm/root Sqrt padded
    norm/normal Div centred root
    norm/scaled Mul normal bias
    norm/shifted Add scaled bias
    dense/product MatMul shifted weight
    dense/x Add product bias
"""


def transformer(nodes: int) -> onnx.ModelProto:
    """Small layers, so that weights hide nothing. Nine of each 21 nodes are fused."""
    lines = [line.split() for line in _LAYER.strip().splitlines()]
    constants = {"weight": np.eye(_WIDTH), "bias": np.ones(_WIDTH), "half": 0.5, "epsilon": 1e-5}
    tensors, made = {name: name for name in ("x", *constants)}, []
    for layer in range(nodes // len(lines)):
        for path, kind, *reads in lines:
            name, attrs = f"/layer.{layer}/{path}", {"axes": [-1]} if kind == "ReduceMean" else {}
            made.append(helper.make_node(kind, [tensors[r] for r in reads], [name], name, **attrs))
            tensors[path.partition("/")[2]] = name
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["length", _WIDTH])]
        for name in ("x", tensors["x"])
    ]
    weights = [numpy_helper.from_array(np.float32(v), name) for name, v in constants.items()]
    graph = helper.make_graph(made, "transformer", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def row(model: Path, folder: Path, repeats: int) -> str:
    output, counts = folder / f"output{model.suffix}", {}

    def copy() -> None:
        load_model(model).save(output)

    def rewrite() -> None:
        graph = load_model(model)
        counts["nodes"] = len(graph.nodes)
        counts["fused"] = len(fuse(graph, load_passes(folder / "generated", graph.framework)).fused)
        graph.save(output)

    times = [(seconds(copy), seconds(rewrite)) for _ in range(repeats)]
    plain, fused = (min(column) for column in zip(*times, strict=True))
    cells = [model.name, *counts.values(), f"{plain * 1e3:.0f}", f"{fused * 1e3:.0f}"]
    return f"| {' | '.join(map(str, cells))} | {fused / plain:.1f}x |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.fuse", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="more models to time")
    parser.add_argument("--nodes", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        specs = [path for op in _FUSED for path in OPS.glob(f"{op}.*")]
        build(load_specs(specs), folder / "generated")
        chains = [folder / f"transformer_{nodes}.onnx" for nodes in options.nodes]
        for nodes, path in zip(options.nodes, chains, strict=True):
            onnx.save(transformer(nodes), path)
        print("| Model | Nodes | Fused | Load and save, ms | Fuse, ms | Ratio |")
        print("|---|---:|---:|---:|---:|---:|")
        for model in (*options.models, *chains):
            print(row(model, folder, options.repeats), flush=True)


if __name__ == "__main__":
    main()
