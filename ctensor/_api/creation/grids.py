"""Coordinate grids, and NumPy's constructors that are written with square brackets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, Literal, TypeVar, overload

import numpy as np

from ctensor._api.creation.sources import asarray
from ctensor._api.shape.axes import broadcast_arrays
from ctensor._array.calling.arguments import viewable
from ctensor._array.calling.types import ArrayLike, DeviceLike, DTypeLike
from ctensor._array.convert import copy_of
from ctensor._array.dispatch import call

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Built = TypeVar("Built")


def _holds_arrays(items: Sequence[object]) -> bool:
    return len(items) > 1 and getattr(items[0], "ndim", 0) > 0


def meshgrid(
    *arrays: ArrayLike,
    copy: bool = True,
    sparse: bool = False,
    indexing: Literal["xy", "ij"] = "xy",
) -> tuple[Tensor, ...]:
    """One tensor of coordinates for each vector, over the grid that the vectors span.

    With "xy" the first two axes are swapped, as in a plot. PyTorch's default is "ij".
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    if len(arrays) == 1 and isinstance(arrays[0], list | tuple) and _holds_arrays(arrays[0]):
        raise TypeError(
            "meshgrid() of a list of vectors is ambiguous: write meshgrid(*vectors, indexing='ij') "
            "for PyTorch's grid, or meshgrid(concatenate(vectors)) for NumPy's single vector"
        )
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = tuple(
        viewable(array).reshape([-1 if d == axis else 1 for d in range(len(arrays))])
        for axis, array in zip(axes, arrays, strict=True)
    )
    if not sparse:
        grids = broadcast_arrays(*grids)
    return tuple(copy_of(grid) for grid in grids) if copy else grids


@overload
def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike = int,
    sparse: Literal[False] = False,
    *,
    device: DeviceLike | None = None,
) -> Tensor: ...
@overload
def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike = int,
    *,
    sparse: Literal[True],
    device: DeviceLike | None = None,
) -> tuple[Tensor, ...]: ...
def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike = int,
    sparse: bool = False,
    *,
    device: DeviceLike | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """A grid's coordinates along each axis: stacked, or if `sparse` a tuple that broadcasts."""
    if sparse:
        parts: tuple[np.ndarray, ...] = np.indices(dimensions, dtype, sparse=True)
        return tuple(asarray(part, device=device) for part in parts)
    return asarray(np.indices(dimensions, dtype), device=device)


class _Bracketed(Generic[Built]):
    def __init__(self, name: str, summary: str) -> None:
        self._build = getattr(np, name).__getitem__
        self.__doc__ = f"{summary}, as `numpy.{name}[...]` builds it. CPU only."

    def __getitem__(self, key: object) -> Built:
        return call(self._build, key)


mgrid: _Bracketed[Tensor] = _Bracketed("mgrid", "A dense grid from slices")
ogrid: _Bracketed[Tensor | tuple[Tensor, ...]] = _Bracketed(
    "ogrid", "A grid from slices, in parts that broadcast"
)
r_: _Bracketed[Tensor] = _Bracketed("r_", "Slices, numbers and tensors joined along the first axis")
c_: _Bracketed[Tensor] = _Bracketed("c_", "Slices and tensors joined as columns")
