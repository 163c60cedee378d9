"""Builds that tests share. They stay in pytest's cache, so a second run compiles little."""

import functools
import hashlib
import os
import zlib

import pytest
from support import NOT_INSTALLED

import npugen
from npugen.resources import OPS
from npugen.spec import Specs, load_specs, specs_from_text


def pytest_collection_modifyitems(config, items):
    """The cases of one test stay together, as they often share a build. Random ones all stay."""
    if (third := config.getoption("--third")) is not None:
        items[:] = [
            x
            for x in items
            if "seed" in x.fixturenames or zlib.crc32(x.originalname.encode()) % 3 == third
        ]


def pytest_configure(config):
    """Tests share a cache of kernels, which is not the user's. So do the runs that they start."""
    if "NPUGEN_CACHE_DIR" not in os.environ:
        os.environ["NPUGEN_CACHE_DIR"] = str(config.rootpath / ".pytest_cache" / "npugen")


@pytest.fixture
def own_cache(tmp_path_factory, monkeypatch):
    """An empty one, for a test that counts what is compiled."""
    monkeypatch.setenv("NPUGEN_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def pytest_addoption(parser):
    parser.addoption("--third", type=int, help="run only this third of the tests: 0, 1 or 2")
    parser.addoption(
        "--require-tools",
        action="store_true",
        help="fail where a test would be skipped for a missing package or program",
    )


def _refuse_missing_tool(report, config):
    if report.skipped and config.getoption("--require-tools"):
        reason = str(report.longrepr)
        if "could not import" in reason or NOT_INSTALLED in reason:
            report.outcome, report.longrepr = "failed", reason
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_missing_tool((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_missing_tool((yield), collector.config)


@pytest.fixture(scope="session")
def build_specs(pytestconfig, tmp_path_factory):
    """`build_specs(specs, key, **options)` gives the loaded build. Never write to its folder."""
    from npugen.build import build

    cache = getattr(pytestconfig, "cache", None)
    root = cache.mkdir("builds") if cache else tmp_path_factory.mktemp("builds")
    libraries = {}
    # Under xdist, the other cores have tests of their own.
    usual = {"jobs": 1} if "PYTEST_XDIST_WORKER" in os.environ else {}

    def build_once(specs, key, **options):
        settings = [os.environ.get(name) for name in ("CC", "CFLAGS", "NPUGEN_TARGET")]
        folder = root / hashlib.sha256(repr((key, options, settings)).encode()).hexdigest()[:16]
        if folder not in libraries:
            build(specs, folder, **usual | options)
            libraries[folder] = npugen.load(folder)
        return libraries[folder]

    return build_once


@pytest.fixture(scope="session")
def build_text(build_specs):
    """`build_text(text, suffix=".yaml", **options)` gives the loaded build of a spec's text."""

    def build(text, suffix=".yaml", **options):
        return build_specs(specs_from_text(text, f"spec{suffix}"), text, **options)

    return build


@pytest.fixture(scope="session")
def bundled(build_specs):
    """`bundled("softmax", "gelu", **options)` gives a loaded build of operators from `ops/`."""
    read = functools.cache(lambda: load_specs([OPS]))

    def build(*names, **options):
        operators = {name: read().operators[name] for name in names}
        return build_specs(
            Specs(operators, read().reducers), names, **{"gradients": False, **options}
        )

    return build
