"""Trains a small Mamba-style model twice: through npugen's operators and through plain PyTorch.

Run `python -m benchmarks.training.mamba [STEPS]`. The model learns to repeat the token before last.
"""

import copy
import statistics
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import npugen
from benchmarks.allocator import GENERATED
from benchmarks.builds import first_columns
from benchmarks.training import with_torch
from npugen.build import build
from npugen.resources import OPS
from npugen.spec import load_specs

WORDS, WIDTH, STATES, LAYERS = 32, 64, 16, 2
BATCH, LENGTH, DELAY = 8, 128, 2


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    taps = weight.flip(0).T[:, None]
    return functional.silu(functional.conv1d(x.mT, taps, bias, padding=3, groups=len(bias)))[
        ..., :-3
    ].mT


PLAIN = SimpleNamespace(
    rms_norm=with_torch.rms_norm,
    causal_conv=causal_conv,
    selective_scan=lambda *inputs: (with_torch.selective_scan(*inputs), None),
    swiglu=with_torch.swiglu,
)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        inner = 2 * WIDTH
        self.gamma = nn.Parameter(torch.ones(WIDTH))
        self.value, self.gate = nn.Linear(WIDTH, inner), nn.Linear(WIDTH, inner)
        self.taps, self.bias = (
            nn.Parameter(torch.randn(4, inner) / 2),
            nn.Parameter(torch.zeros(inner)),
        )
        self.pace = nn.Linear(inner, inner)
        self.write, self.read = nn.Linear(inner, STATES), nn.Linear(inner, STATES)
        self.log_decay = nn.Parameter(torch.arange(1.0, STATES + 1).log().repeat(inner, 1))
        self.out = nn.Linear(inner, WIDTH)

    def forward(self, ops: Any, stream: Tensor) -> Tensor:
        normed = ops.rms_norm(stream, self.gamma)
        x = ops.causal_conv(self.value(normed), self.taps, self.bias)
        dt = functional.softplus(self.pace(x) - 3)
        y, _ = ops.selective_scan(x, dt, -self.log_decay.exp(), self.write(x), self.read(x))
        return stream + self.out(ops.swiglu(self.gate(normed), y + x))


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))

    def forward(self, ops: Any, tokens: Tensor) -> Tensor:
        stream = self.embedding(tokens)
        for block in self.blocks:
            stream = block(ops, stream)
        return self.head(stream)


def train(model: Model, ops: Any, batches: Tensor) -> tuple[list[float], float]:
    """The loss at each step, and the median seconds of one."""
    optimiser, losses, seconds = torch.optim.Adam(model.parameters(), 3e-3, fused=True), [], []
    for tokens in batches:
        start = time.perf_counter()
        loss = functional.cross_entropy(model(ops, tokens)[:, DELAY:].mT, tokens[:, :-DELAY])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
    return losses, statistics.median(seconds)


def own_operators(folder: Path) -> Any:
    """In float32 alone."""
    bundled = (OPS / f"{name}.yaml" for name in ("rms_norm", "selective_scan", "swiglu"))
    specs = load_specs([*bundled, Path(__file__).with_name("causal_conv.yaml")])
    return npugen.load(build(first_columns(specs, specs.operators), folder).folder).register_torch()


def main(steps: int = 40) -> int:
    torch.manual_seed(0)
    model, batches = Model(), torch.randint(WORDS, (steps, BATCH, LENGTH))
    ours, own_time = train(copy.deepcopy(model), own_operators(GENERATED / "mamba"), batches)
    theirs, their_time = train(model, PLAIN, batches)
    print("step   npugen  PyTorch")
    for step in sorted({*range(0, steps, 5), steps - 1}):
        print(f"{step:4} {ours[step]:8.5f} {theirs[step]:8.5f}")
    gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    print(f"The losses differ by at most {gap:.1e}.")
    print(
        f"A step takes {own_time * 1e3:.1f} ms with npugen, and {their_time * 1e3:.1f} ms without."
    )
    return 0 if gap < 1e-3 and ours[-1] < ours[0] else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
