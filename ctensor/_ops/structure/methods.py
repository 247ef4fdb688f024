"""The Tensor methods for shapes, conversion and printing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ctensor._base.views import reversed_axes, same_view
from ctensor._ops.structure import axes, casting, memory, printing, reshaping
from ctensor._ops.structure.arguments import on_host

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def _only_element(tensor: Tensor, kind: str) -> Any:
    if tensor.numel() != 1:
        raise TypeError(
            f"only a tensor with one element converts to {kind}, but the shape is {tensor.shape}"
        )
    return on_host(tensor).item()


class StructureMethods:
    __slots__ = ()

    astype = casting.astype
    clone = casting.clone
    contiguous = casting.contiguous
    cpu = casting.cpu
    cuda = casting.cuda
    detach = casting.detach
    to = casting.to
    to_device = casting.to_device

    flatten = reshaping.flatten_method
    ravel = reshaping.ravel
    reshape = reshaping.reshape_method
    squeeze = reshaping.squeeze
    unsqueeze = reshaping.expand_dims
    view = reshaping.view

    expand = axes.expand
    permute = axes.permute
    swapaxes = axes.swapaxes
    t = axes.t
    transpose = axes.transpose_method
    T = property(reversed_axes)
    mT = property(axes.matrix_transpose)

    as_strided = memory.as_strided
    resize_ = memory.resize_
    set_ = memory.set_

    __repr__ = printing.to_repr
    __str__ = printing.to_str
    __format__ = printing.to_format

    def copy(self: Any, order: str | None = "C") -> Tensor:
        """A copy in order C, F, A or K."""
        return casting.copy(self, order or "C")

    def tolist(self: Any) -> Any:
        """The elements as nested lists of Python numbers."""
        return on_host(self).tolist()

    def item(self: Any) -> Any:
        """One element as a Python number."""
        return on_host(self).item()

    def __bool__(self: Any) -> bool:
        return bool(on_host(self))

    def __int__(self: Any) -> int:
        return int(_only_element(self, "int"))

    def __float__(self: Any) -> float:
        return float(_only_element(self, "float"))

    def __complex__(self: Any) -> complex:
        return complex(_only_element(self, "complex"))

    def __index__(self: Any) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only a 0-d integer tensor can be used as an integer")
        return on_host(self).item()

    def __iter__(self: Any) -> Iterator[Tensor]:
        if self.ndim == 0:
            raise TypeError("iteration over a 0-d tensor")
        return map(same_view(self).__getitem__, range(len(self)))
