"""NumPy's bin edges for a sample, and the limits that put each point between them.

NumPy itself makes the edges and judges the arguments, from a stand-in that holds only the sample's
extremes.
"""

from __future__ import annotations

import bisect
import builtins
import datetime
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ctensor._array.calling.types import Array, DType, Real
from ctensor._array.convert import as_array, is_plain
from ctensor._array.dispatch import call
from ctensor._array.tensor import TensorBase
from ctensor._array.views import reshaped
from ctensor._core.storage import backend_for
from ctensor._indexed.bounds import on_host

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Time: TypeAlias = datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64
Interval: TypeAlias = "Sequence[Real | Time] | Array | Tensor"
Ranges: TypeAlias = "Interval | Sequence[Interval | None] | None"
# Gives the lowest and highest coordinate of each of the axes that it is asked for.
Reach: TypeAlias = Callable[[list[int]], Sequence[Array]]

EXACT_IN_DOUBLE = 2**53
OWN_SEARCH = 1 << 12  # points from which the parallel search for extremes beats NumPy's


class AxisBins(NamedTuple):
    edges: Array  # rising
    # The numbers that the first and last edge were made from, and may have been rounded from.
    ends: tuple[Any, Any] | None = None
    # Whether 64-bit integers are rounded before they meet float edges, as in NumPy's functions.
    rounds: bool = False
    # The edges as they were listed. Beside a float such as `inf`, NumPy rounds the integers.
    listed: list[Any] | None = None
    right: bool = False  # a point on an inner edge belongs to the bin below it
    descends: bool = False  # the bins are numbered from the highest down
    zone: Any = None  # that of dates, whose edges are then in UTC


def is_real(dtype: DType) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def for_numpy(argument: Any) -> Any:
    """`bins` or `range` with ndarrays for tensors and for other libraries' arrays."""
    if isinstance(argument, TensorBase):
        return on_host(argument)
    if isinstance(argument, list | tuple):
        return [for_numpy(item) for item in argument]
    return argument if is_plain(argument) or isinstance(argument, str) else as_array(argument)


def reach_of(columns: Sequence[Tensor]) -> Reach:
    def reach(axes: list[int]) -> Sequence[Array]:
        chosen = [columns[axis] for axis in axes]
        if chosen[0].numel() == 0:
            return [np.empty(0)] * len(axes)
        vectors = [
            vector
            for vector in (reshaped(column, -1) for column in chosen)
            if vector is not None and vector.dtype.char in "fd"
        ]
        if len(vectors) == len(chosen) and len(vectors[0]) >= OWN_SEARCH:
            return list(np.array(backend_for(vectors[0].device).extremes(vectors)))
        return [np.array([on_host(call(end, x)) for end in (np.min, np.max)]) for x in chosen]

    return reach


def length_of(argument: Any) -> int | None:
    """How many entries `bins` or `range` has, unless it is a scalar."""
    is_sequence: bool = np.iterable(argument)
    return len(argument) if is_sequence else None


def has_histogram_form(bins: Any, range: Any) -> bool:
    """Whether a vector's arguments are `np.histogram`'s, not `np.histogramdd`'s lists of one."""
    return not any(length_of(given) == 1 for given in (bins, range))


def vector_axis(
    dtype: DType, bins: Any, range: Any, reach: Reach, rounds: bool = False
) -> AxisBins:
    """The bins of `np.histogram`, unless `bins` names an estimator."""
    is_count = np.ndim(bins) == 0
    stand_in = np.array(reach([0])[0] if is_count and range is None else [], dtype)
    edges = np.histogram_bin_edges(stand_in, bins, range)
    span = stand_in if range is None and not rounds else range
    return AxisBins(edges, ends_of(span) if is_count else None, rounds, as_listed(bins))


def as_listed(bins: Any) -> list[Any] | None:
    return list(bins) if isinstance(bins, list) else None


def ends_of(span: Any) -> tuple[Any, Any] | None:
    """NumPy widens a range whose ends are equal."""
    return None if span is None or len(span) == 0 or span[0] == span[1] else (span[0], span[1])


def integer_ends(span: Any) -> tuple[Any, Any] | None:
    ends = [np.asarray(end) for end in ends_of(span) or ()]
    return ends_of(ends) if all(end.dtype.kind in "iu" for end in ends) else None


def grid_axes(
    dtype: DType, count: int, bins: Any, range: Any, reach: Reach, rounds: bool = False
) -> list[AxisBins]:
    """The bins of `np.histogramdd`."""
    each = list(bins) if np.iterable(bins) else [bins] * count
    ranges: list[Any] = [None] * count if range is None else list(range)
    if len(each) != count or len(ranges) != count:
        np.histogramdd(np.empty((0, count)), each, ranges)  # raises
    open_ended = [k for k in builtins.range(count) if ranges[k] is None and np.ndim(each[k]) == 0]
    found = dict(zip(open_ended, reach(open_ended), strict=True)) if open_ended else {}
    axes = []
    for k in builtins.range(count):
        stand_in = np.array(found.get(k, []), dtype)[:, None]
        try:
            _, (edges,) = np.histogramdd(stand_in, [each[k]], [ranges[k]])
        except (TypeError, ValueError) as error:
            error.args = (str(error).replace("bins[0]", f"bins[{k}]"),)
            raise
        span = None if rounds or np.ndim(each[k]) else found.get(k, ranges[k])
        axes.append(AxisBins(edges, integer_ends(span), rounds, as_listed(each[k])))
    return axes


def can_bin_by(edges: Array) -> bool:
    """NumPy also lets edges pass that are not numbers, or that are NaN."""
    return is_real(edges.dtype) and edges.size > 0 and not np.isnan(edges).any()


def is_wide_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def is_beyond_doubles(numbers: Array) -> bool:
    """Whether there are finite numbers so large that doubles skip integers near them."""
    if numbers.dtype.kind in "iu":
        return max(-int(numbers.min(initial=0)), int(numbers.max(initial=0))) >= EXACT_IN_DOUBLE
    sizes = np.abs(numbers, dtype=np.float64)
    return bool(((sizes >= EXACT_IN_DOUBLE) & (sizes < np.inf)).any())


def as_doubles(edges: Array) -> Array:
    """A copy. Where long double is only as wide as double, a cast would keep its type code."""
    return np.array(edges, np.float64).view(np.float64)


def limits_for(axis: AxisBins, column: DType) -> Array:
    """The least double in each bin and then above them all; or edges that are 64-bit integers."""
    if is_wide_integer(column) and (limits := integer_limits(axis, column)) is not None:
        return limits
    starts = as_doubles(axis.edges)
    if axis.ends:
        low, high = (np.result_type(column, end, 0.0).type(end) for end in axis.ends)
        starts[0], starts[-1] = min(float(low), starts[1]), max(float(high), starts[-2])
    upper = slice(1 if axis.right else -1, None)  # the edges that close the bin below them
    starts[upper] = just_above(starts[upper])
    return starts


def unrounded_edges(axis: AxisBins, column: DType) -> Array:
    """The edges as the caller meant them, or integers that divide the points alike."""
    if axis.listed is not None:
        return np.array([as_number(edge) for edge in axis.listed], object)
    if (ends := integer_ends(axis.ends)) is None:
        return axis.edges
    return evenly_between(int(ends[0]), int(ends[1]), len(axis.edges) - 1, column, not axis.right)


def evenly_between(low: int, high: int, count: int, column: DType, upward: bool) -> Array:
    """The edges of `count` equal bins, each rounded up or down to an integer."""
    fits = np.iinfo(column).min <= low and high <= np.iinfo(column).max
    k: Array = np.arange(count + 1, dtype=np.uint64 if fits else object)
    step, rest = divmod(high - low, count)
    past = k * step + (k * rest + (count - 1) * upward) // count
    return (past + low % 2**64).view(column) if fits else past + low


def clipped(numbers: Array, low: int, high: int, dtype: DType) -> Array:
    """Integers, as a `dtype` that holds `low` and `high`. Their own need not."""
    own = np.iinfo(numbers.dtype)
    return np.clip(numbers, max(low, own.min), min(high, own.max)).astype(dtype, copy=False)


def integer_limits(axis: AxisBins, column: DType) -> Array | None:
    """The least integer in each bin and then the greatest in the last; None if doubles will do.

    A bin that starts above every integer of the dtype is marked by the lowest one.
    """
    edges, ends, rounds, *_ = axis
    rounds = rounds and edges.dtype.kind == "f"
    if (rounds and not ends) or not is_beyond_doubles(edges):
        return None
    numbers = edges if rounds else unrounded_edges(axis, column)
    first, last = map(as_number, ends or (numbers[0], numbers[-1]))
    extent = np.iinfo(column)
    reached = max(1, bisect.bisect(numbers[:-1], extent.max - axis.right, key=as_number))
    if rounds and (first > extent.max or last < extent.min or reached < len(edges) - 1):
        return None
    if first > extent.max or last < extent.min:
        return np.full(len(edges), np.inf)  # which no integer reaches
    first, last = max(first, extent.min), min(last, extent.max)
    low, high = math.ceil(first), math.floor(last)
    if rounds and isinstance(first, float):
        low = max(least_reaching(first), extent.min)
    if rounds and isinstance(last, float):
        high = min(-least_reaching(-last), extent.max)
    # A bin that starts above `high` must stay empty, unless only its edge's rounding put it there.
    ceiling = high if ends else extent.max
    limits = np.full(len(edges), extent.min, column)
    limits[0], limits[-1], inner = low, high, slice(1, reached)
    if numbers.dtype.kind in "iu":
        limits[inner] = clipped(numbers[inner], low, ceiling, column)
        if axis.right:
            limits[inner] += (numbers[inner] >= low) & (limits[inner] < ceiling)
    else:
        least: Any = least_reaching if rounds else least_above if axis.right else math.ceil
        starts = (max(edge, extent.min - axis.right) for edge in numbers[inner].tolist())
        limits[inner] = [min(max(least(edge), low), ceiling) for edge in starts]
    if reached < len(edges) - 1 and limits[reached - 1] == extent.min:  # one bin holds them all
        return np.where(np.arange(len(edges)) < reached, -np.inf, np.inf)
    return limits


def as_number(edge: Any) -> Any:
    """Python compares an integer with a float exactly."""
    return np.asarray(edge).item()


def just_above(edges: Array) -> Array:
    """The next doubles. Nothing lies above infinity, and nothing reaches NaN."""
    with np.errstate(all="ignore"):
        return np.where(edges == np.inf, np.nan, np.nextafter(edges, np.inf))


def least_above(edge: float) -> int:
    return math.floor(edge) + 1


def least_reaching(edge: float) -> int:
    """The least integer that is not below `edge` once it is rounded to a double."""
    halfway = (math.floor(math.nextafter(edge, -math.inf)) + math.ceil(edge)) // 2
    return halfway + (float(halfway) < float(edge))
