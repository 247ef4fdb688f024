"""Sharing GPU memory with other libraries, through DLPack and `__cuda_array_interface__`."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.convert import copy_of, new
from ctensor._array.devices import kernels
from ctensor._array.tensor import is_readonly
from ctensor._array.views import view_of_storage
from ctensor._core.dtype import as_dtype
from ctensor._core.storage import backend_for

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def cuda_array_interface(tensor: Tensor) -> dict[str, Any]:
    """Version 3 of the protocol. The consumer must order its work after the stream named here."""
    if tensor.dtype.kind not in "biufc":
        raise AttributeError(f"__cuda_array_interface__ cannot describe {tensor.dtype}; use DLPack")
    kernels(tensor).mark_shared(tensor.storage())
    return {
        "version": 3,
        "shape": tensor.shape,
        "typestr": tensor.dtype.str,
        "strides": None if tensor.is_contiguous() else tensor.strides,
        "data": (tensor.data_ptr() if tensor.numel() else 0, is_readonly(tensor)),
        "stream": kernels(tensor).stream,
    }


def from_device_object(source: Any, copy: bool | None) -> Tensor:
    """A tensor over the memory of another library's GPU array or, with `copy`, a copy of it."""
    tensor = from_dlpack(source, copy) if hasattr(source, "__dlpack__") else from_interface(source)
    return copy_of(tensor, order="K") if copy else tensor


def from_dlpack(source: Any, copy: bool | None) -> Tensor:
    backend: Any = backend_for(int(source.__dlpack_device__()[1]))
    options = {"copy": False} if copy is False else {}
    try:
        capsule = source.__dlpack__(stream=backend.stream, max_version=(1, 0), **options)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = source.__dlpack__(stream=backend.stream)
    loan = backend.import_dlpack(capsule)
    if loan.dtype_name == "bfloat16":
        import ml_dtypes  # noqa: F401  (it teaches NumPy the name)
    dtype = as_dtype(loan.dtype_name)
    # CuPy divides a negative byte stride as unsigned. As bytes again, it wraps back to the truth.
    period = 2**64 // dtype.itemsize
    strides = loan.strides and [
        (step + period // 2) % period - period // 2 for step in loan.strides
    ]
    return borrowed(loan, loan.device, loan.address, dtype, loan.shape, strides, loan.readonly)


def from_interface(source: Any) -> Tensor:
    backend: Any = backend_for("cuda")
    interface = source.__cuda_array_interface__
    address, readonly = interface["data"]
    shape = tuple(map(operator.index, interface["shape"]))
    dtype, strides = np.dtype(interface["typestr"]), interface.get("strides")
    if interface.get("mask") is not None:
        raise ValueError("a masked GPU array cannot become a tensor")
    if dtype != as_dtype(dtype) or any(stride % dtype.itemsize for stride in strides or ()):
        raise ValueError("the GPU array is byte-swapped, or its strides are not whole elements")
    device = backend.device_of(address) if math.prod(shape) else 0
    if device is None:
        raise ValueError("__cuda_array_interface__ gave an address that is not in a GPU's memory")
    stream = interface.get("stream")
    if stream == 0:
        raise ValueError("__cuda_array_interface__ does not allow stream 0, which is ambiguous")
    if stream not in (None, backend.stream):
        backend = backend_for(device)
        backend.order_streams(stream, backend.stream)
    steps = None if strides is None else [stride // dtype.itemsize for stride in strides]
    return borrowed(source, device, address, dtype, shape, steps, readonly)


def borrowed(
    lender: Any,
    device: int,
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: Any,
    readonly: bool,
) -> Tensor:
    if 0 in shape:
        return new(shape, dtype, device)
    below, span = 0, math.prod(shape)
    if strides is not None:
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
        below, span = -sum(min(reach, 0) for reach in reaches), 1 + sum(map(abs, reaches))
    backend: Any = backend_for(device)
    start = address - below * dtype.itemsize
    storage = backend.borrow(start, span * dtype.itemsize, dtype, lender, readonly)
    return view_of_storage(storage, dtype, below, shape, strides)
