"""Where a kernel reserves its scratch memory."""

from lower.schedules import program_of

from npugen.loops.blocks import statements
from npugen.loops.nest import Allocate, Parallel
from npugen.lower.variants import plan_variants
from npugen.runtime.targets import TARGETS


def reserved_by_tasks(plan):
    tasks = (x for x in statements(plan.body) if isinstance(x, Parallel))
    inside = (x for task in tasks for x in statements(task.body))
    return {x.buffer.name for x in inside if isinstance(x, Allocate)}


def test_tasks_inside_a_loop_keep_scratch_of_their_own():
    """This operator shares a stage with a transposed tile between threads, in each turn."""
    main = plan_variants(program_of(500032), TARGETS["x86-64-v2"])[0]
    assert (
        reserved_by_tasks(main.through("scratch"))
        == reserved_by_tasks(main.through("sizes"))
        != set()
    )
