"""Gives the kernels a grid that they can work on: float32 or float64, with one axis of channels.

Any other grid is staged in a copy. If the points are few, only their stencils' nodes are copied.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from ctensor._array import foreign
from ctensor._array.calling.types import Array, DType
from ctensor._array.convert import (
    as_array,
    as_tensor,
    copy_of,
    is_plain,
    new,
    share,
    writable_target,
)
from ctensor._array.tensor import TensorBase
from ctensor._array.views import reinterpreted, reshaped
from ctensor._core.device import device as Device
from ctensor._core.dtype import as_dtype
from ctensor._core.grid import GridCall
from ctensor._core.overflow import Deferred
from ctensor._indexed.excerpts import Excerpt
from ctensor._indexed.grid.geometry import KERNEL_DTYPES, Derivative, Geometry, Points
from ctensor._indexed.request import operand
from ctensor._indexed.scatter import write_changes

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

# A private tensor; or an ndarray that no tensor can share, being byte-swapped or unaligned.
Grid: TypeAlias = "Tensor | Array"
AnyGrid = TypeVar("AnyGrid", bound=Grid)

PATCH_COST = 32  # of one node of a patch, in nodes copied with the whole grid


def readable_grid(given: object, device: Device) -> tuple[Grid, Array | None]:
    """The grid, and its mask if that hides anything."""
    if isinstance(given, TensorBase) or device.type != "cpu":
        return operand(given, device), None
    array, hidden = (as_array(given), None) if is_plain(given) else foreign.split(given)
    try:
        return share(array), hidden
    except ValueError:
        return array, hidden


def writable_grid(given: object) -> Grid:
    if isinstance(given, TensorBase):
        return writable_target(given)
    try:  # adding to a masked node leaves it masked
        is_masked = foreign.hidden_in(given) is not None
        array = np.asarray(given) if is_masked else foreign.target_array(given)
    except TypeError:
        if not isinstance(given, int | tuple | list):
            raise
        raise TypeError(
            "deposit adds in place, so the grid must be a Tensor or an ndarray, "
            f"not {type(given).__name__}; make one with np.zeros(shape)"
        ) from None
    try:
        tensor = share(array)
    except ValueError:
        writable_target(array.squeeze()[..., None].view(np.uint8))  # raises what the array would
        return array
    return writable_target(tensor)


def dtype_of(grid: Grid) -> DType:
    return grid.dtype if isinstance(grid, TensorBase) else as_dtype(grid.dtype.newbyteorder("="))


class Staged:
    """A kernel's `call` on a grid. Its `nodes` are a view of the grid itself, or else of `copy`.

    real_only: leave out the imaginary parts. in_float64: work in such a copy, whatever the grid.
    hidden: the grid's mask, under which the copy holds NaN.
    """

    def __init__(
        self,
        grid: Grid,
        points: Points,
        geometry: Geometry,
        rows: Tensor,
        derivatives: Sequence[Derivative],
        *,
        real_only: bool = False,
        depositing: bool = False,
        in_float64: bool = False,
        hidden: Array | None = None,
    ) -> None:
        dims = points.dims
        self.grid, self.hidden = grid, hidden
        self.copy: Tensor | None = None
        self.in_patches = False
        nodes = None
        if isinstance(grid, TensorBase) and hidden is None and not in_float64:
            nodes = as_rows(grid, dims, real_only)
        if nodes is None:
            self.sizes = tuple(grid.shape[:dims])
            patches = (points.length, *(geometry.order + 1,) * dims)
            are_few = PATCH_COST * math.prod(patches) < math.prod(self.sizes) and grid.size > 0
            self.in_patches = are_few and not rows.is_cuda
            if are_few and rows.is_cuda and not depositing and grid.dtype.kind != "c":
                nodes = with_channels(grid, dims)  # the GPU's kernel makes its own patches
        if nodes is None:
            dtype = computable(dtype_of(grid))
            if in_float64 or (depositing and self.in_patches):
                dtype = np.promote_types(dtype, np.float64)
            if self.in_patches:
                self.copy = new((*patches, *grid.shape[dims:]), dtype, zeroed=True)
            else:
                self.copy = Excerpt(grid).read(dtype)
            nodes = dense_rows(self.copy, dims + self.in_patches, real_only)
        self.nodes = nodes
        sizes, masked = self.sizes if self.in_patches else None, masked_points(points, rows.device)
        self.call = GridCall(nodes, points.parts, geometry, rows, masked, sizes, derivatives)

    def load(self) -> None:
        """Before an interpolation. A deposit's patches start from 0."""
        if self.in_patches:
            places, present = self.patch_places()
            key = tuple(places[:, present])
            nodes = np.asarray(self.grid)[key]
            if self.hidden is not None:
                nodes = np.where(self.hidden[key], nan_of(nodes.dtype), nodes)
            np.asarray(self.copy)[present] = nodes
        elif self.hidden is not None:
            copy = np.asarray(self.copy)
            np.copyto(copy, nan_of(copy.dtype), where=self.hidden)

    def remember(self) -> Tensor | None:
        """Before a deposit: a whole copy as it is now, so that `store` can tell what changed."""
        return None if self.copy is None or self.in_patches else copy_of(self.copy)

    def store(self, before: Tensor | None) -> bool:
        """After a deposit. Returns whether a node overflowed."""
        if self.copy is None:
            return False
        with Deferred() as errors:
            if before is None:
                self.add_patches()
            else:
                write_changes(Excerpt(self.grid), before, self.copy)
        return errors.overflowed

    def add_patches(self) -> None:
        """Each node's shares are summed in double precision, and then rounded once."""
        grid, shares = np.asarray(self.grid), np.asarray(self.copy)
        places, present = self.patch_places()
        present &= (shares != 0).any(axis=tuple(range(present.ndim, shares.ndim)))
        flat = np.ravel_multi_index(tuple(places[:, present]), self.sizes)
        distinct, numbers = np.unique(flat, return_inverse=True)
        key = np.unravel_index(distinct, self.sizes)
        sums = grid[key].astype(shares.dtype)
        np.add.at(sums, numbers, shares[present])
        grid[key] = sums

    def patch_places(self) -> tuple[Array, Array]:
        """Each patch node's index on each axis of the grid, and whether the grid has that node."""
        stencils = self.call.stencils()
        dims, _, width = stencils.shape
        steps = np.indices((width,) * dims)
        places = np.stack([stencils[axis][:, steps[axis]] for axis in range(dims)])
        return places, np.asarray((places >= 0).all(axis=0))


def masked_points(points: Points, device: Device) -> Tensor | None:
    return None if points.shown is None else copy_of(as_tensor(~points.shown), None, device)


def nan_of(dtype: DType) -> complex:
    return complex(math.nan, math.nan) if dtype.kind == "c" else math.nan


def floating(dtype: DType) -> DType:
    """What an interpolation of such nodes gives."""
    return np.dtype(np.float64) if dtype.kind in "biu" else dtype


def computable(dtype: DType) -> DType:
    dtype = floating(dtype)
    return dtype if dtype.itemsize > 2 else np.dtype(np.float32)


def part_dtype(dtype: DType) -> DType:
    return KERNEL_DTYPES[dtype.itemsize == 16] if dtype.kind == "c" else dtype


def as_reals(grid: AnyGrid, real_only: bool) -> AnyGrid:
    """A view in which complex numbers have their parts along one more axis, or only the first."""
    if grid.dtype.kind != "c":
        return grid
    if isinstance(grid, TensorBase):
        parts: Any = reinterpreted(grid[..., None], part_dtype(grid.dtype))
    else:
        parts = grid[..., None].view(grid.real.dtype)
    return parts[..., 0] if real_only else parts


def as_rows(tensor: Tensor, leading: int, real_only: bool = False) -> Tensor | None:
    """A view with one axis of real channels after the `leading` ones, if there is such a view."""
    tensor = as_reals(tensor, real_only)
    return with_channels(tensor, leading) if tensor.dtype in KERNEL_DTYPES else None


def with_channels(tensor: Any, leading: int) -> Tensor | None:
    shape = tuple(tensor.shape)
    return reshaped(tensor, (*shape[:leading], math.prod(shape[leading:])))


def dense_rows(tensor: Tensor, leading: int, real_only: bool = False) -> Tensor:
    rows = as_rows(tensor, leading, real_only)
    assert rows is not None
    return rows
