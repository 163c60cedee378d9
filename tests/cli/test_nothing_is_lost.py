"""`export`, `import` and `init` replace no file of the user's."""

import json
from pathlib import Path

import pytest

from npugen.resources import OPS
from npugen.workflows.written import is_users

FORMS = ["msopgen", "opdef"]
PROTOTYPE = {
    "op": "Twice",
    "input_desc": [{"name": "x", "param_type": "required", "format": ["ND"], "type": ["float"]}],
    "output_desc": [{"name": "y", "param_type": "required", "format": ["ND"], "type": ["float"]}],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("out", "int main() {}\n"),
        ("out", json.dumps([PROTOTYPE], indent=4) + "\n"),
        (".out.npugen", "notes"),
    ],
)
def test_export_names_a_file_of_the_users(cli, form, name, text):
    Path(name).write_text(text)
    refusal = cli("export", OPS / "softmax.yaml", "--to", form, "-o", "out", exits=1)
    assert f"{name} " in refusal.stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: text}


@pytest.mark.parametrize("form", FORMS)
def test_export_replaces_its_own_file(cli, form):
    cli("export", OPS, "--to", form, "-o", "out")
    Path(".out.npugen").unlink(missing_ok=True)
    cli("export", OPS, "--to", form, "-o", "out")
    cli("export", OPS / "softmax.yaml", "--to", form, "-o", "out")
    assert Path("out").read_text() == cli("export", OPS / "softmax.yaml", "--to", form).stdout


@pytest.mark.parametrize(
    ("form", "old", "new", "has_checksum"),
    [
        ("msopgen", "ND", "NCHW", True),
        ("msopgen", "ND", "NCHW", False),
        ("msopgen", '"language"', '"owner": "me",\n        "language"', False),
        ("opdef", "FORMAT_ND", "FORMAT_NCHW", True),
        ("opdef", "    }\n", "        this->SetInferShape(Infer);\n    }\n", False),
    ],
)
def test_export_keeps_an_edited_export(cli, form, old, new, has_checksum):
    command = ("export", OPS / "softmax.yaml", "--to", form, "-o", "out")
    cli(*command)
    if not has_checksum:
        Path(".out.npugen").unlink(missing_ok=True)
    edited = Path("out").read_text().replace(old, new)
    Path("out").write_text(edited)
    assert "out has been changed" in cli(*command, exits=1).stderr
    assert Path("out").read_text() == edited


def test_a_link_is_neither_replaced_nor_followed(cli):
    Path("twice.json").write_text(json.dumps(PROTOTYPE))
    Path("ops").mkdir()
    links = [Path("out"), Path("ops/twice.yaml"), Path(".gitignore")]
    for link in links:
        link.symlink_to("unmounted")
    cli("export", OPS / "softmax.yaml", "--to", "opdef", "-o", "out", exits=1)
    assert "twice.yaml exists" in cli("import", "twice.json", exits=1).stderr
    assert "kept  .gitignore" in cli("init").stdout
    assert all(is_users(link, "extract") for link in links)
    assert all(link.is_symlink() and not link.exists() for link in links)
