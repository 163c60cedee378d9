"""Time the README's operator, forward and backward, beside PyTorch and torch.compile."""

import argparse
import functools
import re
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

import npugen
from benchmarks import allocator, tables
from benchmarks.sample import take_turns


def compress(x: Tensor, level: Tensor, gain: Tensor) -> Tensor:
    return torch.sqrt(x * torch.exp(-gain * torch.log(level + 1e-6)) + 2) - 2**0.5


def stepwise(x: Tensor, rate: Tensor) -> Tensor:
    first, *others = (rate * x).unbind(1)
    levels, decay = [first], 1 - rate
    for step in others:
        levels.append(torch.addcmul(step, decay, levels[-1]))
    return torch.stack(levels, 1)


def doubling(x: Tensor, rate: Tensor) -> Tensor:
    level, decay, reach = rate * x, 1 - rate, 1
    while reach < x.shape[1]:
        level = level + decay * pad(level[:, :-reach], (0, 0, reach, 0))
        decay, reach = decay * decay, reach * 2
    return level


def main() -> None:
    argparse.ArgumentParser(
        "python -m benchmarks.training.readme", description=__doc__
    ).parse_args()
    allocator.restart_reusing()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    spec = re.findall(r'"""(.*?)"""', readme, re.DOTALL)[0]
    x, seed = torch.rand(2, 16, 1000, 64)
    weights = [torch.full([64], value, requires_grad=True) for value in (0.04, 0.96)]

    def step(function: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(function(x, *weights), weights, seed)

    def composed(scan: Callable[..., Tensor], rest: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda x, rate, gain: rest(x, scan(x, rate), gain)

    # torch.compile takes minutes over a whole scan.
    compiled = torch.compile(compress, dynamic=False)
    ways = {
        "npugen": npugen.compile(spec).register_torch().pcen,
        "Eager, a step at a time": composed(stepwise, compress),
        "Eager, by doubling": composed(doubling, compress),
        "A step at a time, then torch.compile": composed(stepwise, compiled),
        "By doubling, then torch.compile": composed(doubling, compiled),
    }
    for way in ways.values():
        torch.testing.assert_close(step(way), step(ways["npugen"]), rtol=2e-3, atol=0)
    calls = [functools.partial(step, way) for way in ways.values()]
    times = [statistics.median(each) for each in take_turns(calls, 3.0, 0.03)]
    print(tables.head(["Way", "Microseconds", "npugen's speed over it"]))
    for name, seconds in zip(ways, times, strict=True):
        print(tables.line([name, tables.figure(seconds * 1e6), f"{seconds / times[0]:.1f}x"]))


if __name__ == "__main__":
    main()
