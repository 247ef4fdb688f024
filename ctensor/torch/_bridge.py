"""Our views of PyTorch's tensors, and the checks that every public function makes."""

from __future__ import annotations

import ctypes
import sys
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
import torch

from ctensor._api.conversion import from_dlpack
from ctensor._array.calling.types import Array
from ctensor._array.convert import as_tensor

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

OLDEST = (2, 7)  # the first whose compiler can read `Plan._torch_tensors`

if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST:
    raise ImportError(
        f"ctensor.torch needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, not {torch.__version__}"
    )

HUGE_PAGE, MADV_HUGEPAGE = 2 << 20, 14
TYPE_STRINGS: dict[torch.dtype, str] = {}


def ours(tensor: torch.Tensor) -> Tensor:
    """A view. On a GPU, our stream now waits for PyTorch's current one."""
    if tensor.is_cpu:
        return as_tensor(tensor.numpy(force=True))
    with torch.cuda.device(tensor.device):  # PyTorch exports only from its current device
        return from_dlpack(tensor)


def writable(result: torch.Tensor) -> Tensor:
    return as_tensor(as_array(result)) if result.is_cpu and result.numel() else ours(result)


def as_array(result: torch.Tensor) -> Array:
    """A view of a new, dense CPU tensor. Unlike `numpy()`, this leaves it free to be resized."""
    address, size, dtype = result.data_ptr(), result.nbytes, result.dtype
    if dtype not in TYPE_STRINGS:
        TYPE_STRINGS[dtype] = result.new_empty(0).numpy().dtype.str
    if size >= 2 * HUGE_PAGE and sys.platform == "linux":
        ask_for_huge_pages(address, size)
    interface = {
        "version": 3,
        "shape": result.shape,
        "typestr": TYPE_STRINGS[dtype],
        "data": (address, False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=result))


def ask_for_huge_pages(address: int, size: int) -> None:
    """As NumPy does. Touching small pages for the first time would take longer than the kernel."""
    skip = -address % HUGE_PAGE
    length = (size - skip) // HUGE_PAGE * HUGE_PAGE
    ctypes.CDLL(None).madvise(
        ctypes.c_void_p(address + skip), ctypes.c_size_t(length), MADV_HUGEPAGE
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


def require_tensor(tensor: torch.Tensor, what: str, device: torch.device | None = None) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{what} must be a PyTorch tensor, not {type(tensor).__name__}")
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided:
        raise TypeError(
            f"{what} must be dense, and on the CPU or a CUDA device, but has layout "
            f"{tensor.layout} on {tensor.device}"
        )
    if device is not None and tensor.device != device:
        raise ValueError(f"{what} is on {tensor.device}, but the values are on {device}")


def computed_as(dtype: torch.dtype) -> torch.dtype:
    """Sums in 16 bits would stall after a few hundred terms."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """`tensor.to(dtype)`, which is slow beside a small scatter even if it has nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def is_inexact(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)
