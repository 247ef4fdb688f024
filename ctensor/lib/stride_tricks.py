"""`numpy.lib.stride_tricks` for tensors."""

from __future__ import annotations

import math as _math
import typing as _typing

from ctensor._api.axes import sliding_window_view
from ctensor._api.memory import as_strided as _as_strided_in_elements
from ctensor._array.convert import as_tensor as _as_tensor
from ctensor._array.views import same_view as _same_view

if _typing.TYPE_CHECKING:
    from collections.abc import Sequence

    from ctensor._array.calling.types import ArrayLike
    from ctensor._tensor import Tensor

__all__ = ["as_strided", "sliding_window_view"]


def as_strided(
    x: ArrayLike,
    shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    subok: bool = False,
    writeable: bool = True,
) -> Tensor:
    """A view with strides in bytes, as in NumPy. ValueError if it would leave the storage."""
    tensor = _as_tensor(x)
    if shape is None:
        shape = tensor.shape
    if strides is None:  # NumPy keeps the strides, or for contiguous data derives them anew
        if tensor.is_contiguous():
            dense = [_math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            strides = [step * tensor.itemsize for step in dense]
        else:
            strides = tensor.strides
    if any(stride % tensor.itemsize for stride in strides):
        raise ValueError(f"strides {strides} are not multiples of the item size, {tensor.itemsize}")
    steps = [stride // tensor.itemsize for stride in strides]
    view = _as_strided_in_elements(tensor, shape, steps)
    return _same_view(view, not writeable)


def __dir__() -> list[str]:
    return list(__all__)
