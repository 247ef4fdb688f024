"""Threads that read the pieces of a file."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Self, TypeVar

from ctensor._core.threads import get_num_threads

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Piece = TypeVar("Piece")
Result = TypeVar("Result")

MOST_THREADS = 8  # More would only wait for memory or the disk.


class Workers:
    """A pool for one call of load. Its threads start with the first task."""

    def __init__(self) -> None:
        self.count = min(get_num_threads(), MOST_THREADS)
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def map(self, function: Callable[[Piece], Result], pieces: Iterable[Piece]) -> Iterator[Result]:
        """`function` of each piece, in order, and never more than a few pieces ahead."""
        pending: deque[Callable[[], Result]] = deque()
        for piece in pieces:
            pending.append(self._start(functools.partial(function, piece)))
            if len(pending) > 2 * self.count:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()

    def _start(self, task: Callable[[], Result]) -> Callable[[], Result]:
        if self.count == 1:
            return task
        try:
            if self._pool is None:
                from concurrent.futures import ThreadPoolExecutor

                self._pool = ThreadPoolExecutor(self.count, "ctensor-io")
            return self._pool.submit(task).result
        except RuntimeError:
            # No thread can start, as when a file is loaded from an atexit handler.
            if self._pool is not None:
                self._pool.shutdown()
            self.count = 1
            return task
