"""How many bins an index addresses, and whether that many can exist."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctensor._array.tensor import TensorBase
from ctensor._core.device import CPU, device
from ctensor._indexed.grid.binning import BinsBase
from ctensor._indexed.plan_base import PlanBase
from ctensor._indexed.small import implied_size

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def device_of(*operands: object) -> device:
    """The GPU that some operand is on, or else the CPU."""
    for operand in operands:
        if isinstance(operand, PlanBase):
            operand = operand._labels
        elif isinstance(operand, BinsBase):
            operand = operand._coordinates[0]
        if isinstance(operand, TensorBase) and operand.is_cuda:
            return operand.device
    return CPU


def modes_of(mode: Any, count: int) -> tuple[Any, ...]:
    return tuple(mode) if isinstance(mode, tuple | list) else (str(mode),) * count


def read_sizes(size: Any, count: int) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, size if isinstance(size, tuple | list) else (size,)))
    except TypeError:
        raise TypeError(f"size must be an integer or a tuple of them, not {size!r}") from None
    if len(sizes) != count:
        raise ValueError(f"size {size} needs one entry for each of the {count} indices")
    if min(sizes, default=0) < 0:
        raise ValueError(f"size cannot be negative, but is {size}")
    return sizes


def infer_sizes(indices: Sequence[Tensor], mode: object) -> tuple[int, ...]:
    """One more than each index's largest label."""
    for name in modes_of(mode, 1):
        if name in ("wrap", "clip"):
            raise ValueError(f"mode {name!r} needs size")
    return tuple(map(implied_size, indices))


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


def require_room(byte_count: int, sizes: tuple[int, ...], inferred: bool, where: device) -> None:
    """Refuse at once what an overcommitting system would grant, and then kill the process for."""
    if byte_count > 2**30 and byte_count > (physical_memory() if where == CPU else 2**62):
        size: object = sizes[0] if len(sizes) == 1 else sizes
        cause = f"label {max(sizes) - 1} implies size {size}, which" if inferred else f"size {size}"
        raise MemoryError(
            f"{cause} needs {byte_count / 2**30:.3g} GiB; "
            "for sparse labels use factorize or Plan.from_keys"
        )
