"""What makes a function a transformation, which a directive of its name can call.

It takes a plan, then loops, stages or values of that plan, and raises `Illegal` or returns the
changed plan, with the step recorded. Those steps are the plan's schedule.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum, auto
from functools import wraps
from typing import Concatenate, ParamSpec

from npugen.ir.expr import Expr
from npugen.loops.nest import Loop
from npugen.loops.plan import Plan, Step

_Args = ParamSpec("_Args")


class Level(IntEnum):
    """The forms that a kernel takes in turn. Each transformation works on one of them."""

    SIZES = auto()
    PREFIXES = auto()
    INLINING = auto()
    STAGES = auto()
    TILING = auto()
    NESTS = auto()
    ITERATIONS = auto()
    VECTORS = auto()
    TASKS = auto()
    TILES = auto()
    MEMORY = auto()


class Illegal(Exception):
    """The transformation does not apply there. The text says what it needs."""


def require(condition: object, need: str) -> None:
    if not condition:
        raise Illegal(need)


def require_independent(*loops: Loop) -> None:
    for loop in loops:
        require(not loop.reason, f"independent iterations, but {loop.reason}")


def require_within(name: str, value: int, low: int, high: int) -> None:
    require(low <= value <= high, f"`{name}` to be from {low} to {high}")


# A value that the sizes, strides and attributes of a call decide.
Fixed = Expr
Transformation = Callable[Concatenate[Plan, _Args], Plan]

TRANSFORMATIONS: dict[str, tuple[Level, Transformation[...]]] = {}


def transformation(level: Level) -> Callable[[Transformation[_Args]], Transformation[_Args]]:
    def register(function: Transformation[_Args]) -> Transformation[_Args]:
        @wraps(function)
        def recorded(plan: Plan, /, *args: _Args.args, **options: _Args.kwargs) -> Plan:
            done = function(plan, *args, **options)
            # Tiles rest on the strides that a later pass assumes.
            is_general = not plan.tuned and (
                done.assumptions or done.wanted or level is Level.TILES
            )
            require(not is_general, "a variant that may assume things of a call")
            return replace(done, steps=(*plan.steps, Step(function.__name__, plan, args, options)))

        TRANSFORMATIONS[function.__name__] = level, recorded
        return recorded

    return register


def attempt(
    apply: Transformation[_Args], plan: Plan, *args: _Args.args, **options: _Args.kwargs
) -> Plan:
    """The transformed plan, or `plan` itself if that is illegal."""
    try:
        return apply(plan, *args, **options)
    except Illegal:
        return plan
