"""Optimise small graphs, each a convolution or a linear layer and what follows it."""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional as F

import npugen
from benchmarks import tables
from benchmarks.optimize import race
from npugen.runtime.cpu import usable_targets
from npugen.workflows.optimize import agreement, optimize
from npugen.workflows.optimize.outcome import duration
from npugen.workflows.optimize.runner import Session


class Then(nn.Module):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Any) -> Any:
        return self.function(x)


# The input's shape, then the layers.
BLOCKS: dict[str, tuple[Any, ...]] = {
    "conv1d, GLU, mean": ((16, 32, 1024), nn.Conv1d(32, 96, 7), nn.GLU(1), nn.AdaptiveAvgPool1d(1)),
    "conv1d, ELU, group norm": (
        (8, 48, 1500),
        nn.Conv1d(48, 48, 3, 2),
        nn.ELU(),
        nn.GroupNorm(6, 48),
    ),
    "transposed conv1d, leaky ReLU, tanh": (
        (4, 96, 400),
        nn.ConvTranspose1d(96, 48, 8, 4, 2),
        nn.LeakyReLU(0.1),
        nn.Tanh(),
    ),
    "conv2d, mish, mish": ((16, 8, 48, 48), nn.Conv2d(8, 48, 3), nn.Mish(), nn.Mish()),
    "conv2d, batch norm, ReLU, max pool": (
        (4, 32, 56, 56),
        nn.Conv2d(32, 64, 3, 1, 1),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ),
    "conv2d, instance norm, softplus": (
        (8, 12, 60, 60),
        nn.Conv2d(12, 24, 5),
        nn.InstanceNorm2d(24),
        nn.Softplus(),
    ),
    "conv2d, hard swish, logsumexp": (
        (16, 6, 64, 64),
        nn.Conv2d(6, 40, 3),
        nn.Hardswish(),
        Then(lambda x: x.logsumexp(1)),
    ),
    "transposed conv2d, softmax, sigmoid": (
        (8, 24, 28, 28),
        nn.ConvTranspose2d(24, 20, 3, 2, 1, 1),
        nn.Softmax(1),
        nn.Sigmoid(),
    ),
    "transposed conv2d, max pool, clamp, mean": (
        (8, 16, 40, 40),
        nn.ConvTranspose2d(16, 48, 3, 1, 1),
        nn.MaxPool2d(2),
        nn.Hardtanh(),
        nn.AdaptiveAvgPool2d(1),
    ),
    "conv3d, SiLU, average pool": (
        (4, 4, 16, 40, 40),
        nn.Conv3d(4, 24, 3, 1, 1),
        nn.SiLU(),
        nn.AvgPool3d(2),
    ),
    "conv3d, group norm, sum": (
        (2, 12, 14, 24, 24),
        nn.Conv3d(12, 32, 3),
        nn.GroupNorm(8, 32),
        Then(lambda x: x.sum(2)),
    ),
    "transposed conv3d, layer norm, GELU": (
        (2, 24, 6, 12, 16),
        nn.ConvTranspose3d(24, 12, 4, 2, 1),
        nn.LayerNorm(32),
        nn.GELU(),
    ),
    "linear, GELU, softmax": ((256, 384), nn.Linear(384, 768), nn.GELU(), nn.Softmax(1)),
    "linear, group norm, leaky ReLU": (
        (192, 256),
        nn.Linear(256, 1024),
        nn.GroupNorm(16, 1024),
        nn.LeakyReLU(),
    ),
    "linear, softsign, norm": (
        (512, 128),
        nn.Linear(128, 640),
        nn.Softsign(),
        Then(lambda x: F.normalize(x).amax(1)),
    ),
}


def measure(name: str, folder: Path) -> float:
    shape, *layers = BLOCKS[name]
    path, out, x = folder / "block.onnx", folder / "fast", torch.randn(shape)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            nn.Sequential(*layers).eval(), (x,), path, input_names=["x"], dynamo=False
        )
    count = optimize(path, out, targets=usable_targets()[:1]).fused
    library, threads = npugen.load(out / "generated") if count else None, npugen.get_num_threads()
    theirs = Session(onnx.load(path), threads)
    ours = Session(onnx.load(out / "model.onnx"), threads, library=library)
    feed: dict[str, np.ndarray] = {"x": x.numpy()}
    error = agreement.error(ours.run(feed), theirs.run(feed))
    before, after = race([theirs.timed_call(feed), ours.timed_call(feed)], 5, 0.1)
    cells = [name, str(count), duration(before), duration(after), f"{before / after:.2f}x"]
    print(tables.line([*cells, f"{error:.0e}"]), flush=True)
    return before / after


def main() -> None:
    argparse.ArgumentParser("python -m benchmarks.blocks", description=__doc__).parse_args()
    print(tables.head(["Graph", "Fused", "ONNX Runtime", "npugen", "Speed", "Error"]))
    gains = []
    for name in BLOCKS:
        with tempfile.TemporaryDirectory() as folder:
            gains.append(measure(name, Path(folder)))
    print(f"\nGeometric mean: {geometric_mean(gains):.2f}x")


if __name__ == "__main__":
    main()
