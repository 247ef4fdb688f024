"""The Tensor methods for shapes and views that are not also functions."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any, Final

from ctensor._api.shape import axes, joining, matrices, memory, reshaping, splitting
from ctensor._array.calling.arguments import is_sealed
from ctensor._array.calling.deriving import Function, as_method, derived
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike
from ctensor._array.convert import assign, copy_of
from ctensor._array.tensor import TensorBase, become, require_writable

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def _rebinding(name: str, view: Function) -> Function:
    def rebind(self: Tensor, *args: Any, **keywords: Any) -> Tensor:
        if is_sealed(self):
            require_writable(self)
        return become(self, view(self, *args, **keywords))

    return derived(view, rebind, f"Make this tensor the view that `{name}` gives. No data moves.")


def _copying(view: Function) -> Function:
    def copied(self: Tensor, *args: Any, **keywords: Any) -> Tensor:
        result = view(self, *args, **keywords)
        return copy_of(result) if result.storage() is self.storage() else result

    doc = f"The function `{view.__name__}`, but always a copy, as in PyTorch."
    return derived(view, copied, doc)


def _overwriting(function: Function) -> Function:
    def overwrite(self: Tensor, *args: Any, **keywords: Any) -> Tensor:
        assign(self, function(self, *args, **keywords))
        return self

    return derived(function, overwrite, f"`{function.__name__}` in place.")


@dialects(axis0="axis2")
def _swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Tensor:
    return axes.swapdims(a, axis1, axis2)


# A bound method pickles by its function's name, which for these would be another.
ndimension: Final = as_method(reshaping.ndim, 0)
nelement: Final = as_method(reshaping.numel, 0)
repeat_interleave: Final = as_method(joining.repeat, 2)
unbind: Final = as_method(splitting.unstack, 1)
diag: Final = _copying(matrices.diag)
fliplr: Final = _copying(axes.fliplr)
flipud: Final = _copying(axes.flipud)
rot90: Final = _copying(axes.rot90)
tril_: Final = _overwriting(matrices.tril)
triu_: Final = _overwriting(matrices.triu)
as_strided_: Final = _rebinding("as_strided", memory.as_strided)
squeeze_: Final = _rebinding("squeeze", dialects(reshaping.squeeze_where_possible))
swapaxes_: Final = _rebinding("swapaxes", _swapaxes)
swapdims_: Final = _rebinding("swapdims", axes.swapdims)
t_: Final = _rebinding("t", axes.t)
transpose_: Final = _rebinding("transpose", axes.swapdims)
unsqueeze_: Final = _rebinding("unsqueeze", reshaping.expand_dims)
set_shape = _rebinding("view", functools.partial(reshaping.reshape, copy=False))


def view_as(self: Tensor, other: ArrayLike) -> Tensor:
    """`view` with the shape of `other`."""
    return self.view(reshaping.shape(other))


def reshape_as(self: Tensor, other: ArrayLike) -> Tensor:
    """`reshape` to the shape of `other`."""
    return self.reshape(reshaping.shape(other))


def expand_as(self: Tensor, other: ArrayLike) -> Tensor:
    """`expand` to the shape of `other`."""
    return self.expand(reshaping.shape(other))


def resize_as_(self: Tensor, other: ArrayLike) -> Tensor:
    """`resize_` to the shape of `other`."""
    return self.resize_(reshaping.shape(other))


def is_set_to(self: Tensor, other: Tensor) -> bool:
    """Whether both have the same storage, offset, shape and strides."""
    if not isinstance(other, TensorBase):
        raise TypeError(f"is_set_to() takes a tensor, not {type(other).__name__}")
    place = operator.attrgetter("shape", "strides")
    same_start = self.storage() is other.storage() and self.data_ptr() == other.data_ptr()
    return same_start and place(self) == place(other)


def setflags(self: Tensor, write: bool | None = None) -> None:
    """Forbid writes through this tensor, or allow them again if its memory does."""
    if write is not None:
        memory.set_writable(self, write)


def fill_diagonal_(self: Tensor, fill_value: ArrayLike, wrap: bool = False) -> Tensor:
    """`fill_diagonal`, returning this tensor."""
    matrices.fill_diagonal(self, fill_value, wrap)
    return self
