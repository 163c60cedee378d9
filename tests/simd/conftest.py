"""The vector layer is tested on each target and compiler, but only on the best one by default."""

import os
import shlex
import shutil

import numpy as np
import pytest
from simd.probe import Probe
from support import NOT_INSTALLED

from npugen.runtime.cpu import usable_targets
from npugen.runtime.targets import TARGETS

SANITIZERS = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
BEST, *OTHERS = sorted(usable_targets(), key=lambda name: -TARGETS[name].lanes)


def slow(label, target, compiler, emulator=()):
    missing = [tool for tool in (compiler[0], *emulator) if not shutil.which(tool)]
    marks = [
        pytest.mark.slow,
        pytest.mark.skipif(bool(missing), reason=f"{missing} {NOT_INSTALLED}"),
    ]
    return pytest.param((TARGETS[target], compiler, emulator), id=f"{label}-{target}", marks=marks)


TOOLCHAINS = [
    pytest.param((TARGETS[BEST], shlex.split(os.environ.get("CC", "cc"))), id=f"cc-{BEST}"),
    *(slow("gcc", target, ["gcc"]) for target in OTHERS),
    *(slow("clang", target, ["clang"]) for target in (BEST, *OTHERS)),
    slow("sanitized", BEST, ["gcc", *SANITIZERS]),
    slow("qemu", "aarch64", ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]),
]


@pytest.fixture(scope="session", params=TOOLCHAINS)
def probe(request, tmp_path_factory):
    probe = Probe(tmp_path_factory.mktemp("probe"), *request.param)
    yield probe
    probe.close()


@pytest.fixture(autouse=True)
def references_overflow_quietly():
    with np.errstate(all="ignore"):
        yield
