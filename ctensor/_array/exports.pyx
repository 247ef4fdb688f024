"""The protocols through which other libraries borrow a tensor's memory."""

from ctensor._array.tensor cimport TensorBase, alias, new_array, steady
from ctensor._core.abi cimport BFLOAT16
from ctensor._core.layout cimport count_of

import sys

import numpy as np

from ctensor._array.convert import copy_of
from ctensor._array.dlpack import capsule_of
from ctensor._array.tensor import lend_storage

DLPACK_CPU = 1
DLPACK_CUDA = 2
DLPACK_CUDA_MANAGED = 13


cdef bint steps_backwards(TensorBase tensor) noexcept:
    for d in range(tensor.layout.ndim):
        if tensor.layout.strides[d] < 0 and tensor.layout.shape[d] > 1:
            return count_of(&tensor.layout) > 0
    return False


cdef bint called_by_pytorch() except -1:
    """DLPack gives a consumer no way to say what it can take. Compiled code adds no frame."""
    return sys._getframe().f_globals.get("__name__") == "torch.utils.dlpack"


def numpy(TensorBase self not None, *, force=False):
    """An ndarray that shares this tensor's memory. With `force`, a GPU tensor is copied."""
    if force and not steady(self).memory.backend.is_host:
        return new_array(copy_of(self, None, "cpu", "K"))
    return new_array(self)


def as_array(TensorBase self not None, dtype=None, copy=None):
    return np.array(new_array(self), dtype=dtype, copy=copy)


def array_interface(TensorBase self not None):
    if not steady(self).memory.backend.is_host or self.layout.dtype == BFLOAT16:
        raise AttributeError(f"{self.dtype} on {self.device} has no __array_interface__")
    array = new_array(lend_storage(self))
    return {**array.__array_interface__, "__ref": array}


def dlpack(TensorBase self not None, *, stream=None, max_version=None, dl_device=None, copy=None):
    self = steady(self)
    if not copy and steps_backwards(self) and called_by_pytorch():
        raise BufferError(
            "PyTorch cannot take negative strides, and would abort; call contiguous() first"
        )
    options = dict(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)
    if not self.memory.backend.is_host:
        return self.memory.backend.export_dlpack(alias(self), **options)
    if self.is_scalar and self.readonly and max_version is None and copy is None:
        # The old protocol cannot mark memory read-only, and a scalar is a copy already.
        return capsule_of(new_array(copy_of(self)), stream=stream)
    # NumPy 2.0 knows only `stream`, so there the copy is made here.
    stays = dl_device is None or dl_device == dlpack_device(self)
    if copy and stays and np.__version__.startswith("2.0."):
        return capsule_of(new_array(copy_of(self)), stream=stream)
    given = {name: value for name, value in options.items() if value is not None}
    return capsule_of(new_array(self), **given)


def dlpack_device(TensorBase self not None):
    if steady(self).memory.backend.is_host:
        return DLPACK_CPU, 0
    return DLPACK_CUDA, self.device.index
