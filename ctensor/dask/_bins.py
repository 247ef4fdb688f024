"""Bins over a sample that is cut into chunks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from ctensor._array.calling.types import ArrayLike
from ctensor._array.convert import as_tensor, copy_of, point_labels
from ctensor._indexed.grid.bins import require_coordinates, require_usable
from ctensor._indexed.grid.edges import (
    Ranges,
    for_numpy,
    grid_axes,
    has_histogram_form,
    vector_axis,
)  # fmt: skip
from ctensor._indexed.grid.samples import (
    common_dtype,
    is_sequence_of_columns,
    require_matching_units,
    split_if_mixed,
)
from ctensor.dask._chunks import read_array

if TYPE_CHECKING:
    from dask.array import Array

    from ctensor._tensor import Tensor


class Bins:
    """`ctensor.Bins` over Dask arrays: an index for `ctensor.dask.aggregate`.

    `sample` is `(n, d)`, a sequence of `d` vectors, or one vector. Each axis needs its edges, or a
    count and a range, since finding the range would read the data.
    """

    __slots__ = ("_axes", "_axis_labels", "_columns", "_sizes")

    def __init__(self, sample: ArrayLike, bins: ArrayLike = 10, range: Ranges = None) -> None:
        require_matching_units(sample, bins, range)
        self._axis_labels = point_labels(sample)
        self._columns, is_vector = lazy_columns(sample)
        dtype, bins, range = common_dtype(self._columns), for_numpy(bins), for_numpy(range)
        require_coordinates(dtype)
        if isinstance(bins, str):
            raise ValueError(f"the estimator {bins!r} would read the whole sample; pass a count")
        if is_vector and has_histogram_form(bins, range):
            axes = [vector_axis(dtype, bins, range, refuse_to_read)]
        else:
            axes = grid_axes(dtype, len(self._columns), bins, range, refuse_to_read)
        require_usable(axes)
        self._axes = tuple(axis._replace(edges=axis.edges.copy()) for axis in axes)
        self._sizes = tuple(len(axis.edges) - 1 for axis in axes)

    @property
    def edges(self) -> tuple[Tensor, ...]:
        """The edges of each axis, as new tensors."""
        return tuple(copy_of(as_tensor(axis.edges)) for axis in self._axes)

    @property
    def size(self) -> int | tuple[int, ...]:
        """The number of bins; a tuple if there are several axes."""
        return self._sizes[0] if len(self._sizes) == 1 else self._sizes

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("ctensor.dask.Bins are an index for ctensor.dask.aggregate only")

    def __repr__(self) -> str:
        return f"dask.Bins(points={self._columns[0].shape[0]}, size={self.size})"


def lazy_columns(sample: Any) -> tuple[tuple[Array, ...], bool]:
    """The coordinates on each axis, and whether the sample was one vector."""
    sample = split_if_mixed(sample)
    if is_sequence_of_columns(sample):
        columns = tuple(map(read_array, sample))
        # Unknown lengths are NaN, which only their text makes equal.
        if any(x.ndim != 1 or str(x.shape) != str(columns[0].shape) for x in columns):
            shapes = ", ".join(str(column.shape) for column in columns)
            raise ValueError(f"coordinates must be vectors of one length, but have shapes {shapes}")
        return columns, False
    points = read_array(sample)
    if points.ndim == 1:
        return (points,), True
    if points.ndim != 2 or not points.shape[1] > 0:
        raise ValueError(f"a sample must have shape (n,) or (n, d), not {points.shape}")
    return tuple(points[:, axis] for axis in range(points.shape[1])), False


def refuse_to_read(axes: list[int]) -> NoReturn:
    raise ValueError(
        f"axis {axes[0]} needs a range or edges, since finding them would read the whole sample"
    )
