"""An index that is worked out from coordinates, a block at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from ctensor._array.alignment import Labels
from ctensor._array.calling.types import Array, ArrayLike, DType
from ctensor._array.convert import as_tensor, copy_of, point_labels
from ctensor._array.dispatch import call
from ctensor._array.views import same_view
from ctensor._indexed.bounds import on_host
from ctensor._indexed.grid.binning import BinsBase
from ctensor._indexed.grid.edges import (
    AxisBins,
    Ranges,
    can_bin_by,
    ends_of,
    for_numpy,
    grid_axes,
    has_histogram_form,
    is_real,
    limits_for,
    reach_of,
    vector_axis,
)  # fmt: skip
from ctensor._indexed.grid.samples import common_dtype, read_sample, require_matching_units

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class Bins(BinsBase):
    """The bins that points fall in. It stands in for the index of `aggregate` and its kin.

    The arguments are `np.histogramdd`'s: `sample` is `(n, d)`, a sequence of `d` vectors, or one
    vector, which also takes `np.histogram`'s `bins` and `range`. Every point falls in the bin that
    NumPy gives it, except that integers beyond 2^53 are never rounded. Points outside the edges,
    NaN and masked points are skipped.

    The edges are fixed here. The sample is not copied, but read again by each call that uses it.
    Bins cannot be pickled or copied, but a `Plan` made of them can.
    """

    __slots__ = ("_axis_labels", "_edges")
    __module__ = "ctensor"
    _axis_labels: Labels  # pandas' or xarray's labels of the points, which values must share
    _edges: tuple[Array, ...]

    def __new__(cls, sample: ArrayLike, bins: ArrayLike = 10, range: Ranges = None) -> Self:
        require_matching_units(sample, bins, range)
        labels = point_labels(sample)
        parts, shown, is_vector = read_sample(sample)
        parts = [
            part.astype(np.float32) if part.dtype.name == "bfloat16" else part for part in parts
        ]
        for part in parts:
            require_coordinates(part.dtype)
        columns = [same_view(as_tensor(part)) for part in parts]
        visible = columns if shown is None else [as_tensor(on_host(x)[shown]) for x in columns]
        axes = find_axes(visible, is_vector, for_numpy(bins), for_numpy(range))
        require_usable(axes)
        self = cls._over(
            columns, [axis._replace(edges=np.array(axis.edges)) for axis in axes], shown
        )
        self._axis_labels = labels
        return self

    @classmethod
    def _over(
        cls, columns: Sequence[Tensor], axes: Sequence[AxisBins], shown: Array | None = None
    ) -> Self:
        """Bins that keep these edges, over coordinates that may have any one shape."""
        limits = [limits_for(axis, x.dtype) for x, axis in zip(columns, axes, strict=True)]
        if shown is not None:
            first, limits[0] = moved_outside(columns[0], shown, limits[0])
            columns = [first, *columns[1:]]
        self = BinsBase.__new__(cls)
        self._install(columns, limits)
        self._edges = tuple(axis.edges for axis in axes)
        return self

    @property
    def edges(self) -> tuple[Tensor, ...]:
        """The edges of each axis, as new tensors on the sample's device."""
        device = self._coordinates[0].device
        return tuple(copy_of(as_tensor(edges), device=device) for edges in self._edges)

    @property
    def size(self) -> int | tuple[int, ...]:
        """The number of bins; a tuple if there are several axes."""
        return self._sizes[0] if len(self._sizes) == 1 else self._sizes

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("Bins hold no labels, and this call needs some; try Plan(bins)")

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "Bins refer to their sample, and cannot be pickled or copied; keep Plan(bins), or make "
            "them again from the sample and their edges"
        )

    def __sizeof__(self) -> int:
        sample = sum(column.__sizeof__() for column in self._coordinates)
        return object.__sizeof__(self) + sample + sum(edges.nbytes for edges in self._edges)

    def __repr__(self) -> str:
        first = self._coordinates[0]
        return f"Bins(points={first.numel()}, size={self.size}, device='{first.device}')"


def require_coordinates(dtype: DType) -> None:
    if not is_real(dtype):
        hint = "; cast dates and their edges to one unit, then to int64" * (dtype.kind in "mM")
        raise TypeError(f"coordinates must be real numbers, not {dtype}{hint}")


def find_axes(columns: Sequence[Tensor], is_vector: bool, bins: Any, range: Any) -> list[AxisBins]:
    dtype, reach = common_dtype(columns), reach_of(columns)
    if is_vector and isinstance(bins, str):
        return [estimated_axis(columns[0], bins, range)]
    if is_vector and has_histogram_form(bins, range):
        return [vector_axis(dtype, bins, range, reach)]
    return grid_axes(dtype, len(columns), bins, range, reach)


def estimated_axis(column: Tensor, estimator: str, range: Any, rounds: bool = False) -> AxisBins:
    edges = on_host(call(np.histogram_bin_edges, column, estimator, range))
    if range is None and not rounds and column.dtype.kind in "iu":
        range = reach_of([column])([0])[0]
    return AxisBins(edges, ends_of(range), rounds)


def require_usable(axes: Sequence[AxisBins]) -> None:
    for k, (edges, *_) in enumerate(axes):
        if not is_real(edges.dtype):
            raise TypeError(f"the edges of axis {k} must be real numbers, not {edges.dtype}")
        if not can_bin_by(edges):
            raise ValueError(f"the edges of axis {k} must not be empty or hold NaN")


def moved_outside(column: Tensor, shown: Array, limits: Array) -> tuple[Tensor, Array]:
    """A copy of `column` whose masked points lie in no bin, and limits that leave room for them."""
    points = on_host(column)
    outside: Any = np.nan
    if limits.dtype.kind != "f":
        extent = np.iinfo(limits.dtype)
        if limits[0] == extent.min and limits[-1] == extent.max:
            if not (shown & (points == extent.min)).any():
                limits = np.maximum(limits, extent.min + 1)
            elif not (shown & (points == extent.max)).any():
                limits = np.append(limits[:-1], limits[-1] - 1)
            else:
                raise TypeError(f"bins that span all of {limits.dtype} cannot skip masked points")
        outside = extent.min if limits[0] > extent.min else extent.max
    moved = as_tensor(np.where(shown, points, outside))
    return copy_of(moved, device=column.device) if column.is_cuda else moved, limits
