"""Reads and validates the parts of a sparse tensor."""

from __future__ import annotations

import importlib
import operator
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array import pytorch
from ctensor._array.calling.types import ArrayLike, DTypeLike
from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.dispatch import call
from ctensor._array.tensor import TensorBase, host
from ctensor._array.views import same_view
from ctensor._core.device import CPU, DeviceLike, device
from ctensor._cpu.backend import HOST

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

MAX_DIMS = 32
INDEX_DTYPES = (np.dtype(np.int16), np.dtype(np.int32), np.dtype(np.int64))
LARGEST_INDEX = np.iinfo(np.int64).max


class FrozenStructure(tuple["Tensor", ...]):
    """Index arrays that are valid, and that nobody can write to."""

    __slots__ = ()


def read_shape(shape: Any, owner: str, ndim: int | None = None) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise TypeError(f"shape must be a sequence of integers, not {shape!r}") from None
    if ndim is not None and len(extents) != ndim:
        raise ValueError(f"a {owner} has {ndim} dimensions, but shape is {extents}")
    if not 1 <= len(extents) <= MAX_DIMS:
        raise ValueError(f"a {owner} has 1 to {MAX_DIMS} dimensions, but shape is {extents}")
    if not all(0 <= extent <= LARGEST_INDEX for extent in extents):
        raise ValueError(f"shape {extents} has an extent that is negative or overflows 64 bits")
    return extents


def read_values(values: ArrayLike, target: DeviceLike | None) -> Tensor:
    """A private view of `values`, or a copy of them if `target` names another device."""
    tensor = as_tensor(values)
    if target is not None and device(target) != tensor.device:
        return copy_of(tensor, device=target)
    return same_view(tensor)


def read_indices(
    indices: ArrayLike, name: str, target: device, may_leave_gpu: bool = False
) -> Tensor:
    """A private view of `indices` on `target`, as int16, int32 or int64."""
    tensor = as_tensor(indices)
    if tensor.dtype.kind not in "iu" and tensor.numel():
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")
    if tensor.dtype == np.uint64 and tensor.numel():
        largest = item(call(np.max, tensor))
        if largest > LARGEST_INDEX:
            raise ValueError(f"{name} holds {largest}, which is out of bounds for any shape")
    if tensor.is_cuda and tensor.device != target and not may_leave_gpu:
        raise ValueError(
            f"{name} is on {tensor.device} but values is on {target}; pass device= to move them"
        )
    dtype = tensor.dtype if tensor.dtype in INDEX_DTYPES else np.int64
    return same_view(cast(tensor, dtype, target))


def cast(tensor: Tensor, dtype: DTypeLike, target: device | None = None) -> Tensor:
    """`tensor` itself if it already has the dtype and the device, and otherwise a copy."""
    if tensor.dtype == dtype and (target is None or tensor.device == target):
        return tensor
    return copy_of(tensor, dtype, target)


def on_host(tensor: Tensor) -> np.ndarray:
    return host(cast(tensor, tensor.dtype, CPU))


def item(tensor: Tensor) -> Any:
    return on_host(tensor).item()


def index_dtype(given: np.dtype, largest: int) -> np.dtype:
    """`given`, widened if it cannot hold `largest`."""
    while largest >= 1 << 8 * given.itemsize - 1:
        given = np.dtype(f"i{2 * given.itemsize}")
    return given


def require_vector(tensor: Tensor, name: str) -> None:
    if tensor.ndim != 1:
        raise ValueError(f"{name} must have 1 dimension, but its shape is {tensor.shape}")


def require_one_value_each(indices: Tensor, values: Tensor) -> None:
    if len(indices) != len(values):
        raise ValueError(
            f"indices and values differ in length: {len(indices)} and {len(values)} entries"
        )


def require_in_bounds(
    coordinates: tuple[Tensor, ...], extents: tuple[int, ...], names: tuple[str, ...]
) -> None:
    """Check 1-D coordinates of one length. `names` says what each of them is called."""
    if not len(coordinates[0]):
        return
    if not coordinates[0].is_cuda and HOST.in_bounds(tuple(map(host, coordinates)), extents):
        return
    for indices, extent, name in zip(coordinates, extents, names, strict=True):
        if item(call(np.min, indices)) < 0 or item(call(np.max, indices)) >= extent:
            array = on_host(indices)
            position = int(np.argmax((array < 0) | (array >= extent)))
            raise ValueError(
                f"{name} index {array[position]}, at position {position}, "
                f"is out of bounds for size {extent}"
            )


def require_offsets(indptr: Tensor, nnz: int) -> None:
    first, last = item(indptr[:1]), item(indptr[-1:])
    if first != 0:
        raise ValueError(f"indptr must start at 0, not at {first}")
    falls = call(np.less, indptr[1:], indptr[:-1])
    if item(call(np.any, falls)):
        row = int(np.argmax(on_host(falls)))
        before, after = on_host(indptr[row : row + 2])
        raise ValueError(
            f"indptr must be non-decreasing, but it decreases from {before} to {after} "
            f"at position {row + 1}"
        )
    if last != nnz:
        raise ValueError(f"indptr must end at the length of indices, {nnz}, not at {last}")


def require_cpu(operand: Any, operation: str) -> None:
    if operand.is_cuda:
        raise NotImplementedError(
            f"{operation} does not run on {operand.device}; call .cpu() first"
        )


def host_array(data: ArrayLike, operation: str) -> np.ndarray:
    """An array-like as a private ndarray, for an operation that runs only on the CPU."""
    tensor = as_tensor(data)
    require_cpu(tensor, operation)
    return host(tensor)


def require_same_device(first: Any, second: Any) -> None:
    if first.device != second.device:
        raise ValueError(
            f"operands are on different devices, {first.device} and {second.device}; "
            "move one with .to(device)"
        )


def read_dense(operand: object) -> Tensor | None:
    """`operand` as a private tensor, or None if it is nothing like an array of numbers."""
    if isinstance(operand, TensorBase | np.ndarray | list | tuple) or pytorch.is_tensor(operand):
        return same_view(as_tensor(operand))
    scipy = sys.modules.get("scipy.sparse")
    if scipy is not None and scipy.issparse(operand):
        raise TypeError(
            f"cannot combine a sparse tensor with SciPy's {type(operand).__name__}; convert one of "
            "them, with ct.from_scipy() or to_scipy()"
        )
    try:
        return as_tensor(operand)
    except TypeError:
        return None


def scipy_sparse() -> ModuleType:
    try:
        return importlib.import_module("scipy.sparse")
    except ImportError as error:
        raise ImportError("this conversion needs SciPy: pip install scipy") from error
