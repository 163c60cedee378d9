"""Compiles the libraries through which ONNX Runtime and TensorFlow reach a build's binaries."""

from __future__ import annotations

import importlib.util
import platform
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from npugen.build import fingerprint
from npugen.build.compiler import Compiler
from npugen.build.errors import BuildError
from npugen.build.jobs import Jobs
from npugen.build.output import Output
from npugen.hosts.columns import hosted_entries
from npugen.runtime.manifest import Json, digest, read_checked, retired_path
from npugen.runtime.targets import Target

# Threads keep pointers into a library, so it must stay loaded.
_LINK_FLAGS = ("-O1", "-pthread", "-ldl", "-Wl,-z,nodelete")
# Before glibc 2.34 these hold functions that a newer one links to libc itself: see glibc.h.
_GLIBC_FLAGS = ("-Wl,--push-state,--no-as-needed,-l:libdl.so.2,-l:libpthread.so.0,--pop-state",)


@dataclass(frozen=True)
class Host:
    framework: str
    exports: tuple[str, ...]
    link_flags: Callable[[str], list[str]] = lambda machine: []


def _tensorflow_flags(machine: str) -> list[str]:
    """Those of `tf.sysconfig`, without the seconds that importing TensorFlow takes."""
    found = importlib.util.find_spec("tensorflow")
    if not found or not found.origin:
        raise BuildError("`--for tensorflow` needs its headers; install the `tensorflow` extra")
    if machine != platform.machine():
        raise BuildError(
            f"`--for tensorflow` links to this machine's, so it cannot serve {machine}"
        )
    root = Path(found.origin).parent
    return ["-isystem", f"{root}/include", f"-L{root}", "-l:libtensorflow_framework.so.2"]


HOSTS = {
    "onnxruntime": Host("onnx", ("RegisterCustomOps",)),
    "tensorflow": Host("tensorflow", ("npugen_use_host",), _tensorflow_flags),
}
# The runtime serves these by itself.
BUILT_IN = ("torch", "jax")


def chosen_hosts(names: Iterable[str], targets: Sequence[Target]) -> list[str]:
    """Refuses what cannot be built, before anything is compiled."""
    wanted = set(names) - set(BUILT_IN)
    for name in wanted:
        if name not in HOSTS:
            raise BuildError(
                f"there is no host {name!r}; there are {', '.join([*HOSTS, *BUILT_IN])}"
            )
        for target in targets:
            HOSTS[name].link_flags(target.machine)
    return sorted(wanted)


def build_hosts(
    names: Sequence[str], operators: Json, targets: Sequence[Target], output: Output, jobs: Jobs
) -> Json:
    """The manifest's records of the libraries, by host and machine, once `jobs` has finished."""
    machines = dict.fromkeys(target.machine for target in targets)
    built: Json = {name: {machine: {} for machine in machines} for name in names}
    for name in names:
        entries = hosted_entries(operators)
        _check_types(name, entries)
        for machine in machines:
            own = [target.name for target in reversed(targets) if target.machine == machine]
            _build_library(name, machine, _render(name, entries, own, output), built, output, jobs)
    return built


def aliases(built: Json) -> dict[str, Json]:
    """Fixed names for the libraries, for programs that do not read the manifest."""
    return {
        f"{name}/libnpugen_ops{f'.{machine}' if _is_guest(machine, machines) else ''}.so": part[
            "file"
        ]
        for name, machines in built.items()
        for machine, part in machines.items()
    }


def _is_guest(machine: str, machines: Json) -> bool:
    return len(machines) > 1 and machine != platform.machine()


def _check_types(host: str, entries: Sequence[Json]) -> None:
    framework = HOSTS[host].framework
    if not entries:
        raise BuildError(f"no operator has a column that is stored as listed, so {host} gets none")
    owners: dict[str, str] = {}
    for entry in entries:
        name, node_type = entry["name"], entry["origin"][framework]
        if (first := owners.setdefault(node_type, name)) != name:
            raise BuildError(
                f"`{first}` and `{name}` are both {node_type} in {host}; give one its own"
                f" `origin: {{{framework}: NAME}}`"
            )


def _render(host: str, entries: Sequence[Json], targets: Sequence[str], output: Output) -> str:
    from npugen.codegen.hosts import Binary, render_onnxruntime, render_tensorflow

    def choices(files: Json) -> list[Binary]:
        contents = {target: read_checked(output.path, files[target]) for target in targets}
        return [Binary(t, _paths(files[t]), len(c), zlib.crc32(c)) for t, c in contents.items()]

    return (render_onnxruntime if host == "onnxruntime" else render_tensorflow)(entries, choices)


def _paths(record: Json) -> list[str]:
    return [record["path"], retired_path(record["path"])]


def _build_library(
    name: str, machine: str, text: str, built: Json, output: Output, jobs: Jobs
) -> None:
    host, compiler = HOSTS[name], Compiler.find(machine)
    has_glibc = platform.libc_ver()[0] == "glibc"
    flags = [*_LINK_FLAGS, *_GLIBC_FLAGS * has_glibc, *host.link_flags(machine)]
    stem = f"{name}/npugen_ops-{machine}"
    key = digest([text, fingerprint.of_host_headers(), compiler.identity(), flags])
    records = built[name][machine]
    records.update(
        source=output.put(stem, key, ".c", text.encode()), file=output.find_binary(stem, key)
    )

    def work() -> bytes:
        source = output.new_work_folder() / "npugen_ops.c"
        source.write_text(text)
        return compiler.link(source, host.exports, flags)

    def deliver(content: bytes) -> None:
        records["file"] = output.put_binary(stem, key, content)

    if not records["file"]:
        jobs.add(key, f"the library for {name}", work, deliver)
