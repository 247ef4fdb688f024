"""Tensors from existing data: lists, arrays, buffers and other libraries' tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ctensor._api.convert.casting import converted
from ctensor._array import foreign, nulls, pytorch
from ctensor._array.calling.arguments import (
    is_sealed,
    read_order,
    refuse_autograd,
    with_default_float,
)
from ctensor._array.calling.types import Array, ArrayLike, DeviceLike, DType, DTypeLike, Order
from ctensor._array.convert import as_tensor as adopt
from ctensor._array.convert import assign, is_plain, new, share
from ctensor._array.dlpack import array_over
from ctensor._array.exports import DLPACK_CUDA, DLPACK_CUDA_MANAGED
from ctensor._array.tensor import TensorBase
from ctensor._core.dtype import as_dtype
from ctensor._indexed.small import with_plain_scalars

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from ctensor._tensor import Tensor

Result = TypeVar("Result")

LITERALS = (list, tuple, range, int, float, complex, np.generic)


def _lives_on_gpu(data: Any) -> bool:
    if nulls.is_nullable(data):  # Arrow will not name the device of a column with nulls
        return False
    if hasattr(data, "__dlpack_device__"):
        return data.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_CUDA_MANAGED)
    return hasattr(data, "__cuda_array_interface__")


def _from_gpu(data: Any, copy: bool | None) -> Tensor:
    from ctensor._api.gpu.interop import from_device_object

    return from_device_object(data, False if copy is False else None)


def _torch_tensor(data: Any, copy: bool | None) -> Tensor | None:
    """A PyTorch tensor's values, including those that it refuses to hand to NumPy."""
    if not pytorch.is_tensor(data):
        return None
    if copy is False and (data.is_conj() or data.is_neg()):
        raise ValueError("cannot share a lazily conjugated or negated tensor; copy it instead")
    return (
        _from_gpu(pytorch.resolved(data), copy) if data.is_cuda else share(pytorch.values_of(data))
    )


def _holds_tensor(data: Any, depth: int = 32) -> bool:
    if isinstance(data, list | tuple):
        return depth > 0 and any(_holds_tensor(item, depth - 1) for item in data)
    return isinstance(data, TensorBase) or pytorch.is_tensor(data)


def _from_tensor_list(items: Any, dtype: DTypeLike | None) -> Tensor:
    """A list with tensors that NumPy cannot read: on a GPU, bfloat16 scalars, parameters."""
    parts = [asarray(item, dtype) for item in items]
    if len({part.shape for part in parts}) > 1:
        raise ValueError(f"the items have different shapes: {[part.shape for part in parts]}")
    result = new(
        (len(parts), *parts[0].shape),
        np.result_type(*[part.dtype for part in parts]),
        next((part.device for part in parts if part.is_cuda), None),
    )
    for position, (item, part) in enumerate(zip(items, parts, strict=True)):
        assign(result[position, ...], part if part.is_cuda else item)
    return result


def _from_literal(data: Any, dtype: DType | None) -> Tensor:
    try:
        given = with_plain_scalars(data, depth=2)
        values = np.array(given if is_plain(given) else foreign.with_nan(given, dtype), dtype)
    except (TypeError, RuntimeError):
        if not _holds_tensor(data):
            raise
        return _from_tensor_list(data, dtype)
    return adopt(with_default_float(values, data) if dtype is None else values)


def _borrow(data: Any, dtype: DType | None, copy: bool | None) -> Tensor:
    """A tensor over another library's array, sharing its memory where that is possible."""
    if not isinstance(data, np.ndarray):
        if (from_torch := _torch_tensor(data, copy)) is not None:
            return from_torch
        if _lives_on_gpu(data):
            return _from_gpu(data, copy)
        # NumPy would wrap SciPy's in a 0-d array of objects. Ours refuse through __array__.
        if hasattr(data, "tocsr") and not hasattr(data, "__array__"):
            raise TypeError("a SciPy sparse array needs ct.from_scipy(), or toarray() to be dense")
        if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
            data = array_over(data)
    if copy is False:
        if foreign.has_missing(data):
            raise ValueError("cannot share the memory: masked elements and nulls must become NaN")
        return share(np.asarray(data, copy=False))
    return adopt(np.asarray(data if is_plain(data) else foreign.with_nan(data, dtype), dtype))


def model_of(data: ArrayLike) -> Tensor:
    """A tensor with the shape, dtype, strides and device of `data`, whose values are not needed."""
    if is_plain(data) or pytorch.is_tensor(data) or _lives_on_gpu(data):
        return asarray(data)
    return asarray(foreign.split(data, mask_nulls=True, detach=True)[0])


def asarray(
    obj: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: Order | None = None,
    *,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`obj` as a tensor, copied only if needed. `copy=True` always copies; False never does.

    Masked elements and nulls become NaN, in a copy. ValueError if that would round an integer.
    """
    refuse_autograd(requires_grad)
    dtype = None if dtype is None else as_dtype(dtype)
    copy = None if copy is None else bool(copy)
    if isinstance(obj, TensorBase):
        result = adopt(obj)
        if copy is None and is_sealed(result):
            copy = True
    elif isinstance(obj, LITERALS):
        if copy is False:
            raise ValueError(f"cannot make a tensor from a {type(obj).__name__} without a copy")
        result, copy = _from_literal(obj, dtype), None
    else:
        result = _borrow(obj, dtype, copy)
    return converted(result, dtype, device, read_order(order, "K"), copy)


asanyarray = asarray


def array(
    object: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: Order | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: DeviceLike | None = None,
) -> Tensor:
    """A new tensor with a copy of `object`'s values and at least `ndmin` axes."""
    result = asarray(object, dtype, order, device=device, copy=copy)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def tensor(
    data: ArrayLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    *,
    requires_grad: bool = False,
) -> Tensor:
    """A new tensor with a copy of `data`'s values."""
    return asarray(data, dtype, device=device, copy=True, requires_grad=requires_grad)


def as_tensor(
    data: ArrayLike, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """`data` as a tensor, copied only if needed: PyTorch's name for `asarray`."""
    return asarray(data, dtype, device=device)


def ascontiguousarray(
    a: ArrayLike, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Tensor:
    """`a` as a row-major tensor with at least one axis, copied only if needed."""
    return array(a, dtype, copy=None, order="C", ndmin=1, device=device)


def asfortranarray(
    a: ArrayLike, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Tensor:
    """`a` as a column-major tensor with at least one axis, copied only if needed."""
    return array(a, dtype, copy=None, order="F", ndmin=1, device=device)


def from_numpy(array: Array) -> Tensor:
    """A tensor that shares an ndarray's memory. ValueError says why if that is impossible."""
    return share(array)


def from_dlpack(
    x: object, /, *, device: DeviceLike | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor over the memory of any object that has `__dlpack__`."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"{type(x).__name__} has no __dlpack__; try asarray instead")
    if isinstance(x, TensorBase):
        result = adopt(x).detach()
    elif (from_torch := _torch_tensor(x, copy)) is not None:
        result = from_torch
    elif _lives_on_gpu(x):
        result = _from_gpu(x, copy)
    elif foreign.hidden_in(x) is not None:  # DLPack has no masks
        result = _borrow(x, None, copy)
    else:
        result = (share if copy is False else adopt)(array_over(x))
    return converted(result, device=device, copy=copy)


def frombuffer(
    buffer: Buffer, dtype: DTypeLike | None = None, count: int = -1, offset: int = 0
) -> Tensor:
    """A vector that shares the memory of `buffer`, starting `offset` bytes in."""
    if isinstance(buffer, TensorBase):
        buffer = memoryview(buffer)
    return share(
        np.frombuffer(cast(Any, buffer), as_dtype(None) if dtype is None else dtype, count, offset)
    )


def fromiter(
    iter: Iterable[object], dtype: DTypeLike, count: int = -1, *, device: DeviceLike | None = None
) -> Tensor:
    """A vector of the first `count` values of an iterable, or of all of them."""
    return asarray(np.fromiter(iter, dtype, count), device=device)


def fromfunction(
    function: Callable[..., Result],
    shape: Sequence[int],
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    **keywords: object,
) -> Result:
    """`function` called with one tensor of coordinates for each axis of `shape`."""
    return function(*asarray(np.indices(shape, as_dtype(dtype)), device=device), **keywords)


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, TensorBase)
