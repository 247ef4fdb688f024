"""The protocols through which other libraries borrow a tensor's memory."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.calling.arguments import given, is_sealed
from ctensor._array.calling.types import Array, DTypeLike
from ctensor._array.convert import copy_of
from ctensor._array.devices import kernels
from ctensor._array.dlpack import capsule_of
from ctensor._array.tensor import lend_storage, numpy
from ctensor._array.views import same_view

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

DLPACK_CPU, DLPACK_CUDA, DLPACK_CUDA_MANAGED = 1, 2, 13


def as_array(self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    return np.array(numpy(self), dtype=dtype, copy=copy)


def exported(tensor: Tensor, name: str) -> Array:
    """The ndarray whose attribute `name` stands for the tensor's."""
    if tensor.is_cuda:
        raise AttributeError(f"a tensor on {tensor.device} has no {name}; call .cpu() first")
    return numpy(tensor)


def array_interface(self: Tensor) -> dict[str, Any]:
    if self.is_cuda or self.dtype.kind == "V":  # bfloat16
        raise AttributeError(f"{self.dtype} on {self.device} has no __array_interface__")
    array = numpy(lend_storage(self))
    return {**array.__array_interface__, "__ref": array}


def cuda_array_interface(self: Tensor) -> dict[str, Any]:
    if not self.is_cuda:
        raise AttributeError("a tensor on the CPU has no __cuda_array_interface__")
    from ctensor._api.gpu import interop

    return interop.cuda_array_interface(lend_storage(self))


def _column(tensor: Tensor) -> Array:
    if tensor.ndim != 1:
        raise ValueError(f"a column must be a vector, but this tensor has shape {tensor.shape}")
    if tensor.dtype.kind not in "biuf":
        raise TypeError(f"Arrow has no type for {tensor.dtype}")
    return numpy(tensor)


def arrow_array(self: Tensor, type: Any = None) -> Any:
    return importlib.import_module("pyarrow").array(_column(self), type)


def arrow_stream(self: Tensor) -> Callable[..., Any]:
    """Only a vector has this method, since its mere presence changes what libraries try."""
    if self.ndim != 1:
        raise AttributeError(f"a tensor of shape {self.shape} has no __arrow_c_stream__")

    def export(requested_schema: Any = None) -> Any:
        # Either library can make the stream, and each is used without the other.
        if requested_schema is None and "polars" in sys.modules:
            return sys.modules["polars"].Series(_column(self)).__arrow_c_stream__()
        column = importlib.import_module("pyarrow").chunked_array([arrow_array(self)])
        return column.__arrow_c_stream__(requested_schema)

    return export


def _has_negative_strides(tensor: Tensor) -> bool:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.numel() > 0 and any(extent > 1 and step < 0 for extent, step in axes)


def dlpack(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    tensor = same_view(self)  # which no other thread can rebind
    # A consumer cannot say which strides it takes, and PyTorch aborts the process on these.
    if _has_negative_strides(tensor):
        if not copy:
            raise BufferError(
                "negative strides are not exported through DLPack; call contiguous() first, "
                "or share the memory with numpy()"
            )
        tensor = copy_of(tensor)
    options = {"stream": stream, "max_version": max_version, "dl_device": dl_device, "copy": copy}
    if tensor.is_cuda:
        return kernels(tensor).export_dlpack(tensor, **options)
    # The old protocol cannot mark memory read-only, and a scalar is a copy already.
    copies_scalar = is_sealed(tensor) and max_version is None and copy is None
    # NumPy 2.0 knows only `stream`, so there the copy is made here.
    stays = dl_device is None or dl_device == dlpack_device(tensor)
    if copies_scalar or (copy and stays and np.__version__.startswith("2.0.")):
        return capsule_of(numpy(copy_of(tensor)), stream=stream)
    return capsule_of(numpy(tensor), **given(**options))


def dlpack_device(self: Tensor) -> tuple[int, int]:
    return (DLPACK_CUDA, self.get_device()) if self.is_cuda else (DLPACK_CPU, 0)
