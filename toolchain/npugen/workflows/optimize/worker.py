"""Objects that live in a child process, so that a crash in their native code spares this one."""

from __future__ import annotations

import itertools
import os
import resource
import signal
import subprocess
import sys
import tempfile
import textwrap
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

# How many characters of the child's last line go into a message.
_LAST_WORDS = 120


class Crash(Exception):
    """The child process died. The message says how."""


class Worker:
    """The child starts when it is needed, and again after a crash."""

    def __init__(self) -> None:
        self._child: _Child | None = None
        self._keys = itertools.count()
        self._dropped: list[int] = []

    def hold(self, make: Callable[[], object]) -> Callable[..., Any]:
        """Make an object in the child. The result calls its methods: `held("run", feed)`.

        If a crash took the object, the next call makes it anew.
        """
        key = next(self._keys)

        def held(method: str, *arguments: Any) -> Any:
            if self._child is None or key not in self._child.keys:
                self._request(key, make)
            return self._request(key, method, *arguments)

        self._request(key, make)
        weakref.finalize(held, self._dropped.append, key)
        return held

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None

    def _request(self, key: int, action: str | Callable[[], object], *arguments: Any) -> Any:
        child = self._child = self._child or _Child()
        dropped = [self._dropped.pop() for _ in range(len(self._dropped))]
        try:
            child.connection.send((dropped, key, action, arguments))
            result, fault = child.connection.recv()
        except (EOFError, OSError):
            cause = child.cause_of_death()
            self.close()
            raise Crash(cause) from None
        if fault is not None:
            raise fault
        child.keys.add(key)
        return result


class _Child:
    """A fork would inherit the locks of other threads, and multiprocessing's spawn would run the
    caller's main module again, so this starts a plain interpreter.
    """

    def __init__(self) -> None:
        self.keys: set[int] = set()
        self.connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
            )

    def cause_of_death(self) -> str:
        code = self._process.wait()
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return ": ".join([str(how), *(textwrap.shorten(line, _LAST_WORDS) for line in last_words)])

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self.connection.close()
        self._log.close()


def _serve(connection: Connection) -> None:
    # Ctrl-C is for the parent to handle, and a crash that it expects should leave no core file.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    objects: dict[int, object] = {}
    with suppress(EOFError, BrokenPipeError):
        while True:
            connection.send(_answer(objects, *connection.recv()))


def _answer(
    objects: dict[int, object],
    dropped: list[int],
    key: int,
    action: str | Callable[[], object],
    arguments: tuple[Any, ...],
) -> tuple[Any, Exception | None]:
    for each in dropped:
        objects.pop(each, None)
    try:
        if isinstance(action, str):
            return getattr(objects[key], action)(*arguments), None
        objects[key] = action()
        return None, None
    except Exception as fault:  # The parent raises it.
        return None, fault


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
