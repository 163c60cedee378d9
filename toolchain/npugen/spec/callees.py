"""The operators that a formula calls: those of its build, or else the bundled ones."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from functools import cache

from npugen.resources import OPS
from npugen.spec.code import Code
from npugen.spec.diagnostics import SpecError
from npugen.spec.load import SUFFIXES, load_specs
from npugen.spec.model import Operator, ReducerSpec


def operator_call(statement: ast.AST) -> tuple[str, ast.Call] | None:
    """For a statement of the form `a, b = name(x, y)`, the name and the call."""
    match statement:
        case ast.Assign([targets], ast.Call(ast.Name(name), args) as call):
            names = targets.elts if isinstance(targets, ast.Tuple) else [targets]
            is_bare = all(isinstance(x, ast.Name) for x in names)
            if is_bare and not any(isinstance(x, ast.GeneratorExp) for x in args):
                return name, call
    return None


def find_callee(caller: Operator, name: str) -> Operator | None:
    own = caller.neighbours.operators if caller.neighbours else {}
    return own.get(name) or _bundled(name)


def reducers_named(operator: Operator, reducers: Mapping[str, ReducerSpec]) -> list[ReducerSpec]:
    texts = (operator.compute, *operator.requires)
    words = {word for text in texts for word in re.findall(r"\w+", text.value)}
    return [reducers[name] for name in sorted(words & reducers.keys())]


def called_specs(operator: Operator) -> list[Operator | ReducerSpec]:
    """All the operators that it may call, however indirectly, and then their reducers."""
    found = [operator]
    for caller in found:
        callees = (find_callee(caller, name) for name in _called_names(caller))
        found += [x for x in callees if x and all(x.name != known.name for known in found)]
    reducers = (reducers_named(x, x.neighbours.reducers) for x in found[1:] if x.neighbours)
    return [*found[1:], *{x.name: x for each in reducers for x in each}.values()]


def _called_names(operator: Operator) -> list[str]:
    """None for a formula that does not parse, whose error compiling reports."""
    try:
        statements = Code(operator.compute, "").statements
    except (SpecError, RecursionError, MemoryError):
        return []
    calls = (operator_call(node) for statement in statements for node in ast.walk(statement))
    return list(dict.fromkeys(found[0] for found in calls if found))


@cache
def _bundled(name: str) -> Operator | None:
    files = [path for suffix in SUFFIXES if (path := OPS / f"{name[:128]}{suffix}").is_file()]
    return load_specs(files).operators.get(name)
