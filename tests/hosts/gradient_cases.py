"""Calls of the bundled operators, and the gradients that PyTorch's own operators give them."""

import numpy as np
import pytest
from kernels.trials import as_tuple

from npugen.resources import OPS
from npugen.spec import load_specs
from npugen.workflows.samples import Sampler

BUNDLED = load_specs([OPS])
each_operator = pytest.mark.parametrize("name", [k for k, x in BUNDLED.operators.items() if x.grad])


def draw(name, rng, near=None, elements=6000):
    """A call at which the operator is finite and its twin is defined."""
    spec = BUNDLED.operators[name]
    sampler = Sampler(spec, spec.columns[0], BUNDLED.reducers)
    near = {x.name: near[x.name] for x in sampler.program.symbols if x.name in (near or ())}
    sizes = {"ctc_loss": {"S": 2, "C": 4, "T": near.get("T", 6), "blank": 0}}
    sizes |= {"attention": {"T": 9, "S": 18}, "deformable_attention": {"L": 2, "S": 9}}
    sizes |= {
        "dropout": {"p": 0.3},
        "lfilter": {"N": 2},
        "conv": {"C": 4, "Cg": 2, "H": 9, "W": 12, "R": 2, "S": 3},
    }
    case = sampler.draw(rng, near=near, sizes=sizes.get(name), elements=elements, steps=3e6)
    inputs = case.inputs
    if "mask" in inputs:
        inputs["mask"][..., 0] = True
    if name == "ctc_loss":
        inputs |= {"targets": inputs["targets"] % 3 + 1, "frames": inputs["frames"].clip(4)}
    return case


def tensors_of(torch, case, dtype):
    tensors = map(torch.tensor, case.inputs.values())
    return [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in tensors]


def gradients(torch, results, inputs):
    """Of the float results, each with seeded weights."""
    floats = [y for y in as_tuple(results) if y.is_floating_point()]
    weights = [
        torch.tensor(np.random.default_rng(1).normal(size=y.shape)).to(y.dtype) for y in floats
    ]
    wanted = [x for x in inputs if x.requires_grad]
    return torch.autograd.grad(floats, wanted, weights, allow_unused=True, materialize_grads=True)


def expected_gradients(torch, library, case):
    from hosts import torch_twins

    name, inputs, attrs = case.operator.name, tensors_of(torch, case, torch.float64), case.attrs
    if name == "dropout":
        attrs = {**attrs, "kept": torch.tensor(library.dropout(**case.arguments()) != 0)}
    return gradients(torch, getattr(torch_twins, name)(*inputs, **attrs), inputs)


def check(found, expected, case):
    for got, wanted in zip(found, expected, strict=True):
        scale = max(1, float(wanted.abs().max()))
        np.testing.assert_allclose(got, wanted, 0, 3e-4 * scale, False, str(case))
