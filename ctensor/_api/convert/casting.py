"""Copies of a tensor in another dtype, memory order or device."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ctensor._array import nulls
from ctensor._array.calling.arguments import detached, read_order
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike, Casting, DeviceLike, DTypeLike, Order
from ctensor._array.convert import as_tensor, copy_of, is_plain
from ctensor._array.tensor import TensorBase
from ctensor._array.views import same_view
from ctensor._core.device import device as device_named
from ctensor._core.dtype import as_dtype

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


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
    tensor, dtype = as_tensor(x), as_dtype(dtype)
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
    return copy_of(as_tensor(a), None, None, read_order(order, "K"))


def clone(input: ArrayLike) -> Tensor:
    """A copy with its own storage, which keeps the order of the axes in memory."""
    return copy_of(as_tensor(input), None, None, "K")


def contiguous(self: Tensor, order: Literal["C", "F"] = "C") -> Tensor:
    """This tensor if it is row-major (with "F", column-major), otherwise a copy that is."""
    return self if self.is_contiguous(order) else copy_of(self, None, None, order)


def detach(input: ArrayLike) -> Tensor:
    """A view of the same elements. There is no autograd to detach from."""
    return same_view(as_tensor(detached(input)))


class no_grad(contextlib.ContextDecorator):
    """A `with` block or a decorator that changes nothing, since there is no autograd."""

    __module__ = "ctensor"

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass
