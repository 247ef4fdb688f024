"""Threads that copy and checksum the pieces of a file, and the arithmetic that joins checksums."""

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
WORTH_A_THREAD = 128 << 10
CRC_POLYNOMIAL = 0xEDB88320


class Workers:
    """A pool for one call of save or load. Its threads start only if there is enough to do."""

    def __init__(self) -> None:
        self.count = min(get_num_threads(), MOST_THREADS)
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def map(
        self,
        function: Callable[[Piece], Result],
        pieces: Iterable[Piece],
        size_of: Callable[[Piece], int],
    ) -> Iterator[Result]:
        """`function` of each piece, in order, and never more than a few pieces ahead."""
        pending: deque[Callable[[], Result]] = deque()
        for piece in pieces:
            task = functools.partial(function, piece)
            pending.append(self._start(task) if size_of(piece) >= WORTH_A_THREAD else task)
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
            # No thread can start, as when a checkpoint is saved from an atexit handler.
            if self._pool is not None:
                self._pool.shutdown()
            self.count = 1
            return task


def join_crcs(first: int, second: int, second_length: int) -> int:
    """The CRC-32 of two runs of bytes, one after the other, from the CRC-32 of each."""
    return _multiply(first, _shift(second_length)) ^ second if first else second


def _multiply(a: int, b: int) -> int:
    """The product of two polynomials modulo CRC-32's. The top bit is the constant term."""
    product = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            product ^= b
        b = b >> 1 ^ (CRC_POLYNOMIAL if b & 1 else 0)
    return product


@functools.lru_cache(maxsize=1024)
def _shift(byte_count: int) -> int:
    """x ** (8 * byte_count): what appending that many bytes multiplies a CRC by."""
    if byte_count < 2:
        return 1 << 31 - 8 * byte_count
    half = _shift(byte_count // 2)
    return _multiply(_multiply(half, half), _shift(byte_count % 2))
