"""Reads the `bins`, `range` and `closed` of Bins, which go beyond NumPy's.

Edges may descend, either side of a bin may be closed, and an axis may hold dates or durations.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ctensor._array.calling.types import Array, DType
from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.times import NAT, common_zone, finest, in_unit, in_zone, read_times
from ctensor._core.device import DeviceLike
from ctensor._indexed.grid.edges import (
    AxisBins,
    Reach,
    can_bin_by,
    evenly_between,
    for_numpy,
    grid_axes,
    has_histogram_form,
    is_beyond_doubles,
    is_real,
    vector_axis,
)

Closed: TypeAlias = Literal["left", "right"]


def find_axes(
    dtypes: Sequence[DType],
    zones: Sequence[Any],
    is_vector: bool,
    bins: Any,
    range: Any,
    closed: Closed,
    reach: Reach,
    estimate: Callable[[str, Any], AxisBins],
) -> list[AxisBins]:
    """The bins on each axis of a sample. Only `reach` and `estimate` read its coordinates."""
    if not isinstance(closed, str) or closed not in ("left", "right"):
        raise ValueError(f"closed must be 'left' or 'right', not {closed!r}")
    for dtype in dtypes:
        if not is_real(dtype) and dtype.kind not in "mM":
            raise TypeError(f"coordinates must be real numbers, dates or durations, not {dtype}")
    numeric = [dtype for dtype in dtypes if is_real(dtype)]
    count, right = len(dtypes), closed == "right"
    if len(numeric) == count:
        bins, range = for_numpy(bins), for_numpy(range)
    is_bare = is_vector and (isinstance(bins, str) or has_histogram_form(bins, range))
    each = list(bins) if np.iterable(bins) and not is_bare else [bins] * count
    spans = [range] * count if range is None or is_bare else list(range)
    if len(each) != count or len(spans) != count:
        try:
            np.histogramdd(np.empty((0, count)), each, spans)  # raises
        except ValueError as error:
            name, given = ("bins", each) if len(each) != count else ("range", spans)
            found = f"is {bins!r}" if isinstance(bins, str) else f"has length {len(given)}"
            raise ValueError(
                f"{str(error).rstrip('.')}: {name} {found}, but each point has "
                f"{count} coordinates; give one entry for each, such as bins=[x_edges, y_edges] "
                "or range=[(0, 1), (0, 5)]"
            ) from None

    dated, descending = {}, []
    for k, dtype in enumerate(dtypes):
        if is_real(dtype):
            each[k], spans[k] = for_numpy(each[k]), for_numpy(spans[k])
            if descends(each[k]):
                each[k] = each[k][::-1]  # a list stays one, and so keeps its integers exact
                require_rising(each[k], k)
                descending.append(k)
        else:
            dated[k] = time_axis(k, dtype, zones[k], each[k], spans[k], right, reach)
            each[k], spans[k] = 1, (0, 1)  # so that NumPy's errors number the other axes rightly
    common = np.result_type(*numeric or [np.dtype(float)])
    try:
        if not is_bare:
            axes = grid_axes(common, count, each, spans, reach)
        elif isinstance(each[0], str):
            axes = [estimate(each[0], spans[0])]
        else:
            axes = [vector_axis(common, each[0], spans[0], reach)]
    except (TypeError, ValueError) as error:
        error.args = (with_hint(str(error), range),)
        raise
    for k, axis in enumerate(axes):
        if not is_real(axis.edges.dtype):
            raise TypeError(f"the edges of axis {k} must be real numbers, not {axis.edges.dtype}")
        if not can_bin_by(axis.edges):
            raise ValueError(f"the edges of axis {k} must not be empty or hold NaN")
        own = axis._replace(edges=np.array(axis.edges), right=right, descends=k in descending)
        axes[k] = dated.get(k, own)
    return axes


def with_hint(message: str, range: Any) -> str:
    """NumPy's complaint about the bins, with what to write instead where it does not say."""
    if "unpack" in message:
        return f"range needs a (low, high) pair for each axis, not {range!r}"
    if message.startswith("autodetected range"):
        return f"{message}; give range or bin edges, and NaN and infinite points are skipped"
    return message


def descends(edges: Any) -> bool:
    if np.ndim(edges) != 1 or len(edges) < 2:
        return False
    return bool(np.asarray(edges[0]).item() > np.asarray(edges[-1]).item())


def require_rising(edges: Any, k: int) -> None:
    if np.less(edges[1:], edges[:-1]).any():
        raise ValueError(f"the edges of axis {k} must rise or fall monotonically")


def time_axis(
    k: int, dtype: DType, zone: Any, bins: Any, span: Any, right: bool, reach: Reach
) -> AxisBins:
    def times_in(given: Any, what: str) -> Array:
        times = read_times(given)
        if times is None or times.array.dtype.kind != dtype.kind or times.array.ndim != 1:
            kind = "dates" if dtype.kind == "M" else "durations"
            raise TypeError(f"axis {k} holds {dtype}, so its {what} must be a sequence of {kind}")
        common_zone([zone, times.zone])
        if times.array.size == 0 or np.isnat(times.array).any():
            raise ValueError(f"the {what} of axis {k} must not be empty or hold NaT")
        return times.array

    if np.iterable(bins) and not isinstance(bins, str):
        edges = times_in(bins, "edges")
        falls = bool(edges[0] > edges[-1])
        edges = np.array(edges[::-1] if falls else edges)
        require_rising(edges, k)
        return AxisBins(edges, right=right, descends=falls, zone=zone)
    if not hasattr(type(bins), "__index__"):
        raise TypeError(f"the bins of axis {k} must be an integer or edges, not {bins!r}")
    if (count := operator.index(bins)) < 1:
        raise ValueError(f"the count of bins on axis {k} must be positive, not {count}")
    ends = reach([k])[0] if span is None else times_in(span, "range")
    ends = in_unit(ends, finest(ends.dtype, dtype))
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError(f"the range of axis {k} must be a low and a high end, not {ends}")
    low, high = ends.view(np.int64).tolist()
    high = min(max(high, low + 1), np.iinfo(np.int64).max)
    ticks = evenly_between(low, high, count, np.dtype(np.int64), upward=not right)
    return AxisBins(ticks.view(ends.dtype), right=right, zone=zone)


def time_reach(column: Array) -> Array:
    """The earliest and the latest, leaving NaT out."""
    ticks = column.view(np.int64)
    high = ticks.max(initial=NAT)
    ends = (0, 0) if high == NAT else (ticks.min(where=ticks != NAT, initial=high), high)
    return np.array(ends, np.int64).view(column.dtype)


def time_limits(axis: AxisBins, column: DType) -> Array:
    """As `limits_for`, in the ticks of the column's unit. NaT lies below them all."""
    edges = in_unit(axis.edges, finest(axis.edges.dtype, column))
    floors = edges.astype(column)
    below = floors.view(np.int64)
    limits = below + (floors.astype(edges.dtype) != edges)
    if axis.right:
        limits[1:] = below[1:] + (below[1:] < np.iinfo(np.int64).max)
    limits[-1] = below[-1]
    if is_beyond_doubles(limits):
        return limits
    limits[-1] += 1
    return limits.astype(np.float64)


def shown_edges(edges: Array, descends: bool, zone: Any, device: DeviceLike | None = None) -> Any:
    """A copy in the caller's order: a tensor, or an ndarray of times."""
    edges = edges[::-1] if descends else edges
    if edges.dtype.kind in "mM":
        return in_zone(edges.copy(), zone)
    return copy_of(as_tensor(edges), device=device)
