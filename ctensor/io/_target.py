"""The file being saved: replaced whole or not at all, and written a piece at a time."""

from __future__ import annotations

import errno
import functools
import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np

from ctensor._array.convert import copy_of
from ctensor._array.tensor import TensorBase

PIECE_BYTES = 1 << 20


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
