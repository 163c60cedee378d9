"""Whatever happens to a build, the last good one still runs."""

import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import npugen
from npugen.build import BuildError
from npugen.spec import SpecError


def test_a_failed_build_changes_nothing(project):
    project.build(project.spec(f=2))
    with pytest.raises(SpecError):
        project.build(project.spec(f=3, g="unknown"))
    project.hook.write_text("echo out of luck >&2; exit 7")
    with pytest.raises(BuildError, match=r"(?s)cannot compile f \(column 1.*status 7.*out of luck"):
        project.build(project.spec(f=3))
    assert project.results() == {"f": 2}


@pytest.mark.slow
def test_a_killed_build_leaves_the_last_one_and_no_lock(project):
    project.build(project.spec(f=2))
    Path("next.yaml").write_text(project.spec(f=5, g=3))
    project.hook.write_text(f"touch {project.hook}.reached; sleep 1200")
    command = [sys.executable, "-m", "npugen", "build", "next.yaml", "-o", project.out]
    with subprocess.Popen(command, start_new_session=True) as build:
        while not Path("hook.reached").exists():
            assert build.poll() is None
            time.sleep(0.05)
        build.kill()
    try:
        assert project.results() == {"f": 2}
        project.hook.unlink()
        project.build(project.spec(f=5, g=3))
    finally:
        os.killpg(build.pid, signal.SIGKILL)
    assert project.results() == {"f": 5, "g": 3}
    assert not (project.out / ".work").exists()


def test_concurrent_builds_and_loads_each_see_a_whole_build(project):
    versions = [{"f": 2, "g": 3}, {"f": 5}]
    project.build(project.spec(**versions[0]))
    with ThreadPoolExecutor(3) as pool:
        builds = [pool.submit(project.build, project.spec(**each)) for each in versions * 3]
        while not all(build.done() for build in builds):
            assert project.results() in versions
            time.sleep(0.005)
    assert all(build.result() for build in builds)
    assert project.results() in versions


def test_a_loaded_library_keeps_running_its_own_build(project):
    project.build(project.spec(f=2, g=3))
    old = npugen.load(project.out)
    pickled = pickle.dumps(old.g)
    project.build(project.spec(f=3))
    project.build(project.spec(f=5))
    assert len(list(project.out.rglob("*.so"))) == 1
    assert (project.results(old), project.results()) == ({"f": 2, "g": 3}, {"f": 5})
    with pytest.raises(npugen.LoadError, match="has changed since it was pickled"):
        pickle.loads(pickled)
    del old
    project.build(project.spec(f=5))
    assert not (project.out / ".retired").exists()


def test_a_missing_compiler_is_named(project, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(BuildError, match="no C compiler `no-such-cc`"):
        project.build(project.spec(f=2))


def test_a_compiler_that_is_no_program_is_named(project):
    project.compiler.write_text("plain text")
    with pytest.raises(BuildError, match=r"cannot run the C compiler .*logging-cc: Exec format"):
        project.build(project.spec(f=2))


@pytest.mark.parametrize("foreign", ['{"name": "a web app"}', '{"name": "a web app", /* ! */}'])
def test_what_is_not_a_build_is_not_overwritten(project, foreign):
    project.out.write_text("a file")
    with pytest.raises(BuildError, match="cannot write to"):
        project.build(project.spec(f=2))
    project.out.unlink()
    project.out.mkdir()
    (project.out / "manifest.json").write_text(foreign)
    for _ in range(2):
        with pytest.raises(BuildError, match="is not npugen's"):
            project.build(project.spec(f=2))
    assert (project.out / "manifest.json").read_text() == foreign
