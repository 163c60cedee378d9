"""The wheel format: its tags, its metadata and its record of files."""

from __future__ import annotations

import base64
import hashlib
import platform
import re
import sys
import zipfile
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

import npugen
from npugen.atomic import replacing
from npugen.runtime.errors import NpugenError

_GENERATOR = "Generator: npugen"
_DEPENDENCIES = ("numpy", "ml_dtypes")
# The oldest glibc that has a manylinux tag for every architecture.
_OLDEST_GLIBC = 17
# A fixed time makes equal wheels of equal specs.
_TIME = (1980, 1, 1, 0, 0, 0)


def write_wheel(
    folder: Path, module: str, version: str, files: Mapping[str, bytes], is_portable: bool
) -> Path:
    """`files` are the package's. Unless it `is_portable`, it needs libraries that systems lack."""
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    binaries = (content for path, content in files.items() if path.endswith(".so"))
    tag = f"{python}-{python}{sys.abiflags}-{_platform(binaries, is_portable)}"
    stem = f"{module.lower()}-{version}"
    info, wheel = f"{stem}.dist-info", folder / f"{stem}-{tag}.whl"
    members = {f"{module}/{path}": content for path, content in files.items()}
    members[f"{info}/METADATA"] = _lines(_metadata(module, version))
    header = ["Wheel-Version: 1.0", f"{_GENERATOR} {npugen.__version__}", "Root-Is-Purelib: false"]
    members[f"{info}/WHEEL"] = _lines([*header, f"Tag: {tag}"])
    record = [f"{path},sha256={_hash(content)},{len(content)}" for path, content in members.items()]
    members[f"{info}/RECORD"] = _lines([*record, f"{info}/RECORD,,"])
    _refuse_replacing(wheel, f"{info}/WHEEL")
    with replacing(wheel) as stream, zipfile.ZipFile(stream, "w") as archive:
        for path, content in members.items():
            member = zipfile.ZipInfo(path, _TIME)
            member.external_attr = (0o100755 if path.endswith(".so") else 0o100644) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return wheel


def _platform(binaries: Iterable[bytes], is_portable: bool) -> str:
    """A library names each version of glibc that it takes a function from."""
    if not is_portable or platform.libc_ver()[0] != "glibc":
        return f"linux_{platform.machine()}"
    minors = (int(x) for content in binaries for x in re.findall(rb"\0GLIBC_2\.(\d+)", content))
    return f"manylinux_2_{max(_OLDEST_GLIBC, *minors)}_{platform.machine()}"


def _metadata(module: str, version: str) -> list[str]:
    needs = [
        x
        for x in metadata.requires("npugen") or ()
        if x.replace("-", "_").startswith(_DEPENDENCIES)
    ]
    return [
        "Metadata-Version: 2.1",
        f"Name: {module}",
        f"Version: {version}",
        "Summary: Tensor operators, compiled by npugen.",
        *(f"Requires-Dist: {need}" for need in needs),
    ]


def _refuse_replacing(wheel: Path, header: str) -> None:
    if not wheel.exists():
        return
    try:
        with zipfile.ZipFile(wheel) as archive:
            if _GENERATOR.encode() in archive.read(header):
                return
    except (zipfile.BadZipFile, KeyError, OSError):
        pass
    raise NpugenError(f"{wheel} is not npugen's; move it, or choose another folder with -o")


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
