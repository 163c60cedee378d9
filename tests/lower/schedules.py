"""Random schedules: at each level, some of what the strategies ask for, and some of anything."""

import functools
import inspect
import random

from kernels.idioms import IDIOMS, tried_operators
from kernels.operators import compiled, random_operator
from kernels.sequences import Sequences

from npugen.ir.arith.algebra import call
from npugen.ir.expr import Call, Component, Read, integer
from npugen.ir.program import Schedule
from npugen.loops.blocks import loops, loops_around
from npugen.loops.contraction import contractions
from npugen.loops.nest import Load, Store
from npugen.loops.verifier import verify
from npugen.lower.pipeline import PASS_NAMES, PASSES, Pass, run
from npugen.lower.variants import starting_plan
from npugen.schedule.directives import directive_of
from npugen.schedule.handles import handles
from npugen.schedule.transformation import TRANSFORMATIONS, Level, attempt
from npugen.schedule.vectorize import vectorize
from npugen.strategies.goal import Goal, Products

WORDS = {"tail": ["none", "shift"]}
NUMBERS = {"axis": [-2, -1, 0, 1, 2], "length": [2, 3, 4, 12], "strip": [0, 0, 0, 3, 16]}
PLAIN_GENERAL = "with variant(general):\n    pass"
TRIES_A_LEVEL = 6
SIBLINGS = 8
VECTORISE, WIDEN = map(PASS_NAMES.index, ("vectorise", "widen"))


@functools.cache
def operator_of(name):
    """An idiom, or for a number, the random operator of that seed."""
    return tried_operators(IDIOMS[name])[0] if name in IDIOMS else random_operator(name, Sequences)


@functools.cache
def program_of(name):
    return compiled(operator_of(name).text)[1]


def argument(parameter, plan, owner, rng):
    match parameter.annotation, parameter.name:
        case "int", name:
            return rng.choice(NUMBERS.get(name, [1, 2, 2, 3, 4]))
        case "bool", _:
            return rng.random() < 0.4
        case "str", name:
            return rng.choice(WORDS.get(name) or list(plan.program.tensors))
        case "Fixed", "condition":
            return call("le", rng.choice(plan.program.symbols), rng.choice([9, 1000]))
        case "Fixed", _:
            return rng.choice([*plan.program.symbols, *map(integer, (2, 3, 4, 5, 16))])
        case "Loop", "inner":
            return rng.choice([owner, *loops(owner.body)])
        case "Loop", "along":
            return rng.choice([owner, *loops_around(plan.body, owner)])
        case "Loop", "host" if rng.random() < 0.6:
            return owner
    found = list(handles(parameter.annotation, plan, owner).values())
    likely = [x for x in found if isinstance(x, Load | Store | Read | Component)]
    likely += [x for x in found if isinstance(x, Call) and x.op == "select"]
    return rng.choice(likely if likely and rng.random() < 0.7 else found or [None])


def transformed_at_random(plan, level, rng):
    apply = rng.choice([apply for its, apply in TRANSFORMATIONS.values() if its is level])
    args, options = [], {}
    for parameter in list(inspect.signature(apply).parameters.values())[1:]:
        if (value := argument(parameter, plan, args[0] if args else None, rng)) is None:
            return plan
        if parameter.kind is parameter.KEYWORD_ONLY:
            options[parameter.name] = value
        else:
            args.append(value)
    # A fixed size would rule out most of the calls that test the schedule.
    is_wanted = apply.__name__ != "specialize" or rng.random() < 0.1
    return attempt(apply, plan, *args, **options) if is_wanted else plan


def vectorised_at_random(plan, rng):
    """Far sooner than the strategy, and with a vector loop in most nests."""
    for _ in range(2 * len(plan.body)):
        if found := list(loops(plan.body)):
            plan = attempt(vectorize, plan, rng.choice(found), copies=rng.choice([1, 2, 4]))
        plan = transformed_at_random(plan, Level.VECTORS, rng)
    return plan


def random_plan(name, target, seed):
    """Scheduled up to vector code. Each run of `SIBLINGS` seeds starts from one scalar nest."""
    plan, goal = scalar_nest(name, target, seed // SIBLINGS)
    steps = [x for x in PASSES[VECTORISE:WIDEN] if x.name != "cost"]
    return advanced(plan, goal, steps, random.Random(f"{name} {seed}"))


@functools.lru_cache(maxsize=4)
def scalar_nest(name, target, seed):
    rng = random.Random(f"{name} {seed} nest")
    goal = Goal(rows=rng.choice([1, 1, 4]), chunked=rng.random() < 0.15)
    if any(any(contractions(x)) for x in with_monoids(name, target)) and rng.random() < 0.6:
        goal = Goal(products=rng.choice([*Products]), prepared=rng.random() < 0.3, frugal=True)
    return advanced(
        starting_plan(program_of(name), target, "drawn"), goal, PASSES[:VECTORISE], rng
    ), goal


def with_monoids(name, target):
    return run(
        starting_plan(program_of(name), target, "drawn"), Goal(), through="monoids"
    ).program.stages


def advanced(plan, goal, steps, rng):
    """The verifier sees the nest after every step on the way."""
    trust = rng.choice([0.2, 0.5, 0.9])
    for step in steps:
        before = plan
        if isinstance(step, Pass):
            plan = step.run(plan)
        elif step.name == "vectorise" and rng.random() < 0.7:
            plan = vectorised_at_random(plan, rng)
        elif rng.random() < trust:
            plan = step.run(plan, goal)
        else:
            for _ in range(rng.randint(0, TRIES_A_LEVEL)):
                plan = transformed_at_random(plan, step.level, rng)
        if [*map(id, plan.body)] != [*map(id, before.body)]:
            for each in (*(x.plan for x in plan.steps[len(before.steps) + 1 :]), plan):
                verify(each.body)
    return plan


def text_of(plan):
    """As a variant that every call takes if it can."""
    steps = [x for x in plan.steps if x.name != "prefer"]
    return f"{Schedule('drawn', tuple(map(directive_of, steps)))}\n    prefer(True)"
