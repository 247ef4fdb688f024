"""Tensors from existing data, and copies of a tensor in another dtype, memory order or device."""

from __future__ import annotations

import contextlib
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from ctensor._api.exports import DLPACK_CUDA, DLPACK_CUDA_MANAGED
from ctensor._array import foreign, nulls, pytorch
from ctensor._array.calling.arguments import (
    detached,
    is_sealed,
    read_order,
    refuse_autograd,
    with_default_float,
)
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import (
    Array,
    ArrayLike,
    Casting,
    DeviceLike,
    DType,
    DTypeLike,
    Order,
)
from ctensor._array.convert import as_tensor as adopt
from ctensor._array.convert import assign, copy_of, is_plain, new, share, with_plain_scalars
from ctensor._array.dispatch import as_scalar
from ctensor._array.dlpack import array_over
from ctensor._array.tensor import TensorBase, is_scalar
from ctensor._array.views import same_view
from ctensor._core.device import device as device_named
from ctensor._core.dtype import as_dtype, get_default_dtype

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from ctensor._tensor import Tensor

__all__ = [
    "array", "as_tensor", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "astype",
    "cast", "clone", "copy", "detach", "from_dlpack", "from_numpy", "frombuffer", "fromfunction",
    "fromiter", "is_tensor", "no_grad", "tensor",
]  # fmt: skip

Result = TypeVar("Result")

LITERALS = (list, tuple, range, int, float, complex, np.generic)


def converted(
    tensor: Tensor,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    order: str = "K",
    copy: bool | None = None,
) -> Tensor:
    """`tensor` with these properties, copied always (True), if needed (None) or never (False)."""
    if copy:
        return copy_of(tensor, dtype, device, order)
    facts: list[object]
    if dtype is not None and as_dtype(dtype) != tensor.dtype:
        obstacle, facts = "its dtype is {}, not {}", [tensor.dtype, as_dtype(dtype)]
    elif device is not None and device_named(device) != tensor.device:
        obstacle, facts = "it is on {}, not {}", [tensor.device, device]
    elif order in "CF" and not tensor.is_contiguous(order):
        obstacle, facts = "it is not contiguous in order {}", [order]
    else:
        return tensor
    if copy is not None:
        raise ValueError(f"cannot share the memory without a copy: {obstacle.format(*facts)}")
    return copy_of(tensor, dtype, device, order)


@dialects
def astype(
    x: ArrayLike,
    dtype: DTypeLike,
    order: Order | None = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """A copy in `dtype`. With `copy=False`, the tensor itself if it already fits."""
    tensor, dtype = adopt(x), as_dtype(dtype)
    if tensor is not x and not is_plain(x):
        nulls.require_room(x, dtype)
    if casting != "unsafe" and not np.can_cast(tensor.dtype, dtype, casting):
        raise TypeError(f"cannot cast from {tensor.dtype} to {dtype} under the rule {casting!r}")
    return converted(tensor, dtype, device, read_order(order, "K"), True if copy else None)


def cast(input: ArrayLike, dtype: DTypeLike) -> Tensor:
    """MindSpore's `astype`, which copies only if the dtype differs."""
    return astype(input, dtype, copy=False)


def _names_device(value: object) -> bool:
    if isinstance(value, str):
        return value.startswith(("cpu", "cuda"))
    return isinstance(value, int) or type(value).__name__ == "device"


def to(
    self: Tensor,
    *targets: Tensor | DeviceLike | DTypeLike | None,
    device: DeviceLike | None = None,
    dtype: DTypeLike | None = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    """This tensor on a device, in a dtype, or like another tensor; a copy only if that differs."""
    switches = [target for target in targets if isinstance(target, bool)]
    target: Any
    for target in targets[: len(targets) - len(switches)]:
        if isinstance(target, TensorBase):
            device, dtype = target.device, target.dtype
        elif _names_device(target):
            device = target
        elif target is not None:
            dtype = target
    # PyTorch's positional switches are `non_blocking` and then `copy`.
    return converted(self, dtype, device, copy=True if copy or any(switches[1:]) else None)


def to_device(self: Tensor, device: DeviceLike, /, *, stream: None = None) -> Tensor:
    """This tensor if it is on `device`, otherwise a copy there."""
    if stream is not None:
        raise ValueError("to_device takes no stream; transfers run on ctensor's own")
    return converted(self, device=device_named(device))


def cpu(self: Tensor) -> Tensor:
    """This tensor if it is on the CPU, otherwise a copy there."""
    return copy_of(self, None, "cpu", "K") if self.is_cuda else self


def cuda(self: Tensor, device: DeviceLike | None = None, non_blocking: bool = False) -> Tensor:
    """This tensor on a GPU: the one named, or else the one it is on, or else the first."""
    if device is None:
        return self if self.is_cuda else converted(self, device="cuda:0")
    if device_named(device).type != "cuda":
        raise ValueError(f"expected a CUDA device, not {device!r}")
    return converted(self, device=device)


@dialects
def copy(a: ArrayLike, order: Order | None = "K", subok: bool = False) -> Tensor:
    """A copy in order C, F, A or K. K keeps the order of the axes in memory."""
    return copy_of(adopt(a), None, None, read_order(order, "K"))


def clone(input: ArrayLike) -> Tensor:
    """A copy with its own storage, which keeps the order of the axes in memory."""
    return copy_of(adopt(input), None, None, "K")


def contiguous(self: Tensor, order: Literal["C", "F"] = "C") -> Tensor:
    """This tensor if it is row-major (with "F", column-major), otherwise a copy that is."""
    return self if self.is_contiguous(order) else copy_of(self, None, None, order)


def detach(input: ArrayLike) -> Tensor:
    """A view of the same elements. There is no autograd to detach from."""
    return same_view(adopt(detached(input)))


class no_grad(contextlib.ContextDecorator):
    """A `with` block or a decorator that changes nothing, since there is no autograd."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


def with_dtype(x: ArrayLike, dtype: DTypeLike | None) -> Tensor:
    """`x` as a tensor of `dtype`, copied only if it has another. None keeps its own."""
    tensor = adopt(x)
    if dtype is None or tensor.dtype == dtype:
        return tensor
    converted = copy_of(tensor, dtype, order="K")
    return as_scalar(converted) if is_scalar(tensor) else converted


def as_floating(x: ArrayLike) -> Tensor:
    """`x` as a tensor, with booleans and integers turned into the default float."""
    tensor = adopt(x)
    return with_dtype(tensor, get_default_dtype()) if tensor.dtype.kind in "biu" else tensor


def at_least_single(tensor: Tensor) -> Tensor:
    """A float tensor, widened to float32 if exponentials would overflow its own dtype."""
    return with_dtype(tensor, np.float32) if tensor.itemsize < 4 else tensor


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
        np.frombuffer(
            typing.cast(Any, buffer), as_dtype(None) if dtype is None else dtype, count, offset
        )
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
