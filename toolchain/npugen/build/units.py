"""Cutting a large kernel's Cython in two, so that two compilers can share it.

It relies on kernel.pyx.j2 for two blank lines between functions, and on tasks calling no others.
"""

from __future__ import annotations

import re

# Below this many lines, to read the headers twice would cost more than it saves.
_FEWEST_LINES = 500
# The unit with the tasks is translated first, so its compiler has a head start.
_SHARE_OF_TASKS = 0.55
_BETWEEN_FUNCTIONS = "\n\n\n"
_TASK = re.compile(r"^cdef (i32 task_.*):$", re.MULTILINE)


def in_two_units(text: str) -> tuple[str, str] | None:
    """Some of the tasks as a module of their own, and the kernel that calls them."""
    if text.count("\n") < _FEWEST_LINES:
        return None
    head, *functions = text.split(_BETWEEN_FUNCTIONS)
    room, moved = _SHARE_OF_TASKS * len(text), {}
    for function in sorted(functions, key=len, reverse=True):
        if len(function) <= room and (task := _TASK.search(function)):
            room -= len(function)
            moved[function] = f"cdef extern {task[1]}"
    tasks = (_TASK.sub(r"cdef public \1:", function) for function in moved)
    rest = (moved.get(function, function) for function in functions)
    join = _BETWEEN_FUNCTIONS.join
    return (join([head, *tasks]), join([head, *rest])) if moved else None
