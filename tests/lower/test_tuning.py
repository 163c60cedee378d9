"""Choices that change a kernel's speed and none of its results."""

import pytest
from formulas import program

from npugen.lower.blocks import statements
from npugen.lower.nest import Prefetch
from npugen.lower.pipeline import passes, run
from npugen.lower.variants import lower, plan_variants
from npugen.runtime.targets import TARGETS

AVX2, AVX512 = TARGETS["x86-64-v3"], TARGETS["x86-64-v4"]
PRODUCT = {"a": "float32 M, K", "b": "float32 K, N"}, {"y": "float32 M, N"}


def hints(lowered, target):
    (main,) = (x.plan for x in plan_variants(lowered, target) if x.name == "main")
    body = run(main, passes(after="vectorise", through="prefetch")).body
    return [x for x in statements(body) if isinstance(x, Prefetch)]


def vector_map(formula):
    return program(f"y[i] = {formula}", {"x": "float32 N"}, {"y": "float32 N"})


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=lambda target: target.name)
def test_a_map_with_any_leading_axes_fetches_a_fixed_way_ahead(target):
    tensors = {"a": "float32 ..., N", "b": "float32 ..., N"}, {"y": "float32 ..., N"}
    found = hints(program("y[..., i] = sigmoid(a[..., i]) * b[..., i]", *tensors), target)
    assert {hint.buffer.name for hint in found} == {"a", "b"}
    assert all(hint.offset.op == "add" and hint.offset.args[1].value > 0 for hint in found)


def test_math_functions_are_interleaved_unless_a_register_tile_needs_the_registers():
    assert lower(vector_map("exp(x[i])"), AVX2).interleave
    assert not lower(vector_map("x[i] + 1"), AVX2).interleave
    product = program("y[i, j] = tanh(sum(a[i, k] * b[k, j] for k in K))", *PRODUCT)
    assert not lower(product, AVX2).interleave
