"""`npugen.compile`, and the cache that it shares with the commands."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from textwrap import dedent

import numpy as np
import pytest
from support import run_cli

import npugen
from npugen import cache
from npugen.build import build
from npugen.spec import specs_from_text

SCALE = """
    op: scale
    inputs: {x: {shape: [N], dtype: float32}}
    outputs: {y: {shape: [N], dtype: x}}
    compute: y[i] = 2 * x[i]
"""
TOML = """
op = "scale"
compute = "y[i] = 5 * x[i]"
inputs.x = {shape = ["N"], dtype = "float32"}
outputs.y = {shape = ["N"], dtype = "x"}
"""
X = np.float32([1, 2])
IN_A_PROCESS = """
import sys, numpy, npugen
y = npugen.compile(sys.argv[1]).scale(numpy.float32([1]))[0]
print(y, "npugen.build" in sys.modules)
"""


def start(source):
    command = [sys.executable, "-c", IN_A_PROCESS, source]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_processes_share_one_build(own_cache):
    racing = [start(SCALE) for _ in range(3)]
    assert [each.communicate()[0].split()[0] for each in racing] == ["2.0"] * 3
    assert len(list(own_cache.glob("builds/*"))) == 1
    assert start(SCALE).communicate()[0] == "2.0 False\n"


def test_an_edit_of_a_file_is_seen(tmp_path):
    path = tmp_path / "scale.toml"
    path.write_text(TOML)
    assert npugen.compile(path).scale(X).tolist() == [5, 10]
    path.write_text(TOML.replace("5 *", "3 *"))
    assert npugen.compile(str(tmp_path)).scale(X).tolist() == [3, 6]
    assert npugen.compile(TOML).scale(X).tolist() == [5, 10]


@pytest.mark.parametrize("edit", [("x[i]\n", "z[i]\n"), ("dtype: x", "dtpye: x"), ("[N]", "[N")])
def test_errors_are_those_of_validate(tmp_path, edit):
    path = tmp_path / "scale.yaml"
    path.write_text(dedent(SCALE).replace(*edit))
    listed = json.loads(run_cli("validate", path, "--json", exits=1).stdout)["diagnostics"]
    for source in (path, SCALE.replace(*edit)):
        with pytest.raises(npugen.SpecError) as raised:
            npugen.compile(source)
        found = [(x.code, x.message, x.span.line) for x in raised.value.diagnostics]
        assert found == [(x["code"], x["message"], x["line"]) for x in listed]


def test_a_missing_file_is_named():
    with pytest.raises(npugen.SpecError, match=r"scale\.yaml does not exist"):
        npugen.compile("scale.yaml")


def test_nothing_is_compiled_twice_and_damage_is_mended(own_cache, tmp_path):
    specs = specs_from_text(dedent(SCALE))
    assert build(specs, tmp_path / "first").compiled == 1
    assert build(specs, tmp_path / "second").compiled == 0
    folder = npugen.compile(SCALE).build_folder.path
    for path in (*own_cache.glob("items/*"), *folder.rglob("*.so")):
        path.write_bytes(path.read_bytes()[:-1])
    assert npugen.compile(SCALE).scale(X).tolist() == [2, 4]


def test_clearing_spares_what_is_in_use_and_what_is_not_npugen_s(own_cache):
    library = npugen.compile(SCALE)
    (own_cache / "items" / "notes.txt").write_text("mine")
    assert str(own_cache) in run_cli("cache", "--clear").stdout
    assert [path.name for path in own_cache.glob("items/*")] == ["notes.txt"]
    assert library.scale(X).tolist() == [2, 4]


def test_the_oldest_goes_first(own_cache):
    keys = [digit * 64 for digit in "abc"]
    for age, key in enumerate(keys):
        cache.keep(key, bytes(1000))
        os.utime(own_cache / "items" / key, (age, age))
    assert cache.find(keys[0])
    cache.trim(2500)
    assert [bool(cache.find(key)) for key in keys] == [True, False, True]


def test_a_build_keeps_to_the_limit_and_needs_no_cache(own_cache, tmp_path, monkeypatch):
    specs = specs_from_text(dedent(SCALE))
    monkeypatch.setenv("NPUGEN_CACHE_MB", "0")
    build(specs, tmp_path / "first")
    assert cache.size() == 0
    monkeypatch.setenv("NPUGEN_CACHE_DIR", str(tmp_path / "first" / "manifest.json"))
    assert build(specs, tmp_path / "second").compiled == 1


def test_a_renumbered_column_does_not_get_another_s_kernel(tmp_path):
    specs = specs_from_text(
        "op: f\ninputs: {x: {shape: [N], dtype: [int32, float32]}}\n"
        "outputs: {y: {shape: [N], dtype: x}}\ncompute: y[i] = x[i] * x[i]\n"
    )
    whole = specs.operators["f"]
    for column in whole.columns:
        alone = replace(whole, columns=(replace(column, number=whole.columns[0].number),))
        f = npugen.load(build(replace(specs, operators={"f": alone}), tmp_path / "out").folder).f
        assert f(np.array([3, 4], str(column.dtypes["x"]))).tolist() == [9, 16]
