"""Runs compilers side by side, while the calling thread lowers the next kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from npugen.build.errors import BuildError


class Jobs:
    def __init__(self, width: int) -> None:
        self._width = width
        self._executor = ThreadPoolExecutor(width)
        self._running: dict[Future[bytes], list[tuple[str, Callable[[bytes], None]]]] = {}
        self._by_key: dict[str, Future[bytes]] = {}

    def __enter__(self) -> Jobs:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(cancel_futures=True)

    def add(
        self,
        key: str,
        what: str,
        work: Callable[[], bytes],
        deliver: Callable[[bytes], None],
    ) -> None:
        """`deliver` runs in the calling thread. Jobs with one key share one result."""
        if key not in self._by_key:
            while len(self._running) > self._width:
                self._collect(wait(self._running, return_when=FIRST_COMPLETED).done)
            self._by_key[key] = self._executor.submit(work)
        self._running.setdefault(self._by_key[key], []).append((what, deliver))

    def finish(self) -> None:
        while self._running:
            self._collect(wait(self._running, return_when=FIRST_COMPLETED).done)

    def _collect(self, futures: Iterable[Future[bytes]]) -> None:
        for future in futures:
            for what, deliver in self._running.pop(future):
                try:
                    deliver(future.result())
                except BuildError as fault:
                    raise BuildError(f"cannot compile {what}: {fault}") from None
