"""The README's example runs."""

import pytest
from support import ROOT, recipe, run_python

CHECK = """
from benchmarks.training.readme import compress, stepwise

(wanted,) = torch.autograd.grad(compress(x, stepwise(x, rate), gain).mean(), rate)
torch.testing.assert_close(rate.grad, wanted, rtol=2e-3, atol=0)
print("agrees")
"""


@pytest.mark.frameworks
def test_the_first_example_trains():
    pytest.importorskip("torch")
    assert run_python(recipe("../README.md", "python") + CHECK, cwd=ROOT, timeout=300) == "agrees\n"
