"""Prints what builds and runs npugen, with each requirement held to its lower bound."""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
extras = settings["project"]["optional-dependencies"]
# JAX needs a later NumPy than the lowest, so it is tested at its latest release alone.
for requirement in (
    *settings["build-system"]["requires"],
    *settings["project"]["dependencies"],
    *(each for name in extras.keys() - {"bench", "dev", "jax", "test"} for each in extras[name]),
):
    if ">=" not in requirement.partition(";")[0]:
        sys.exit(f"{requirement} has no lower bound")
    print(requirement.replace(">=", "==", 1))
