"""The file being loaded. No read allocates more than the file holds."""

from __future__ import annotations

import io
import mmap
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal, TypeAlias

import numpy as np

from ctensor.io._errors import corrupt
from ctensor.io._workers import Workers

HUGE_PAGE = 2 << 20
TASK_BYTES = HUGE_PAGE  # Two threads should not wait for one page to be zeroed.

MapMode: TypeAlias = Literal["r", "r+", "c"]
MAP_ACCESS = {"r": mmap.ACCESS_READ, "r+": mmap.ACCESS_WRITE, "c": mmap.ACCESS_COPY}


class Source:
    """A seekable file from its current position on, itself usable as a binary file."""

    def __init__(self, file: Any, workers: Workers) -> None:
        self.file = file
        self.start: int = file.tell()
        file.seek(0, os.SEEK_END)
        self.size: int = max(file.tell() - self.start, 0)
        self.descriptor = _descriptor_of(file)
        self._workers = workers
        self._position = 0
        self._mapping: mmap.mmap | None = None
        self.mode: MapMode | None = None

    def map(self, mode: MapMode) -> None:
        """From now on, give arrays over the file's own pages."""
        if self.descriptor is None:
            raise ValueError("mmap=True needs a path, or a file opened on a regular file")
        self.mode = mode
        if self.size:
            self._mapping = mmap.mmap(self.descriptor, 0, access=MAP_ACCESS[mode])

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self.size)[whence], 0)
        return self._position

    def read(self, count: int = -1) -> bytes:
        left = max(self.size - self._position, 0)
        data = bytearray(left if count < 0 else min(count, left))
        self._fill(self._position, memoryview(data))
        self._position += len(data)
        return bytes(data)

    def readline(self) -> bytes:
        start, line = self._position, bytearray()
        while more := self.read(256):
            text, newline, _ = more.partition(b"\n")
            line += text + newline
            if newline:
                break
        self._position = start + len(line)
        return bytes(line)

    def require(self, offset: int, count: int, what: str) -> None:
        if offset < 0 or count < 0 or offset + count > self.size:
            raise corrupt(
                f"{what} declares {count} bytes at offset {offset}, "
                f"but the file has {self.size} in all"
            )

    def bytes_at(self, offset: int, count: int, what: str) -> bytes:
        self.require(offset, count, what)
        self.seek(offset)
        return self.read(count)

    def array_at(
        self, offset: int, count: int, what: str, alignment: int = 8, crc: int | None = None
    ) -> np.ndarray:
        """Aligned bytes: mapped if that was asked and can be, else read and checked."""
        self.require(offset, count, what)
        self.seek(offset + count)
        if self._mapping is not None and count and (self.start + offset) % alignment == 0:
            return np.frombuffer(self._mapping, np.uint8, count, self.start + offset)
        array = _allocate(count)

        def read_piece(first: int) -> memoryview:
            piece = array.data[first : first + TASK_BYTES]
            self._fill(offset + first, piece, self._reads_in_parallel)
            return piece

        # This thread checksums each piece while the workers read the next ones.
        each = self._workers.map if self._reads_in_parallel and count > TASK_BYTES else map
        found = 0
        for piece in each(read_piece, range(0, count, TASK_BYTES)):
            if crc is not None:
                found = zlib.crc32(piece, found)
        if crc is not None and found != crc:
            raise corrupt(f"{what} does not match its checksum")
        return array

    @property
    def _reads_in_parallel(self) -> bool:
        return self.descriptor is not None and hasattr(os, "preadv")

    def _fill(self, offset: int, target: memoryview, positioned: bool = False) -> None:
        while target:
            if positioned and self.descriptor is not None:
                count = os.preadv(self.descriptor, [target], self.start + offset)
            else:
                self.file.seek(self.start + offset)
                data = self.file.read(len(target))
                count = len(data)
                target[:count] = data
            if not count:
                raise corrupt("it became shorter while it was being read")
            offset, target = offset + count, target[count:]


def _allocate(count: int) -> np.ndarray:
    """Bytes on huge pages where possible, since page faults cost more than the read itself.

    NumPy asks for them too, but does not align to them, so an array of a few MB gets hardly any.
    """
    if HUGE_PAGE <= count <= 16 * HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            memory = mmap.mmap(-1, count + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
            whole = np.frombuffer(memory, np.uint8)
            start = -whole.ctypes.data % HUGE_PAGE
            # The last page is huge only if that wastes under a sixteenth.
            pages = min(count + count // 16, count + HUGE_PAGE - 1) // HUGE_PAGE
            memory.madvise(mmap.MADV_HUGEPAGE, start, pages * HUGE_PAGE)
            return whole[start : start + count]
    return np.empty(count, np.uint8)


def _descriptor_of(file: Any) -> int | None:
    """The descriptor of a regular file. A gzip file has one too, but of other bytes."""
    file = getattr(file, "file", file)  # tempfile's wrapper
    raw = file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file
    if type(raw) is not io.FileIO or not stat.S_ISREG(os.fstat(raw.fileno()).st_mode):
        return None
    file.flush()
    return raw.fileno()


@contextmanager
def open_source(file: Any, writable: bool) -> Iterator[Source]:
    """Open a path or borrow a file, which is then left just past what was loaded."""
    with ExitStack() as stack:
        if isinstance(file, str | bytes | os.PathLike):
            file = stack.enter_context(open(file, "r+b" if writable else "rb"))
        elif not hasattr(file, "read"):
            raise TypeError(f"file must be a path or a binary file, not {type(file).__name__}")
        if isinstance(file.read(0), str):
            raise TypeError("the file is open in text mode; open it with 'rb'")
        if not (file.seekable() if hasattr(file, "seekable") else hasattr(file, "seek")):
            file = io.BytesIO(file.read())
        source = Source(file, stack.enter_context(Workers()))
        try:
            yield source
        except BaseException:
            file.seek(source.start)
            raise
        file.seek(source.start + source.tell())
