"""The names by which a directive points at a loop, a stage or a value.

Each is called by its counter, its result or its operation. `j[1]` is the second that is called `j`.
"""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from npugen.ir.expr import Call, Cast, Component, Expr, Ranked, Read
from npugen.ir.program import Result, Stage, stage_nodes
from npugen.loops.blocks import loops, nodes
from npugen.loops.names import stem_of
from npugen.loops.nest import Block, Load, Loop, Store
from npugen.loops.plan import CheckStage, Plan

Handled = Loop | Stage | Store | Expr
_Any = TypeVar("_Any", bound=Handled)


def handles(kind: str, plan: Plan, owner: object) -> dict[str, Handled]:
    """All the loops or stages of `plan`, or else the stores and values in `owner`."""
    found: Iterable[Handled]
    if kind == "Loop":
        found = loops(plan.body)
    elif kind == "Stage":
        found = plan.program.stages
    elif isinstance(owner, Loop):
        found = (*(x for x in owner.accesses if isinstance(x, Store)), *nodes(owner.body))
    else:
        found = stage_nodes(owner) if isinstance(owner, Stage) else ()
    return _named(found)


def named_loops(block: Block) -> dict[str, Loop]:
    return _named(loops(block))


def _named(found: Iterable[_Any]) -> dict[str, _Any]:
    named = {}
    seen = Counter[str]()
    for each in found:
        if label := _label(each):
            named[f"{label}[{seen[label]}]" if seen[label] else label] = each
            seen[label] += 1
    return named


def _label(each: Handled) -> str | None:
    match each:
        case Loop(var=var) | Load(buffer=var) | Store(buffer=var):
            return stem_of(var)
        case CheckStage():
            name = "check"
        case Cast():
            name = "cast"
        case Stage(results=(Result(tensor=name), *_)) | Read(tensor=name) | Call(op=name):
            pass
        case Ranked():
            name = "ranked"
        case Component(reduction=reduction):
            name = reduction.reducer.name
        case _:
            return None
    return re.sub(r"\W+", "_", name) + "_" * keyword.iskeyword(name)
