"""`npugen init`, and the pre-commit hook."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import referencing
import yaml
from support import ROOT, require_program

from npugen.resources import OPS, SCHEMAS
from npugen.spec.load import read_documents
from npugen.spec.source import read_source

OTHER_FILES = {
    "action.yml": "name: x\ninputs: {}\noutputs: {}\n",
    "patch.yaml": "- op: add\n  path: /a\n",
    "chart.yaml": "{{ if .x }}\ncompute: !Ref [\n",
    "settings.toml": '[step]\nop = "add"\n',
    "flow.yaml": "fusion:\n  enabled: true\n",
}


def git(*arguments, cwd=None):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = [require_program("git"), *identity, *arguments]
    subprocess.run(command, cwd=cwd, check=True, capture_output=True)


@pytest.fixture
def repository(cli, monkeypatch):
    """An operator, its reducer in another file, and YAML that is no spec, all committed."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    reducer, operator = (OPS / "mean_var.yaml").read_text().split("---")
    for name, text in {"welford.yaml": reducer, "my op.yml": operator, **OTHER_FILES}.items():
        Path(name).write_text(text)
    git("init")
    git("add", ".")
    git("commit", "-m", "Start")


def test_a_new_project_is_valid_and_links_its_schemas(cli):
    cli("init", "my project", "--with", "gelu")
    spec = Path("my project/ops/normalize.yaml")
    assert (spec.parent / spec.read_text().splitlines()[0].partition("$schema=")[2]).is_file()
    found = json.loads(cli("validate", spec.parent, "--json").stdout)
    assert found["operators"] == ["gelu", "normalize"]
    assert "gelu_onnx" in found["fusions"]


def test_init_overwrites_nothing(cli):
    cli("init")
    Path("ops/normalize.yaml").rename("ops/mine.yaml")
    Path(".gitignore").write_text("mine")
    assert "kept  .gitignore" in cli("init", "--with", "welford").stdout
    assert Path(".gitignore").read_text() == "mine"
    assert sorted(path.name for path in Path("ops").iterdir()) == ["mean_var.yaml", "mine.yaml"]


def test_an_unknown_bundled_spec_starts_nothing(cli):
    assert "did you mean `softmax`" in cli("init", "--with", "softmx", exits=1).stderr
    assert list(Path().iterdir()) == []


def test_the_editors_schema_accepts_the_bundled_specs():
    schemas = {path.name: json.loads(path.read_text()) for path in SCHEMAS.glob("*.json")}
    registry = referencing.Registry().with_contents(schemas.items())
    validator = jsonschema.Draft7Validator(schemas["spec.schema.json"], registry=registry)
    for path in OPS.iterdir():
        for document in read_documents(read_source(path)):
            validator.validate(document.data)
    assert not validator.is_valid({"op": "f"})


@pytest.mark.parametrize("name", ["operator", "reducer"])
def test_every_key_of_a_schema_is_described(name):
    def undescribed(node):
        for key, schema in node.get("properties", {}).items():
            yield from [key] * (not {"description", "$ref"} & schema.keys())

    nodes = []
    json.loads(
        (SCHEMAS / f"{name}.schema.json").read_text(), object_hook=lambda n: nodes.append(n) or n
    )
    assert [key for node in nodes for key in undescribed(node)] == []


def test_tracked_specs_are_checked_together_and_other_files_left_alone(cli, repository):
    Path("untracked.yaml").write_text("op: broken")
    assert cli("validate", "--tracked").stdout == "Valid: 1 operator, 1 reducer\n"
    git("rm", "--cached", "welford.yaml")
    assert "unknown reducer `welford`" in cli("validate", "--tracked", exits=1).stderr


@pytest.mark.parametrize("option", ["--json", "--format=json"])
def test_a_failure_of_git_is_json_too(cli, repository, option):
    report = json.loads(cli("validate", "--tracked", "absent", option, exits=1).stdout)
    assert "git cannot list" in report["error"]


@pytest.mark.parametrize("edit", [("op:", "opp:"), ("[...]", "[..."), ("inputs:", "input:")])
def test_a_tracked_spec_is_found_however_it_is_broken(cli, repository, edit):
    path = Path("my op.yml")
    path.write_text(path.read_text().replace(*edit))
    assert "my op.yml:" in cli("validate", "--tracked", exits=1).stderr


def test_the_project_runs_the_hook_that_it_publishes():
    (published,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    (own,) = yaml.safe_load((ROOT / ".pre-commit-config.yaml").read_text())["repos"][0]["hooks"]
    assert (own["id"], own["entry"]) == (published["id"], published["entry"] + " ops")


@pytest.mark.slow
def test_pre_commit_installs_and_runs_the_hook(repository, tmp_path_factory):
    pytest.importorskip("pre_commit")
    project = tmp_path_factory.mktemp("project")
    for name in (".pre-commit-hooks.yaml", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, project)
    (project / "README.md").touch()
    for name in ("toolchain", "templates", "schemas", "ops"):
        built = shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info")
        shutil.copytree(ROOT / name, project / name, ignore=built)
    for command in (["init"], ["add", "."], ["commit", "-m", "Copy"], ["tag", "v1"]):
        git(*command, cwd=project)

    hooks = {"repo": str(project), "rev": "v1", "hooks": [{"id": "npugen-validate"}]}
    Path(".pre-commit-config.yaml").write_text(yaml.safe_dump({"repos": [hooks]}))
    git("add", ".")
    home = {"PRE_COMMIT_HOME": str(tmp_path_factory.mktemp("pre-commit"))}

    def run_hooks():
        command = [sys.executable, "-m", "pre_commit", "run"]
        return subprocess.run(command, env=os.environ | home, capture_output=True, text=True)

    passed = run_hooks()
    assert (passed.returncode, "Passed" in passed.stdout) == (0, True), passed.stdout
    git("rm", "welford.yaml")
    failed = run_hooks()
    assert (failed.returncode, "unknown reducer `welford`" in failed.stdout) == (1, True)
