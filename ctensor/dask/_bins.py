"""Bins over a sample that is cut into chunks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from ctensor._array.calling.types import ArrayLike
from ctensor._array.foreign import is_lazy
from ctensor._array.times import read_times
from ctensor._indexed.grid.axes import Closed, find_axes, shown_edges
from ctensor._indexed.grid.edges import Ranges
from ctensor._indexed.grid.samples import (
    Sample,
    is_sequence_of_columns,
    labels_of_points,
    require_matching_units,
    require_one_shape,
    split_if_mixed,
)
from ctensor.dask._chunks import lazy_zone, read_array

if TYPE_CHECKING:
    from dask.array import Array


class Bins:
    """Sort points in Dask arrays into bins, as an index for `ctensor.dask.aggregate`.

    sample: the points' coordinates. Pass one vector, an array of shape `(n, d)`, or a sequence of
        `d` arrays of the same shape.
    bins, range, closed: as in `ctensor.Bins`. Each axis needs either its bin edges, or a count
        and a range, because finding the range would read all the data.

    >>> x = da.arange(10.0, chunks=4)
    >>> bins = ct.dask.Bins(x, bins=2, range=(0, 10))
    >>> ct.dask.aggregate(bins, x, "max").compute()
    array([4., 9.])
    """

    __slots__ = ("_axes", "_axis_labels", "_columns", "_sizes")

    def __init__(
        self, sample: ArrayLike, bins: Any = 10, range: Ranges = None, *, closed: Closed = "left"
    ) -> None:
        require_matching_units(sample, bins, range)
        self._axis_labels = labels_of_points(sample)
        columns, zones, _, is_vector = lazy_columns(sample)
        dtypes = [column.dtype.newbyteorder("=") for column in columns]
        axes = find_axes(
            dtypes, zones, is_vector, bins, range, closed, refuse_to_read, refuse_to_estimate
        )
        self._columns, self._axes = tuple(columns), tuple(axes)
        self._sizes = tuple(len(axis.edges) - 1 for axis in axes)

    @property
    def edges(self) -> tuple[Any, ...]:
        """The edges of each axis, as new tensors, or ndarrays of times."""
        return tuple(shown_edges(axis.edges, axis.descends, axis.zone) for axis in self._axes)

    @property
    def size(self) -> int | tuple[int, ...]:
        """The number of bins; a tuple if there are several axes."""
        return self._sizes[0] if len(self._sizes) == 1 else self._sizes

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("ctensor.dask.Bins are an index for ctensor.dask.aggregate only")

    def __repr__(self) -> str:
        return f"dask.Bins(points={self._columns[0].size}, size={self.size})"


def lazy_columns(sample: Any) -> Sample:
    sample = split_if_mixed(sample)
    if is_sequence_of_columns(sample):
        columns, zones = zip(*map(with_zone, sample), strict=True)
        require_one_shape(columns)
        return Sample(list(columns), list(zones), None, False)
    points, zone = with_zone(sample)
    if points.ndim == 1:
        return Sample([points], [zone], None, True)
    if points.ndim != 2 or not points.shape[1] > 0:
        raise ValueError(f"a sample must have shape (n,) or (n, d), not {points.shape}")
    count = points.shape[1]
    return Sample([points[:, axis] for axis in range(count)], [zone] * count, None, False)


def with_zone(data: Any) -> tuple[Array, Any]:
    """Coordinates, and their time zone or None."""
    times = None if is_lazy(data) else read_times(data)
    return (read_array(times.array), times.zone) if times else (read_array(data), lazy_zone(data))


def refuse_to_estimate(estimator: str, _: object) -> NoReturn:
    raise ValueError(f"the estimator {estimator!r} would read the whole sample; pass a count")


def refuse_to_read(axes: list[int]) -> NoReturn:
    raise ValueError(
        f"axis {axes[0]} needs a range or edges, since finding them would read the whole sample; "
        "pass range= with a (low, high) for each axis, or the bin edges as bins="
    )
