"""Time a forward and a backward pass of each operator, beside PyTorch eager and torch.compile."""

import argparse
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import torch

import npugen
from benchmarks import allocator, tables
from benchmarks.builds import first_columns
from benchmarks.library.inputs import ARGUMENTS, Arguments, uniform
from benchmarks.options import parse_with_cases
from benchmarks.sample import take_turns
from benchmarks.training import with_torch
from benchmarks.workloads import integers, normal, normals
from npugen.build import build
from npugen.resources import OPS
from npugen.spec import load_specs

# A turn has several passes, so that each peer finds its own memory in the cache.
_SECONDS, _TURN = 0.8, 0.03
_TOKENS = (2048, 768)


def _from_library(name: str) -> Callable[[], Arguments]:
    return lambda: ARGUMENTS[name](1)


_CASES: dict[str, Callable[[], Arguments]] = {
    "rms_norm": lambda: (normals(_TOKENS, _TOKENS[1:]), {}),
    "add_layer_norm": lambda: (normals(_TOKENS, _TOKENS, _TOKENS[1:], _TOKENS[1:]), {}),
    "softmax": lambda: ([normal(*_TOKENS)], {}),
    "gelu": lambda: ([normal(*_TOKENS)], {}),
    "swiglu": lambda: (normals(_TOKENS, _TOKENS), {}),
    "rope": lambda: (normals((4, 12, 512, 64), (512, 32), (512, 32)), {}),
    "decode_bbox_v2": lambda: (
        [normal(51_152, 4), uniform(0, 1, 51_152, 4)],
        {"scales": [10.0, 10.0, 5.0, 5.0]},
    ),
    "embedding_bag": lambda: ([normal(20_000, 64), integers(20_000, 1024, 32)], {}),
    "depthwise_conv": lambda: (normals((4, 64, 56, 56), (64, 3, 3), (64,)), {}),
    **{
        name: _from_library(name)
        for name in (
            *("masked_softmax", "dropout", "cumsum", "discounted_returns", "selective_scan"),
            *("gated_delta_rule", "ctc_loss", "grid_sample", "deformable_attention"),
        )
    },
    "linear": lambda: (normals((512, 768), (768, 768), (768,)), {}),
    "conv": lambda: (normals((4, 64, 28, 28), (64, 64, 3, 3), (64,)), {"padding": [1, 1]}),
    "attention": lambda: (normals(*[(1, 8, 512, 64)] * 3), {"causal": True}),
}
# As in a model, these get no gradient.
_CONSTANT = {"rope": (1, 2), "decode_bbox_v2": (1,)}
# PyTorch draws another mask, and its gradient of the loss assumes a softmax before it.
_UNLIKE = ("dropout", "ctc_loss")


def training_step(name: str, function: Callable[..., Any]) -> Callable[[], Any]:
    """Gives the gradients of the first output."""
    arrays, attrs = _CASES[name]()
    inputs = list(map(torch.tensor, arrays))
    floats = (x for at, x in enumerate(inputs) if at not in _CONSTANT.get(name, ()))
    wanted = [x.requires_grad_() for x in floats if x.is_floating_point()]

    def first() -> torch.Tensor:
        results = function(*inputs, **attrs)
        return results[0] if isinstance(results, tuple) else results

    gradient = torch.tensor(normal(*first().shape))
    return lambda: torch.autograd.grad(first(), wanted, gradient)


def check(name: str, ours: Any, theirs: Any) -> None:
    for got, wanted in zip(ours, theirs, strict=True) if name not in _UNLIKE else ():
        torch.testing.assert_close(got, wanted, rtol=0, atol=2e-3 * float(wanted.abs().max()))


def call_cost(op: Callable[..., Any]) -> str:
    """Of an elementwise operator with two inputs."""
    x = torch.ones(8)
    timers = [timeit.Timer("call(x, x)", globals={"call": f, "x": x}) for f in (op, torch.add)]
    rounds = [[timer.timeit(1000) / 1000 for timer in timers] for _ in range(101)]
    own, ratio = (
        statistics.median(each) for each in zip(*((a, a / b) for a, b in rounds), strict=True)
    )
    return f"A call on 8 elements takes {own * 1e6:.1f} us, {ratio:.1f} times as long as torch.add."


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.training", description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    options = parse_with_cases(parser, _CASES)
    names = options.cases
    allocator.restart_reusing()
    built = build(first_columns(load_specs([OPS]), names), allocator.GENERATED / "training")
    ops = npugen.load(built.folder).register_torch()
    torch.set_num_threads(options.threads)
    peers = ["eager", *["torch.compile"] * (not options.eager)]
    print(tables.head(["Microseconds", "npugen", *peers, *(f"vs {peer}" for peer in peers)]))
    leads = []
    for name in names:
        functions = [getattr(ops, name), getattr(with_torch, name)]
        functions += [] if options.eager else [with_torch.compiled(name)]
        steps = [training_step(name, function) for function in functions]
        for step in steps[1:]:
            check(name, steps[0](), step())
        times = [statistics.median(each) for each in take_turns(steps, _SECONDS, _TURN)]
        leads.append([other / times[0] for other in times[1:]])
        cells = [*(tables.figure(x * 1e6) for x in times), *(f"{x:.2f}x" for x in leads[-1])]
        print(tables.line([name, *cells]), flush=True)
    for peer, column in zip(peers, zip(*leads, strict=True), strict=True):
        print(f"{statistics.geometric_mean(column):.2f}x {peer} in the geometric mean.")
    if "swiglu" in names:
        print(call_cost(ops.swiglu))


if __name__ == "__main__":
    main()
