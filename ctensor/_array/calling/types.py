"""The aliases that public signatures share.

Import them at run time, as any other name. `Tensor` itself lies a layer above, so import that
under `TYPE_CHECKING`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, SupportsIndex, TypeAlias, TypedDict, Union

import numpy as np
import numpy.typing as npt

from ctensor._core.device import DeviceLike as DeviceLike

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class SupportsDLPack(Protocol):
    """An array of another library, on any device."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


Array: TypeAlias = npt.NDArray[Any]
ArrayLike: TypeAlias = Union["Tensor", npt.ArrayLike, SupportsDLPack, Sequence["ArrayLike"]]
# A 0-d tensor, such as `t.max()`, serves wherever a number does.
Scalar: TypeAlias = Union[complex, np.number[Any], np.bool_, "Tensor"]
Real: TypeAlias = Union[float, np.integer[Any], np.floating[Any], np.bool_, "Tensor"]

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = npt.DTypeLike
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Axis: TypeAlias = SupportsIndex
Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Order: TypeAlias = Literal["C", "F", "A", "K", "c", "f", "a", "k"]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

# What can be written into; `out=` also takes None, for a new tensor.
Target: TypeAlias = Union["Tensor", Array]
Out: TypeAlias = Target | None
OutPair: TypeAlias = Sequence[Target] | None


class UfuncOptions(TypedDict, total=False):
    """The keywords of every NumPy ufunc, other than `out`."""

    where: ArrayLike
    casting: Casting
    order: Order
    dtype: DTypeLike | None
    subok: bool
    signature: str | tuple[DTypeLike | None, ...]
