"""The slow side of checking an index: which label is bad, and whether its bins fit in memory."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctensor._array.convert import as_array, as_tensor, copy_of, is_plain
from ctensor._array.tensor import TensorBase, host
from ctensor._core.device import CPU, device

CHUNK = 1 << 16
# A mode like "raise" that also refuses negatives. It is no string, so no user can pass it.
STRICT = object()


class NegativeLabelError(IndexError, ValueError):
    """An IndexError like any bad index, and the ValueError that `np.bincount` raises."""


def integers_from_python(index: object, what: str) -> NDArray[Any]:
    """An array from a list or a number, in which only the dtype remains to be checked."""
    if hasattr(type(index), "_labels"):
        raise TypeError(
            f"a Plan cannot be this {what}; plan.gather(values) gives each update its bin's value"
        )
    array = as_array(index)
    if array.size == 0 and not hasattr(index, "dtype"):
        return array.astype(np.int64)
    if array.dtype.kind in "Of" and is_plain(index) and not hasattr(index, "dtype"):
        items = np.asarray(index, dtype=object).ravel().tolist()
        if all(isinstance(item, int | np.integer) for item in items):
            numbers = [int(item) for item in items]
            for limits in map(np.iinfo, (np.int64, np.uint64)):  # NumPy makes a mix of these float
                if limits.min <= min(numbers) and max(numbers) <= limits.max:
                    return np.array(numbers, limits.dtype).reshape(array.shape)
            widest = max(numbers, key=abs)
            raise IndexError(f"{what} {widest} is out of bounds: it does not fit in 64 bits")
    return array


def common_shape(tensors: Sequence[TensorBase]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(tensor.shape for tensor in tensors))


def on_host(tensor: TensorBase) -> NDArray[Any]:
    return host(copy_of(tensor, device="cpu") if tensor.is_cuda else tensor)


def index_per_axis(index: TensorBase, axis: int) -> tuple[TensorBase, ...]:
    """An element-wise index along `axis` as one index for each axis."""
    grid = np.indices(index.shape, sparse=True)
    return tuple(index if at == axis else as_tensor(line) for at, line in enumerate(grid))


def flat_positions(
    indices: Sequence[TensorBase], sizes: Sequence[int], modes: Sequence[object]
) -> NDArray[np.intp]:
    """Checked indices as C-order positions among `sizes`, and -1 for those that are dropped."""
    positions, kept = np.zeros((), np.intp), np.ones((), bool)
    for index, size, mode in zip(indices, sizes, modes, strict=True):
        given = on_host(index)
        wide = given.astype(np.uint64 if given.dtype.kind == "u" else np.int64)
        if mode == "drop":
            kept = kept & (wide >= 0) & (wide < size)
        inside = wide.clip(0, size - 1) if mode == "clip" else wide % size
        positions = positions * size + inside.astype(np.intp)
    return np.where(kept, positions, -1)


def any_per_update(where: TensorBase, ndim: int, position: int, index_ndim: int) -> TensorBase:
    """From a mask over the `ndim` axes of the updates, one over those of the index."""
    mask = on_host(where)[(None,) * (ndim - where.ndim)]
    return as_tensor(mask.any((*range(position), *range(position + index_ndim, ndim))))


def require_in_bounds(
    index: TensorBase,
    shape: tuple[int, ...],
    where: TensorBase | None,
    size: int,
    mode: object,
    what: str,
    axis: str,
) -> None:
    """Raise IndexError for the first value of `index`, as broadcast to `shape`, that is invalid."""
    if mode == "drop" or (mode in ("wrap", "clip") and size) or 0 in shape:
        return
    lowest = -size if mode == "raise" else 0
    values = on_host(index)
    wanted = None
    if where is not None:
        values = np.broadcast_to(values, shape)
        wanted = np.broadcast_to(on_host(where), shape)
    for start in range(0, values.size, CHUNK):
        chunk = values.flat[start : start + CHUNK]
        bad = (chunk < lowest) | (chunk >= size)
        if wanted is not None:
            bad &= wanted.flat[start : start + CHUNK]
        if bad.any():
            first = int(bad.argmax())
            at = tuple(map(int, np.unravel_index(start + first, values.shape or (1,))))
            message = (
                f"{what} {chunk[first]} at position {at[0] if len(at) == 1 else at} is out of "
                f"bounds for {axis} with size {size}"
            )
            if mode is STRICT and chunk[first] < 0:
                raise NegativeLabelError(
                    f'{message}: labels cannot be negative; pass mode="drop" to skip them'
                )
            raise IndexError(message)


def changed_index_error() -> IndexError:
    return IndexError("an index was out of bounds, but changed before it could be named")


def physical_memory() -> int:
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX starts with its own size in bytes, and its second word is the total.
        status = (ctypes.c_uint64 * 8)(64)
        return status[1] if ctypes.windll.kernel32.GlobalMemoryStatusEx(status) else 2**62
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return 2**62


def require_room(byte_count: float, sizes: tuple[int, ...], inferred: bool, where: device) -> None:
    """Refuse at once what an overcommitting system would grant, and then kill the process for."""
    if byte_count > 2**30 and byte_count > (physical_memory() if where == CPU else 2**62):
        size: object = sizes[0] if len(sizes) == 1 else sizes
        cause = f"label {max(sizes) - 1} implies size {size}, which" if inferred else f"size {size}"
        raise MemoryError(
            f"{cause} needs {byte_count / 2**30:.3g} GiB; "
            "for sparse labels use factorize or Plan.from_keys"
        )
