"""Our views of PyTorch's tensors, and the checks that every public function makes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from ctensor._api.conversion import from_dlpack
from ctensor._array.calling.types import Array, DType
from ctensor._array.convert import as_tensor, new
from ctensor._array.tensor import TensorBase, host
from ctensor._core.device import CPU
from ctensor._indexed.bounds import NegativeLabelError, require_room
from ctensor._indexed.hints import without_where
from ctensor._indexed.ops import read_count

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

NUMPY_DTYPES: dict[torch.dtype, DType] = {}


class Lender:
    """Exports a CPU tensor whether or not it requires grad."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return to_dlpack(self.tensor)


def readable(tensor: torch.Tensor) -> Array:
    """A view of a plain CPU tensor. After `numpy()`, its storage could never be resized again."""
    if not tensor.data_ptr() and tensor.numel():
        raise ValueError(f"the storage of a tensor of shape {tuple(tensor.shape)} has been freed")
    return np.from_dlpack(Lender(tensor))


def ours(tensor: torch.Tensor) -> Tensor:
    """A view. On a GPU, our stream now waits for PyTorch's current one."""
    if tensor.is_cpu:
        return as_tensor(readable(tensor.resolve_conj().resolve_neg()))
    with torch.cuda.device(tensor.device):  # PyTorch exports only from its current device
        return from_dlpack(tensor)


def new_result(
    shape: Sequence[int], dtype: torch.dtype, beside: torch.Tensor, zeroed: bool
) -> tuple[torch.Tensor, Tensor]:
    """A dense tensor, and our view of it.

    On the CPU it takes our recycled memory, since fresh pages would cost more than most kernels.
    On a GPU it must be PyTorch's, or `record_stream` would ignore it.
    """
    if not beside.is_cpu:
        result = (beside.new_zeros if zeroed else beside.new_empty)(shape, dtype=dtype)
        return result, ours(result)
    if dtype not in NUMPY_DTYPES:
        NUMPY_DTYPES[dtype] = beside.new_empty(0, dtype=dtype).numpy().dtype
    shape, size = tuple(shape), math.prod(shape) * dtype.itemsize
    require_room(size, shape, False, CPU)
    array = host(new(shape, NUMPY_DTYPES[dtype], zeroed=zeroed))
    return torch.from_numpy(array) if size else beside.new_empty(shape, dtype=dtype), as_tensor(
        array
    )


def hand_over(result: torch.Tensor, written: Tensor) -> torch.Tensor:
    """Make PyTorch's current stream wait for ours, which is its default one."""
    if written.is_cuda:
        device = result.device
        torch.cuda.current_stream(device).wait_stream(torch.cuda.default_stream(device))
    return result


def extent(size: int | tuple[int, ...], beside: torch.Tensor) -> torch.Tensor:
    """A tensor of shape `(*size, 0)`, which is how operators take a size.

    torch.jit.trace would record an integer argument as a constant, but it follows a shape.
    """
    shape = (*size, 0) if isinstance(size, tuple) else (size, 0)
    return torch.empty(shape, dtype=torch.bool, device=beside.device)


def read_size(size: Any, what: str) -> Any:
    """An integer that is not negative. A tracer's stand-in for one passes as it is."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or isinstance(size, torch.SymInt):
        return size
    return read_count(size, what)


def differ(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Under torch.jit.trace the extents are tensors, and comparing those would only warn."""
    return not torch.jit.is_tracing() and tuple(first) != tuple(second)


def require_tensor(tensor: torch.Tensor, what: str, device: torch.device | None = None) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{what} must be a PyTorch tensor, not {described(tensor, what)}")
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided:
        raise TypeError(
            f"{what} must be dense, and on the CPU or a CUDA device, but has layout "
            f"{tensor.layout} on {tensor.device}"
        )
    if device is not None and tensor.device != device:
        raise ValueError(f"{what} is on {tensor.device}, but the values are on {device}")


def described(given: object, what: str) -> str:
    """What stands in place of a PyTorch tensor, and what the caller may have meant."""
    if isinstance(given, TensorBase):
        return f"ctensor's Tensor; pass torch.from_dlpack({what})"
    if isinstance(given, str) and what in ("out", "weights"):
        return f"{given!r}; to choose the reduction, write reduce={given!r}"
    if isinstance(given, int) and what == "out":
        return f"{given}; pass dim or dim_size by name"
    if isinstance(given, list) and what == "positions":
        return "list; pass one tensor, or a tuple with a tensor for each axis"
    hint = f"; pass torch.as_tensor({what})" if isinstance(given, (list, np.ndarray)) else ""
    return type(given).__name__ + hint


def negative_index_error(error: NegativeLabelError) -> NegativeLabelError:
    """ctensor's own message advises `mode=`, which the functions here do not have."""
    return NegativeLabelError(
        f"{str(error).partition(';')[0]}; remove those entries, or give `scatter` a "
        'Plan(index, size, mode="drop"), which skips them'
    )


def drop_where_hint(error: TypeError) -> None:
    """For a boolean index, ctensor advises `where=`, which the functions here do not have."""
    if (message := without_where(error)) != str(error):
        raise TypeError(message) from None


def computed_as(dtype: torch.dtype) -> torch.dtype:
    """Sums in 16 bits would stall after a few hundred terms."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """`tensor.to(dtype)`, which is slow beside a small scatter even if it has nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def is_inexact(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)
