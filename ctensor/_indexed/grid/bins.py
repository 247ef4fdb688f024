"""An index that is worked out from coordinates, a block at a time."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from ctensor._array.alignment import Labels
from ctensor._array.calling.types import Array, ArrayLike
from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.dispatch import call
from ctensor._array.views import same_view
from ctensor._indexed.bounds import on_host
from ctensor._indexed.grid.axes import Closed, find_axes, shown_edges, time_limits, time_reach
from ctensor._indexed.grid.binning import BinsBase
from ctensor._indexed.grid.edges import AxisBins, Ranges, ends_of, is_real, limits_for, reach_of
from ctensor._indexed.grid.samples import (
    labels_of_points,
    read_points,
    require_matching_units,
    require_one_shape,
)

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

PICKLE_VERSION = 1


class Bins(BinsBase):
    """Sort points into bins by their coordinates, for use as the index of `aggregate`.

    >>> bins = ct.Bins([0.5, 1.5, 1.7, 9.0], bins=2, range=(0, 2))
    >>> ct.aggregate(bins, [10.0, 1.0, 3.0, 99.0], "mean").tolist()
    [10.0, 2.0]

    sample: one vector, an array of shape `(n, d)`, or a sequence of `d` arrays of one shape. The
        coordinates may be real numbers, dates or durations.
    bins: the number of bins on every axis, or a list with a number or the bin edges for each axis.
        For one vector, also the edges themselves, or an estimator such as "auto". Edges may
        descend, and the bins are numbered in the order of the edges.
    range: a `(low, high)` pair or None for each axis; for one vector, also the pair itself. The
        default is from the lowest coordinate to the highest, and they must then be finite.
    closed: "left" makes a bin `[low, high)`, and the highest bin includes both its edges. "right"
        makes it `(low, high]`, and the lowest bin includes both. Left always means lower.

    `accumulate`, `scatter_into` and `Plan` take Bins too. Points outside the edges, NaN, NaT and
    masked points are skipped. With `closed="left"`, a point falls in the bin that `np.histogramdd`
    gives it, except that integers beyond 2^53 are never rounded.

    The edges are fixed when you make the Bins, but each call reads the sample again. The sample is
    copied only if it is masked, bfloat16, byte-swapped or unaligned. A pickle includes the sample.

    Dates are compared in the finer unit of the sample and the edges. An edge that this unit cannot
    hold, such as the year 9999 in nanoseconds, raises OverflowError.
    """

    __slots__ = ("_axis_labels", "_edges")
    __module__ = "ctensor"
    _axis_labels: Labels  # pandas' or xarray's labels of the points, which values must share
    _edges: tuple[tuple[Array, bool, Any], ...]  # the arguments of `shown_edges` for each axis

    def __new__(
        cls, sample: ArrayLike, bins: Any = 10, range: Ranges = None, *, closed: Closed = "left"
    ) -> Self:
        require_matching_units(sample, bins, range)
        labels = labels_of_points(sample)
        parts, zones, shown, is_vector = read_points(sample)
        columns = list(map(as_column, parts))

        def visible(k: int) -> Any:
            if shown is None:
                return columns[k]
            return as_column((parts[k] if is_dated(parts[k]) else on_host(columns[k]))[shown])

        def reach(axes: list[int]) -> Sequence[Array]:
            if is_dated(columns[axes[0]]):  # those are asked for one by one
                return [time_reach(visible(axes[0]))]
            return reach_of([visible(k) for k in axes])([at for at, _ in enumerate(axes)])

        def estimate(estimator: str, span: Any) -> AxisBins:
            return estimated_axis(visible(0), estimator, span)

        dtypes = [column.dtype for column in columns]
        axes = find_axes(dtypes, zones, is_vector, bins, range, closed, reach, estimate)
        self = cls._over(columns, axes, shown)
        self._axis_labels = labels
        return self

    @classmethod
    def _of_chunk(cls, parts: Sequence[Any], axes: Sequence[AxisBins]) -> Self:
        """Bins with these edges, over a part of their sample."""
        columns, _, shown, _ = read_points(tuple(parts))
        return cls._over(list(map(as_column, columns)), axes, shown)

    @classmethod
    def _over(
        cls, columns: Sequence[Any], axes: Sequence[AxisBins], shown: Array | None = None
    ) -> Self:
        """Bins that keep these edges, over tensors, or ndarrays of times, of any one shape."""
        limits = [
            (time_limits if is_dated(x) else limits_for)(axis, x.dtype)
            for x, axis in zip(columns, axes, strict=True)
        ]
        columns = [as_tensor(x.view(np.int64)) if is_dated(x) else x for x in columns]
        if shown is not None:
            first, limits[0] = moved_outside(columns[0], shown, limits[0])
            columns = [first, *columns[1:]]
        return cls._holding(columns, limits, [(x.edges, x.descends, x.zone) for x in axes])

    @classmethod
    def _holding(cls, columns: Sequence[Tensor], limits: Sequence[Array], edges: Any) -> Self:
        self = BinsBase.__new__(cls)
        self._install(columns, limits, [k for k, (_, descends, _) in enumerate(edges) if descends])
        self._edges = tuple(edges)
        return self

    @classmethod
    def _restore(cls, version: int, *state: Any) -> Self:
        """Pickles call this, so its name and arguments are a stored format.

        For each axis, `state` has the coordinates, with times as ticks; the limits, as `limits_for`
        defines them; and the rising edges, whether they were given descending, and their zone.
        """
        if version != PICKLE_VERSION:
            raise ValueError(f"these Bins have format {version}; they need a newer ctensor")
        columns, limits, edges = state
        require_one_shape(columns)
        if [np.shape(each) for each in limits] != [np.shape(rising) for rising, *_ in edges]:
            raise ValueError("the limits of these Bins do not match their edges")
        # Copies in this machine's byte order, since out-of-band pickling shares its buffers.
        limits = [each.astype(each.dtype.kind + "8") for each in limits]
        return cls._holding(columns, limits, [(np.array(first), *rest) for first, *rest in edges])

    @property
    def edges(self) -> tuple[Any, ...]:
        """The edges of each axis, as new tensors on the sample's device, or ndarrays of times."""
        device = self._coordinates[0].device
        return tuple(shown_edges(*axis, device) for axis in self._edges)

    @property
    def size(self) -> int | tuple[int, ...]:
        """The number of bins; a tuple if there are several axes."""
        return self._sizes[0] if len(self._sizes) == 1 else self._sizes

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("Bins hold no labels, and this call needs some; try Plan(bins)")

    def __reduce__(self) -> tuple[Any, ...]:
        state = PICKLE_VERSION, self._coordinates, self._limits, self._edges
        # Given the class method itself, cloudpickle would store its code.
        return operator.methodcaller("_restore", *state), (type(self),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        twin = self._holding(list(map(copy_of, self._coordinates)), self._limits, self._edges)
        twin._axis_labels = getattr(self, "_axis_labels", ())
        return twin

    def __sizeof__(self) -> int:
        sample = sum(column.__sizeof__() for column in self._coordinates)
        return object.__sizeof__(self) + sample + sum(edges.nbytes for edges, *_ in self._edges)

    def __repr__(self) -> str:
        first = self._coordinates[0]
        return f"Bins(points={first.numel()}, size={self.size}, device='{first.device}')"


def is_dated(column: Any) -> bool:
    return column.dtype.kind in "mM"


def as_column(part: Any) -> Any:
    """A private tensor for real numbers. Times stay an ndarray, and so does what is refused."""
    if part.dtype.name == "bfloat16":
        part = part.astype(np.float32)
    return same_view(as_tensor(part)) if is_real(part.dtype) else part


def estimated_axis(column: Tensor, estimator: str, range: Any, rounds: bool = False) -> AxisBins:
    edges = on_host(call(np.histogram_bin_edges, column, estimator, range))
    if range is None and not rounds and column.dtype.kind in "iu":
        range = reach_of([column])([0])[0]
    return AxisBins(edges, ends_of(range), rounds)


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
