"""A tensor's place in its storage: arbitrary views, rebinding, resizing and overlap."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.calling.arguments import is_sealed, only_sizes, viewable
from ctensor._array.calling.types import Array, ArrayLike, DeviceLike, Order, ShapeLike
from ctensor._array.convert import as_tensor, assign, new, unmask
from ctensor._array.tensor import TensorBase, become, is_readonly, is_scalar, require_writable
from ctensor._array.views import resize, same_view, view_of_storage
from ctensor._core.storage import Storage

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = ["as_strided", "may_share_memory", "shares_memory", "view_as_complex", "view_as_real"]


def as_strided(
    input: ArrayLike, size: ShapeLike, stride: ShapeLike | None, storage_offset: int | None = None
) -> Tensor:
    """Any view of the storage, with strides and offset in elements. Its whole extent is checked."""
    tensor = same_view(viewable(input))
    offset = tensor.storage_offset() if storage_offset is None else storage_offset
    return view_of_storage(
        tensor.storage(), tensor.dtype, offset, size, stride, is_readonly(tensor)
    )


def set_(
    self: Tensor,
    source: Storage | Tensor | None = None,
    storage_offset: int | None = None,
    size: ShapeLike | None = None,
    stride: ShapeLike | None = None,
) -> Tensor:
    """Make this tensor a view of `source`, a Storage or a tensor; with no source, empty it.

    Offset and strides count elements. If the view does not fit, nothing changes.
    """
    if is_sealed(self):
        require_writable(self)
    if size is None and stride is not None:
        raise TypeError("set_() needs a size to go with the stride")
    if source is None:
        source = Storage(0, self.dtype, self.device)
    if not isinstance(source, Storage | TensorBase):
        raise TypeError(f"the source must be a Storage or a tensor, not {type(source).__name__}")
    if source.dtype != self.dtype and source is not self.storage():
        raise TypeError(f"cannot set a tensor of {self.dtype} to a source of {source.dtype}")
    if source.device != self.device:
        raise ValueError(f"cannot set a tensor on {self.device} to a source on {source.device}")
    if isinstance(source, Storage):
        offset = 0 if storage_offset is None else storage_offset
        if size is None:
            size = max(source.nbytes // self.itemsize - offset, 0)
        readonly = source is self.storage() and is_readonly(self)
        view = view_of_storage(source, self.dtype, offset, size, stride, readonly)
    else:
        source = same_view(source)
        if size is None:
            size, stride = source.shape, source.stride()
        view = as_strided(source, size, stride, source.storage_offset() + (storage_offset or 0))
    become(self, view)
    return self


def resize_(self: Tensor, *sizes: ShapeLike, size: ShapeLike | None = None) -> Tensor:
    """Change the shape and the element count in place, reading the storage in row-major order.

    Growing past the storage moves this tensor alone to a new one, padded with zeros.
    """
    return resize(self, only_sizes(sizes, size))


def resize_method(self: Tensor, *sizes: ShapeLike, refcheck: bool = True) -> None:
    """NumPy's in-place resize: keep the leading elements in memory, and pad with zeros.

    If the count changes, this tensor moves to a new storage and its views keep the old one.
    """
    old = same_view(self)
    require_writable(old)
    order: Order = "C" if old.is_contiguous() else "F"
    if not old.is_contiguous(order):
        raise ValueError("cannot resize a tensor that is not contiguous; call contiguous() first")
    shape = only_sizes(sizes)
    resized = new(shape, old.dtype, old.device, zeroed=True, fortran=order == "F")
    if resized.size == old.size:
        resized = old.reshape(shape, order=order)
    else:
        kept = min(resized.size, old.size)
        assign(resized.ravel(order)[:kept], old.ravel(order)[:kept])
    become(self, resized)


def set_writable(tensor: Tensor, writable: bool) -> None:
    """Forbid writes through this tensor, or allow them again if its memory does."""
    if not writable:
        become(tensor, same_view(tensor, True))
        return
    old = same_view(tensor)
    view = view_of_storage(old.storage(), old.dtype, old.storage_offset(), old.shape, old.stride())
    if is_readonly(view):
        raise ValueError("cannot make this tensor writable, because its memory is read-only")
    become(tensor, view)


def view_as_real(input: ArrayLike) -> Tensor:
    """The view of a complex tensor as floats, with a last axis for real and imaginary part."""
    tensor = viewable(input)
    if tensor.dtype.kind != "c":
        raise TypeError(f"expected a complex tensor, not {tensor.dtype}")
    return tensor[..., None].view(np.finfo(tensor.dtype).dtype)


def view_as_complex(input: ArrayLike) -> Tensor:
    """The view of floats as complex numbers; the last axis holds real and imaginary part."""
    tensor = as_tensor(input)
    if tensor.dtype not in (np.float32, np.float64):
        raise TypeError(f"expected a float32 or float64 tensor, not {tensor.dtype}")
    if tensor.shape[-1:] != (2,):
        raise ValueError(f"the last axis must have size 2, but the shape is {tensor.shape}")
    return tensor.view(np.result_type(tensor.dtype, np.complex64))[..., 0]


def complex_part(tensor: Tensor, part: int) -> Tensor:
    """The view of the real (0) or the imaginary (1) parts of a complex tensor."""
    tensor = same_view(tensor)
    dtype = np.finfo(tensor.dtype).dtype
    strides = [2 * step for step in tensor.stride()]
    offset = 2 * tensor.storage_offset() + (part if tensor.size else 0)
    view = view_of_storage(
        tensor.storage(), dtype, offset, tensor.shape, strides, is_readonly(tensor)
    )
    return view[()] if is_scalar(tensor) else view


def _addresses(data: ArrayLike) -> tuple[DeviceLike, Array]:
    """The device, and an ndarray with the same addresses, which must never be read."""
    if not isinstance(data, TensorBase) or not data.is_cuda:
        return "cpu", np.asarray(unmask(data)[0])
    data = same_view(data)
    interface = {
        "version": 3,
        "data": (data.data_ptr() or 1, True),
        "shape": data.shape,
        "strides": data.strides,
        "typestr": f"|V{data.itemsize}",
    }
    return data.device, np.asarray(SimpleNamespace(__array_interface__=interface))


def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: int = -1) -> bool:
    """Whether some element lies in both. With `max_work=0`, only their bounds are compared."""
    (first_device, first), (second_device, second) = _addresses(a), _addresses(b)
    overlap: Any = np.shares_memory if max_work else np.may_share_memory
    return bool(first_device == second_device and overlap(first, second, max_work))


def may_share_memory(a: ArrayLike, b: ArrayLike, /, max_work: int | None = None) -> bool:
    """Whether the address ranges meet: quick, and True for some views that only interleave."""
    return shares_memory(a, b, max_work or 0)
