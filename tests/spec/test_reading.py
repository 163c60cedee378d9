"""Files as people save them, and the positions that survive reading."""

import codecs
import json
import math
from pathlib import Path

import pytest
from formulas import underlined

from npugen.ir import plan_binaries
from npugen.resources import OPS
from npugen.spec import SpecError, load_specs, specs_from_data, specs_from_text, to_data
from npugen.spec.source import Source
from npugen.spec.toml_reader import read_toml
from npugen.spec.yaml_reader import read_yaml

HEAD = "op: f\ninputs: {x: {shape: [N], dtype: int8}}\noutputs: {y: {shape: [N], dtype: x}}\n"
TOML_HEAD = """\
op = "f"  # a [comment] with "quotes
inputs.x = { shape = ["N"], dtype = "int8" }
outputs = { 'y' = { shape = ['N'], dtype = "x" } }
"""


def yaml_data(text):
    return [document.data for document in read_yaml(Source(Path("a.yaml"), text))]


def first_fault(text, path):
    with pytest.raises(SpecError) as raised:
        plan_binaries(specs_from_text(text, path).operators["f"])
    return raised.value.diagnostics[0]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: text.encode("utf-32-le"),
        lambda text: text.encode("utf-32-be"),
        lambda text: f"# Größe, café ✓\n\n{text}\n\n# the end".encode(),
    ],
)
@pytest.mark.parametrize("name", ["softmax.yaml", "nearest_centroid.toml"])
def test_a_file_reads_the_same_however_it_is_saved(tmp_path, name, save):
    path = tmp_path / "my spécs" / name.replace(".yaml", " copy.YML")
    path.parent.mkdir()
    path.write_bytes(save((OPS / name).read_text()))
    assert load_specs([tmp_path]) == load_specs([OPS / name])


def test_another_encoding_is_named_at_its_first_byte(tmp_path):
    (tmp_path / "a.yaml").write_bytes("op: f\ndoc: café\n".encode("cp1252"))
    with pytest.raises(SpecError, match=r"a\.yaml:2:9: error\[encoding\]: byte 0xe9"):
        load_specs([tmp_path])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("op: f", "op:\xa0f", "no-break"),
        ("outputs", "\u200boutputs", "invisible"),
        ("op: f", "```yaml\nop: f", "code fence"),
        ("outputs", "<<<<<<< HEAD\noutputs", "merge conflict"),
    ],
)
def test_what_pasting_left_behind_is_named(tmp_path, old, new, cause):
    (tmp_path / "a.yaml").write_text(HEAD.replace(old, new) + "compute: y[i] = x[i]")
    with pytest.raises(SpecError, match=cause):
        load_specs([tmp_path])


def test_scalars_follow_yaml_1_2():
    text = "[1e-5, no, on, 010, 0o10, 0x10, 1_000, 1:30, -.inf, ~, True, '1', 2001-01-01, !!str 2]"
    expected = [1e-5, "no", "on", 10, 8, 16, "1_000", "1:30", -math.inf, None, True, "1"]
    assert yaml_data(text) == [[*expected, "2001-01-01", "2"]]


def test_anchors_merge_and_own_keys_win():
    text = "a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {p: 3, <<: [*a, *b], r: 3}\n---\n---\n[]"
    first, second = yaml_data(text)
    assert (first["c"], second) == ({"p": 3, "q": 1, "r": 3}, [])


@pytest.mark.parametrize(
    ("path", "compute", "line", "column"),
    [
        ("a.yaml", "compute: y[i] = x[i] + oops", 4, 24),
        ("a.yaml", "compute: |  # oops\n    # é\n\n    y[i] = (x[i] +\n      oops)", 8, 7),
        ("a.yaml", "compute: &text >-\n  y[i] = x[i]\n  + oops", 6, 5),
        ("a.yaml", 'compute: "n = 1\\ny[i] = \\x6e + oops"', 4, 32),
        ("a.toml", 'compute = "n = 1\\ny[i] = oops"', 4, 26),
        ("a.toml", "compute = '''\n    n = 1\n    y[i] = oops\n'''", 6, 12),
        ("a.toml", 'compute = """\ny[i] = \\\n   oops"""', 6, 4),
    ],
)
def test_a_position_inside_a_formula_survives_any_quoting(path, compute, line, column):
    found = first_fault((HEAD if path.endswith("yaml") else TOML_HEAD) + compute, path)
    assert (found.span.line, found.span.column, underlined(found)) == (line, column, "oops")


def test_toml_values_keep_their_places():
    text = '[a."b.c"]\nd = [\n  1, # ]\n  [2, { e = 1979-05-27 07:32:00 }],\n]\n'
    text += "[[f]]\n[[f]]\n[f.g]\nh = -1.5\n"
    (document,) = read_toml(Source(Path("a.toml"), text))
    places = [document.place["a"]["b.c"]["d"][1][1]["e"], document.place["f"][1]["g"]["h"]]
    assert [text[place.start : place.end] for place in places] == ["1979-05-27 07:32:00", "-1.5"]


def test_a_toml_syntax_error_has_its_position():
    found = first_fault('op = "f"\nshape = [N]\n', "a.toml")
    assert (found.code, found.span.line, underlined(found)) == ("toml-syntax", 2, "N")


def test_a_folder_is_read_once_and_without_hidden_files(tmp_path):
    for name in ("deep/er/f.yml", ".hidden/f.yaml", ".f.yaml", "pyproject.toml", "f.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(HEAD + "compute: y[i] = x[i]")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert list(load_specs([tmp_path, tmp_path / "deep"]).operators) == ["f"]


def test_specs_survive_strict_json():
    specs = load_specs([OPS])
    infinite = specs_from_text(
        HEAD + "attrs: {a: {type: float, default: -.inf}}\ncompute: y[i] = a"
    )
    originals = [*specs.operators.values(), *specs.reducers.values(), infinite.operators["f"]]
    again = specs_from_data(json.loads(json.dumps(list(map(to_data, originals)), allow_nan=False)))
    assert again.operators.pop("f").attr_defaults == {"a": -math.inf}
    assert (again.operators, again.reducers) == (specs.operators, specs.reducers)
