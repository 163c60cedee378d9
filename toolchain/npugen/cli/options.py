"""Arguments and options that several commands take."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from npugen.workflows.settings import Settings

SpecPaths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="SPECS", help="Spec files or folders.", show_default="ops"),
]
ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="An ONNX model, or a TensorFlow GraphDef or MetaGraphDef."
    ),
]
OperatorNames = Annotated[
    list[str] | None,
    typer.Option("--op", metavar="NAME", help="Only this operator. May be given several times."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
Attrs = Annotated[
    list[str] | None,
    typer.Option("--attr", metavar="NAME=VALUE", help="Set an attribute, to a JSON value."),
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Threads to use.", show_default="the cores")
]
Hosts = Annotated[
    list[str] | None,
    typer.Option(
        "--for",
        metavar="HOST",
        help="Also write the library for onnxruntime or tensorflow. May be given twice.",
    ),
]
NoGrad = Annotated[
    bool, typer.Option("--no-grad", help="Leave out the gradients that `grad` derives.")
]


def target_option(default: str) -> Any:
    help = "x86-64-v2, x86-64-v3, x86-64-v4 or aarch64. May be given several times."
    return typer.Option("--target", metavar="NAME", help=help, show_default=default)


def target_names(given: list[str] | None) -> list[str]:
    from npugen.runtime.targets import TARGETS

    return _names(given, list(TARGETS), "--target")


def host_names(given: list[str] | None) -> list[str]:
    from npugen.build.hosts import BUILT_IN, HOSTS

    return _names(given, [*HOSTS, *BUILT_IN], "--for")


def _names(given: list[str] | None, known: list[str], option: str) -> list[str]:
    names = [name.strip() for item in given or () for name in item.split(",")]
    for name in names:
        check_choice(option, name, known)
    return names


def check_choice(option: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise typer.BadParameter(f"{name!r} is none of {', '.join(known)}", param_hint=option)


def spec_paths(given: list[Path] | None) -> list[Path]:
    return given or [Path("ops")]


def call_settings(sizes: list[str] | None, attrs: list[str] | None) -> "Settings":
    from npugen.workflows.settings import Settings

    settings = Settings(_assignments(sizes, "--size"), _assignments(attrs, "--attr"))
    if not all(type(size) is int and 0 <= size < 2**40 for size in settings.sizes.values()):
        raise typer.BadParameter("a size is a whole number from 0 to 2**40", param_hint="--size")
    return settings


def _assignments(given: list[str] | None, option: str) -> dict[str, Any]:
    values = {}
    for text in given or ():
        name, is_pair, value = text.partition("=")
        if not is_pair:
            raise typer.BadParameter(f"{text!r} is not NAME=VALUE", param_hint=option)
        try:
            values[name.strip()] = json.loads(value if '"' in value else value.lower())
        except ValueError:
            values[name.strip()] = value
    return values
