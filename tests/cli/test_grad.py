import json
from pathlib import Path

import numpy as np
import pytest

import npugen
from npugen.gradient.link import with_gradients
from npugen.resources import OPS
from npugen.spec import Report, load_specs, to_data

CUBE = """
op: cube
inputs:
  x: {shape: [..., N], dtype: float32}
  gain: {shape: [N], dtype: x}
outputs:
  y: {shape: [..., N], dtype: x}
grad: true
compute: y[..., j] = gain[j] * x[..., j] ** 3
"""


def test_what_it_prints_is_what_is_built(cli, tmp_path):
    (printed := tmp_path / "printed.yaml").write_text(cli("grad", OPS).stdout)
    built = with_gradients(load_specs([OPS]), Report()).operators
    wanted = {name: to_data(x) for name, x in built.items() if name.endswith("_grad")}
    assert {name: to_data(x) for name, x in load_specs([printed]).operators.items()} == wanted


def test_the_gradient_of_a_norm_is_short(cli):
    text = json.loads(cli("grad", OPS / "rms_norm.yaml", "--json").stdout)["gradients"]["rms_norm"]
    assert len(text.partition("compute: |\n")[2].splitlines()) <= 6


@pytest.fixture
def by_hand(cli, tmp_path, monkeypatch):
    """A project whose gradient is the printed one, named in the spec."""
    monkeypatch.chdir(tmp_path)
    Path("ops").mkdir()
    Path("ops/cube.yaml").write_text(CUBE)
    Path("ops/cube_grad.yaml").write_text(cli("grad").stdout)
    assert "grad: {op: cube_grad}" in cli("validate", exits=1).stderr
    Path("ops/cube.yaml").write_text(CUBE.replace("true", "{op: cube_grad}"))
    return Path("ops/cube_grad.yaml")


def test_a_printed_gradient_builds_and_is_right(cli, by_hand):
    cli("validate")
    cli("build")
    x, gain = np.float32([[1, 2], [3, 4]]), np.float32([5, 6])
    found = npugen.load().cube_grad(x, gain, np.ones_like(x))
    assert [each.tolist() for each in found] == [[[15, 72], [135, 288]], [28, 72]]


def test_a_wrong_gradient_fails_the_test(cli, by_hand):
    by_hand.write_text(by_hand.read_text().replace("grad_x[..., j] = ", "grad_x[..., j] = 1.01 * "))
    report = cli("test", "--op", "cube", "--cases", "1", exits=1).stdout
    assert "the gradient of `x` gives the slope" in report
    assert "`gain` gives" not in report


def test_other_commands_take_a_gradient_by_its_name(cli, tmp_path):
    (path := tmp_path / "cube.yaml").write_text(CUBE)
    assert cli("table", path, "--op", "cube_grad").stdout.startswith("cube_grad: 1 column")
    assert "grad_gain" in cli("lower", path, "--op", "cube_grad").stdout
    assert "cube_grad" not in cli("table", path).stdout
    built = cli("build", path, "-o", tmp_path / "out", "--no-grad", "--json").stdout
    assert json.loads(built)["operators"] == ["cube"]
