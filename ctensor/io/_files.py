"""The file being loaded or saved.

No read allocates more than the file holds. A path is replaced whole or not at all, and data is
written a piece at a time.
"""

from __future__ import annotations

import errno
import functools
import io
import mmap
import os
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, Literal, TypeAlias

import numpy as np

from ctensor._array.convert import copy_of
from ctensor._array.tensor import TensorBase
from ctensor.io._errors import corrupt

HUGE_PAGE = 2 << 20
PIECE_BYTES = 1 << 20

MapMode: TypeAlias = Literal["r", "r+", "c"]
MAP_ACCESS = {"r": mmap.ACCESS_READ, "r+": mmap.ACCESS_WRITE, "c": mmap.ACCESS_COPY}


class Source:
    """A seekable file from its current position on, itself usable as a binary file."""

    def __init__(self, file: Any) -> None:
        self.file = file
        self.start: int = file.tell()
        file.seek(0, os.SEEK_END)
        self.size: int = max(file.tell() - self.start, 0)
        self.descriptor = _descriptor_of(file)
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
        found = 0
        for first in range(0, count, PIECE_BYTES):  # each piece is checksummed while it is in cache
            piece = array.data[first : first + PIECE_BYTES]
            self._fill(offset + first, piece)
            if crc is not None:
                found = zlib.crc32(piece, found)
        if crc is not None and found != crc:
            raise corrupt(f"{what} does not match its checksum")
        return array

    def _fill(self, offset: int, target: memoryview) -> None:
        while target:
            self.file.seek(self.start + offset)
            if self.descriptor is not None:
                count = self.file.readinto(target)
            else:  # any object with `read` may serve as a file
                data = self.file.read(len(target))
                count = len(data)
                target[:count] = data
            if not count:
                raise corrupt("it became shorter while it was being read")
            offset, target = offset + count, target[count:]


def _allocate(count: int) -> np.ndarray:
    """Bytes on huge pages where possible, since page faults cost more than the read itself.

    NumPy asks for them too, but does not align to them, so an array of 2 to 32 MB gets too few. A
    checkpoint of such arrays loads two to three times faster this way.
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
        source = Source(file)
        try:
            yield source
        except BaseException:
            file.seek(source.start)
            raise
        file.seek(source.start + source.tell())


class Temporary(io.BufferedWriter):
    """A new, empty, regular file that nobody else writes to."""


def replace_file(path: str, write: Callable[[IO[bytes]], None]) -> None:
    """Have `write` fill a new file, which takes the place of `path`, or vanishes if that fails."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    if old is not None and not stat.S_ISREG(old.st_mode):
        # A pipe or a device has no contents to protect, and must not be renamed over.
        with open(path, "wb") as stream:
            write(stream)
        return
    if old is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    if not os.path.basename(path):
        raise FileNotFoundError(errno.ENOENT, "The path names no file", path)
    final = os.path.realpath(path)
    folder, name = os.path.split(final)
    temporary = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        # Opened inside the `try`, because Ctrl-C can come just after the file has been created.
        with _create(temporary, 0o666 if old is None else 0o600, path) as file:
            model = old or os.fstat(file.fileno())
            write(file)
        if old is not None and hasattr(os, "chown"):
            for owner in (-1, old.st_gid), (old.st_uid, -1):
                with suppress(OSError):
                    os.chown(temporary, *owner)
        with suppress(OSError):  # Not every file system has modes.
            os.chmod(temporary, stat.S_IMODE(model.st_mode))
        os.replace(temporary, final)
    except BaseException:
        with suppress(OSError):
            os.remove(temporary)
        raise


def _create(temporary: str, mode: int, shown_as: str) -> Temporary:
    try:
        return Temporary(io.FileIO(temporary, "xb", opener=functools.partial(os.open, mode=mode)))
    except OSError as error:
        raise OSError(error.errno, error.strerror, shown_as) from None


def write_all(file: Any, data: bytes | memoryview) -> None:
    """Write every byte, even to a raw file that takes only some at a time."""
    while data:
        count = file.write(data)
        if not isinstance(file, io.RawIOBase):
            return
        if not count:
            raise BlockingIOError(errno.EAGAIN, "the file accepts no more data")
        data = memoryview(data)[count:]


def pieces_of(data: Any) -> Iterator[np.ndarray]:
    """Small host arrays that together hold bytes, an ndarray or a tensor in C order."""
    if isinstance(data, bytes):
        data = np.frombuffer(data, np.uint8)
    elif isinstance(data, TensorBase) and not data.is_cuda:
        data = np.asarray(data.numpy())  # type: ignore[attr-defined]
    if data.nbytes > PIECE_BYTES and data.ndim:
        rows = PIECE_BYTES // (data.nbytes // len(data))
        for first in range(0, len(data), rows or 1):
            yield from pieces_of(data[first : first + rows] if rows else data[first, ...])
    elif data.nbytes:
        yield np.asarray(copy_of(data, device="cpu") if isinstance(data, TensorBase) else data)


def bytes_of(piece: np.ndarray) -> memoryview:
    return np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data
