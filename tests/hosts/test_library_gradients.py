"""The gradients of the bundled operators, against autograd of PyTorch's own operators."""

from dataclasses import replace

import numpy as np
import pytest
from hosts.gradient_cases import (
    BUNDLED,
    check,
    draw,
    each_operator,
    expected_gradients,
    gradients,
    tensors_of,
)
from kernels.trials import as_tuple
from lower.schedules import PLAIN_GENERAL

from npugen.gradient.link import with_gradients
from npugen.spec import Report, Specs
from npugen.spec.source import Text
from npugen.workflows.testing import CheckOptions, ColumnTest

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
# Sizes past a vector, and past the turns between two checkpoints.
LONG = {"L": 131, "T": 70, "N": 37, "D": 19}


def test_all_that_have_a_derivative_have_grad():
    without = sorted(name for name, x in BUNDLED.operators.items() if not x.grad)
    assert without == ["farthest_points", "histogram", "nms", "nonzero", "row_best"]


@pytest.mark.parametrize("name", BUNDLED.operators)
def test_the_first_column_and_its_gradient_pass_npugen_test(library, name):
    spec = BUNDLED.operators[name]
    first = Specs({name: replace(spec, columns=spec.columns[:1])}, BUNDLED.reducers)
    specs = with_gradients(first, Report())
    for x in specs.operators.values():
        settings = CheckOptions(cases=12 if x.name == name else 5)
        assert ColumnTest(library[x.name], x, x.columns[0], specs, settings).run().failures == []


@each_operator
def test_in_pytorch(torch, library, name):
    operator, rng = getattr(library.register_torch(), name), np.random.default_rng(0)
    for near in (None, None, LONG):
        inputs = tensors_of(torch, case := draw(name, rng, near), torch.float32)
        found = gradients(torch, operator(*inputs, **case.attrs), inputs)
        check(found, expected_gradients(torch, library, case), case)


@each_operator
def test_one_gradient_alone_is_the_same(torch, library, name):
    operator, case = (
        getattr(library.register_torch(), name),
        draw(name, np.random.default_rng(1), LONG),
    )
    inputs = tensors_of(torch, case, torch.float32)
    together = gradients(torch, operator(*inputs, **case.attrs), inputs)
    for chosen, expected in zip((x for x in inputs if x.requires_grad), together, strict=True):
        alone = [x if x is chosen else x.detach() for x in inputs]
        check(gradients(torch, operator(*alone, **case.attrs), alone), [expected], case)


@each_operator
def test_in_tensorflow(torch, library, name):
    tf, case = pytest.importorskip("tensorflow"), draw(name, np.random.default_rng(2))
    operator = getattr(library.register_tensorflow(), name)
    outputs = map(np.asarray, as_tuple(library[name](**case.arguments())))
    shapes = [y.shape for y in outputs if y.dtype.kind == "f"]
    weights = [np.random.default_rng(1).normal(size=shape).astype("f4") for shape in shapes]

    def taped(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(wanted := [x for x in inputs if x.dtype.is_floating])
            floats = [y for y in as_tuple(operator(*inputs, **case.attrs)) if y.dtype.is_floating]
        return tape.gradient(floats, wanted, list(map(tf.constant, weights)))

    for run in (taped, tf.function(taped, autograph=False)):
        found = run(*map(tf.constant, case.inputs.values()))
        check(found, expected_gradients(torch, library, case), case)


@each_operator
def test_in_float64_by_gradcheck(torch, build_specs, name):
    spec = BUNDLED.operators[name]
    wide = replace(spec, name=f"{name}_64", columns=(spec.columns[0].in_float64(),))
    specs = with_gradients(Specs({wide.name: wide}, BUNDLED.reducers), Report())
    # One variant compiles in a fraction of the time, and the others are checked in float32.
    plain = {key: replace(x, schedule=Text(PLAIN_GENERAL)) for key, x in specs.operators.items()}
    built = build_specs(replace(specs, operators=plain), wide.name)
    operator, case = (
        getattr(built.register_torch(), wide.name),
        draw(name, np.random.default_rng(3), elements=150),
    )
    inputs = tensors_of(torch, case, torch.float64)

    def floats(*inputs):
        return tuple(y for y in as_tuple(operator(*inputs, **case.attrs)) if y.is_floating_point())

    assert torch.autograd.gradcheck(floats, inputs)
