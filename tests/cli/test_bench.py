import json

import pytest

from npugen.workflows import bench

SCALE = """
op: scale
inputs: {x: {shape: [..., N], dtype: float32}}
outputs: {y: {shape: [..., N], dtype: [float32, float16]}}
attrs:
  by: {type: int, default: 2}
  ends: {type: list_float, length: 2, default: [0, 1]}
requires: [N % 3 == 0]
compute: y[..., j] = x[..., j] * by + ends[0]
"""


@pytest.fixture(autouse=True)
def spec(cli, tmp_path):
    (tmp_path / "scale.yaml").write_text(SCALE)


def test_each_column_is_timed_at_the_given_sizes(cli):
    options = ("--size", "batch=100", "--size", "N=30", "--attr", "by=5", "--json")
    report = json.loads(cli("bench", "scale.yaml", *options).stdout)
    assert [(r["column"], r["bytes"]) for r in report["results"]] == [(1, 24000), (2, 18000)]
    for result in report["results"]:
        assert result["shapes"] == {"x": [100, 30]}
        assert result["attrs"] == {"by": 5, "ends": [0, 1]}
        assert result["gb_per_s"] == pytest.approx(result["bytes"] / result["seconds"] / 1e9)
    plain_copy = report["results"][0]
    assert plain_copy["limit_gb_per_s"] == pytest.approx(report["memory"]["copy_gb_per_s"])


@pytest.mark.slow
def test_sizes_grow_to_each_goal_and_keep_the_requirements(cli, monkeypatch):
    monkeypatch.setattr(bench, "_GOALS", (100_000, 1_000_000))
    heading, *rows, limits = cli("bench", "scale.yaml").stdout.splitlines()
    assert "GB/s" in heading
    assert "memory reads" in limits
    assert [row.split()[:7] for row in rows[:2]] == [
        ["scale", "1", "float32", "[128,", "129]", "0.1", "MB"],
        ["scale", "1", "float32", "[256,", "513]", "1.1", "MB"],
    ]


@pytest.mark.parametrize(
    ("option", "value", "exits", "message"),
    [
        ("--size", "N", 2, "NAME=VALUE"),
        ("--size", "N=-1", 2, "whole number"),
        ("--size", "M=3", 1, "they have batch, N"),
        ("--attr", "times=3", 1, "they have by, ends"),
        ("--attr", "by=1.5", 1, "has the type int"),
        ("--attr", "by=[1]", 1, "has the type int"),
        ("--attr", "ends=[1]", 1, "of length 2"),
    ],
)
def test_a_bad_option_is_explained(cli, option, value, exits, message):
    assert message in cli("bench", "scale.yaml", option, value, exits=exits).stderr
