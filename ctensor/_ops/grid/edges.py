"""NumPy's bin edges for a sample, and the limits that put each point where NumPy would.

NumPy itself makes the edges and judges the arguments, from a stand-in that holds only the sample's
extremes.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ctensor._base.bounds import on_host
from ctensor._base.convert import as_array, is_plain
from ctensor._base.dispatch import call
from ctensor._base.tensor import TensorBase
from ctensor._base.views import reshaped
from ctensor._cpu.grid.extremes import extremes
from ctensor._ops.calling.types import Array, ArrayLike, DType, Real

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Interval: TypeAlias = "Sequence[Real] | Array | Tensor"
Ranges: TypeAlias = "Interval | Sequence[Interval | None] | None"
# Gives the lowest and highest coordinate of each of the axes that it is asked for.
Reach: TypeAlias = Callable[[list[int]], Sequence[Array]]

EXACT_IN_DOUBLE = 2**53
OWN_SEARCH = 1 << 12  # points from which the parallel search for extremes beats NumPy's


class AxisBins(NamedTuple):
    edges: Array
    # The integers that stand for the first and last edge, which may have been rounded.
    ends: tuple[int, int] | None = None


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
            if vector is not None and vector.dtype.char in "fd" and not vector.is_cuda
        ]
        if len(vectors) == len(chosen) and len(vectors[0]) >= OWN_SEARCH:
            return list(extremes([*vectors]))
        return [np.array([on_host(call(end, x)) for end in (np.min, np.max)]) for x in chosen]

    return reach


def length_of(argument: Any) -> int | None:
    """How many entries `bins` or `range` has, unless it is a scalar."""
    is_sequence: bool = np.iterable(argument)
    return len(argument) if is_sequence else None


def has_histogram_form(bins: Any, range: Any) -> bool:
    """Whether a vector's arguments are `np.histogram`'s, not `np.histogramdd`'s lists of one."""
    return not any(length_of(given) == 1 for given in (bins, range))


def vector_axis(dtype: DType, bins: Any, range: Any, reach: Reach) -> AxisBins:
    """The bins of `np.histogram`, unless `bins` names an estimator."""
    needs_reach = range is None and np.ndim(bins) == 0
    stand_in = np.array(reach([0])[0] if needs_reach else [], dtype)
    edges = np.histogram_bin_edges(stand_in, bins, range)
    return AxisBins(edges, integer_ends(range) if np.ndim(bins) == 0 else None)


def integer_ends(range: Any) -> tuple[int, int] | None:
    if range is None or any(np.asarray(end).dtype.kind not in "iu" for end in range):
        return None
    return int(range[0]), int(range[1])


def grid_axes(dtype: DType, count: int, bins: Any, range: Any, reach: Reach) -> list[AxisBins]:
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
        axes.append(AxisBins(edges))
    return axes


def can_bin_by(edges: Array) -> bool:
    """NumPy also lets edges pass that are not numbers, or that are NaN."""
    return is_real(edges.dtype) and edges.size > 0 and not np.isnan(edges).any()


def compares_as_integers(edges: Array, column: DType, common: DType) -> bool:
    """Whether NumPy compares integers that doubles could not tell apart."""
    return (
        column.kind in "iu"
        and edges.dtype.newbyteorder("=") == column == common
        and max(-int(edges[0]), int(edges[-1])) >= EXACT_IN_DOUBLE
    )


def limits_for(axis: AxisBins, column: DType, common: DType) -> Array:
    """The least double in each bin and then above them all; or edges that are 64-bit integers.

    `common` is the dtype that NumPy would stack the sample's columns in.
    """
    edges, ends = axis
    if compares_as_integers(edges, column, common):
        return np.array(edges, column)
    if (
        ends
        and column.kind in "iu"
        and max(-ends[0], ends[1]) >= EXACT_IN_DOUBLE
        and np.iinfo(column).min <= ends[0] <= ends[1] <= np.iinfo(column).max
    ):
        inner = (min(max(least_reaching(edge), ends[0]), ends[1]) for edge in edges[1:-1])
        return np.array([ends[0], *inner, ends[1]], column)
    starts = np.array(edges, np.float64)
    starts[-1:] = just_above(starts[-1:])  # the last bin is closed
    return starts


def just_above(edges: Array) -> Array:
    """The next doubles. Nothing lies above infinity, and nothing reaches NaN."""
    with np.errstate(all="ignore"):
        return np.where(edges == np.inf, np.nan, np.nextafter(edges, np.inf))


def least_reaching(edge: float) -> int:
    """The least integer that is not below `edge` once it is rounded to a double."""
    halfway = (math.floor(math.nextafter(edge, -math.inf)) + math.ceil(edge)) // 2
    return halfway + (float(halfway) < float(edge))


def is_sequence_of_columns(sample: ArrayLike) -> bool:
    """As in NumPy, a list holds the axes' coordinates, where an array's rows are points."""
    if not isinstance(sample, list | tuple) or not sample:
        return False
    if isinstance(sample[0], list | tuple):
        return True
    return len(sample[0].shape if hasattr(sample[0], "shape") else np.shape(sample[0])) > 0
