from typing import Annotated

import typer

from npugen.cli import output


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove all that is not in use.")] = False,
) -> None:
    """Show where compiled kernels are cached, and how much is."""
    from npugen import cache

    if clear:
        cache.trim(0)
    sizes = f"{cache.size() / 1e6:.1f} MB of at most {cache.limit() / 1e6:.0f} MB"
    output.echo(f"{output.printable(str(cache.folder()))} holds {sizes}")
