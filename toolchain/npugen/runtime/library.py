"""The operators of one build."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator
from typing import Any

from npugen.runtime.folder import BuildFolder
from npugen.runtime.operators import Operator


class Operators:
    """Each operator is an attribute and an item: `lib.softmax`, `lib["softmax"]`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.__folder = BuildFolder(folder)
        entries = self.__folder.manifest["operators"]
        self.__operators = {name: Operator(self.__folder, e) for name, e in entries.items()}
        for name, operator in self.__operators.items():
            if not hasattr(type(self), name):
                vars(self).setdefault(name, operator)

    @property
    def build_folder(self) -> BuildFolder:
        """Has the `path`, the `manifest` and the chosen `target`."""
        return self.__folder

    def __getitem__(self, name: str) -> Operator:
        if name not in self.__operators:
            raise KeyError(self.__not_found(name))
        return self.__operators[name]

    def __getattr__(self, name: str) -> Operator:
        raise AttributeError(name if name.startswith("_") else self.__not_found(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self.__operators)

    def __len__(self) -> int:
        return len(self.__operators)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (os.fspath(self.__folder.path),)

    def __repr__(self) -> str:
        return (
            f"<npugen library {self.__folder.path} for {self.__folder.target}: {', '.join(self)}>"
        )

    def __not_found(self, name: object) -> str:
        near = difflib.get_close_matches(str(name), list(self), n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(self) or 'none'}"
        return f"{self.__folder.path} has no operator {name!r}; {hint}"
