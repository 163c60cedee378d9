import json
import re

import pytest
from support import ROOT, recipe

from npugen.lower.pipeline import PASS_NAMES
from npugen.resources import OPS
from npugen.schedule.transformation import TRANSFORMATIONS

TARGET = "--target", "x86-64-v4"


def test_lower_shows_shapes_and_the_nest(cli):
    text = cli("lower", str(OPS / "staged.yaml"), *TARGET).stdout
    assert "# b0: float32[M, N]\n" in text
    assert "for i in range(M):\n    allocate b0: float32[N]\n    allocate b1: float32[N]\n" in text


def test_the_manual_shows_what_lower_prints(cli):
    page = (ROOT / "docs" / "schedules.md").read_text()
    sessions = re.findall(r"(?ms)^```console\n\$ npugen (.*?)\n(.*?)^```", page)
    assert sessions
    for command, shown in sessions:
        assert cli(*command.replace("ops/", f"{OPS}/").split()).stdout == shown
    assert all(f"`{name}`" in page for name in PASS_NAMES)
    assert all(f"`{name}(" in page for name in TRANSFORMATIONS)


@pytest.mark.parametrize("name", PASS_NAMES)
@pytest.mark.slow
def test_every_pass_can_be_shown(cli, name):
    report = json.loads(
        cli("lower", str(OPS / "embedding_bag.yaml"), "--after", name, "--json").stdout
    )
    assert "table[" in report["variants"][0]["nest"]


def test_explain_says_why_a_stage_is_scalar(cli, tmp_path):
    (spec := tmp_path / "last.yaml").write_text(
        "reducer: last\nstate: [v]\nidentity: v = 0\ncombine: v = b.v\n---\n"
        "op: f\ninputs: {x: {shape: [N], dtype: float32}}\noutputs: {y: {shape: [], dtype: x}}\n"
        "compute: y = last(x[k] for k in N)\n"
    )
    assert (
        "scalar, since its reducer is not declared commutative"
        in cli("lower", str(spec), "--explain").stdout
    )


@pytest.mark.parametrize("option", [("--after", "nothing"), ("--column", "9"), ("--target", "z80")])
def test_a_wrong_choice_is_wrong_usage(cli, option):
    assert cli("lower", str(OPS / "pair.yaml"), *option, exits=2).stderr.count(option[0]) == 1


def test_the_manuals_schedule_keeps_a_band(cli, tmp_path):
    (spec := tmp_path / "blur.yaml").write_text(recipe("schedules.md", "yaml"))
    assert "allocate wide: float32[34, W]" in cli("lower", spec).stdout
