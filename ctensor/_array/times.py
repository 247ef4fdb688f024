"""Reads dates and durations, which no tensor can hold, from any library's arrays."""

from __future__ import annotations

import datetime
import functools
import importlib
import itertools
import re
from typing import Any, NamedTuple

import numpy as np

from ctensor._array import alignment, columns, foreign, nulls
from ctensor._array.foreign import Array, Mask

NAT = np.iinfo(np.int64).min  # the ticks of NaT
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
SCALARS = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
# How pandas, Arrow and Polars begin the names of these types.
TYPE_NAMES = re.compile("date|timestamp|duration", re.IGNORECASE)
# The attributes that lead from an encoded column's type to that of its values.
INNER_TYPES = ("categories", "dtype", "pyarrow_dtype", "value_type", "inner")


class Times(NamedTuple):
    array: Array  # datetime64 or timedelta64, with NaT for what is null or masked
    zone: Any = None  # if there is one, `array` is in UTC
    hidden: Mask | None = None
    labels: alignment.Labels = ()


def read_times(data: Any, depth: int = alignment.NESTING) -> Times | None:
    """None, unless `data` holds dates or durations. Numbers are not read to find that out."""
    if isinstance(data, list | tuple):
        alignment.require_depth(depth)
        first = next(itertools.filterfalse(nulls.is_gap, data), None)
        if isinstance(first, SCALARS):
            return _of_objects(np.fromiter(data, object, len(data)), None)
        if first is None or (head := read_times(first, depth - 1)) is None:
            return None
        rows = [head if item is first else read_times(item, depth - 1) for item in data]
        return _stacked(data, rows, axis=0)
    is_arrow = hasattr(type(data), "column_names") and hasattr(type(data), "schema")
    if is_arrow or (hasattr(type(data), "columns") and hasattr(type(data), "dtypes")):
        types = data.schema.types if is_arrow else data.dtypes
        if not any(_may_be_time(_value_type(each)) for each in types):
            return None
        return _stacked(data, list(map(read_times, nulls.columns_of(data))), axis=1)
    kind = _value_type(nulls.declared_type(data))
    if not (isinstance(data, SCALARS) or _may_be_time(kind)):
        return None
    labels, data = alignment.labels_of(data), columns.decoded(data)
    if (column := columns.in_arrow(data)) is not None:
        data = column
    elif hasattr(kind, "tz") and hasattr(kind, "base"):
        data = np.asarray(data.astype(kind), kind.base)  # pandas would make an object of each
    array, hidden = foreign.split(data)
    if array.dtype == object:
        times = _of_objects(array, hidden)
        return times and times._replace(labels=labels)
    if array.dtype.kind not in "mM":
        return None
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if hidden is not None:
        array = np.where(hidden, np.array("NaT", array.dtype), array)
    return Times(array, zone_of(kind), hidden, labels)


def zone_of(declared: Any) -> Any:
    """The time zone in a column's type: a tzinfo from pandas, a name from Arrow and Polars."""
    kind = _value_type(declared)
    return getattr(kind, "tz", getattr(kind, "time_zone", None))


def _value_type(declared: Any) -> Any:
    for name in INNER_TYPES:
        declared = getattr(declared, name, declared)
    return declared


def _may_be_time(kind: Any) -> bool:
    return kind.kind in "mMO" if isinstance(kind, np.dtype) else bool(TYPE_NAMES.match(str(kind)))


def _stacked(whole: Any, parts: list[Times | None], axis: int) -> Times | None:
    """The rows of a list or the columns of a frame. Their own conversion could wrap around."""
    found = [part for part in parts if part is not None]
    if not found:
        return None
    if len(found) < len(parts) or len({part.array.dtype.kind for part in found}) > 1:
        raise TypeError("dates, durations and numbers cannot share an array; pass each on its own")
    dtype = functools.reduce(finest, [part.array.dtype for part in found])
    array = np.stack([in_unit(part.array, dtype) for part in found], axis)
    hidden = None
    if any(part.hidden is not None for part in found):
        masks = [np.zeros(x.array.shape, bool) if x.hidden is None else x.hidden for x in found]
        hidden = np.stack(masks, axis)
    zone = common_zone([part.zone for part in found])
    return Times(array, zone, hidden, alignment.labels_of(whole))


def _of_objects(objects: Array, hidden: Mask | None) -> Times | None:
    scalars: dict[int, Any] = {}
    zones = []
    for at, item in enumerate(objects.flat):
        if nulls.is_gap(item) or (hidden is not None and hidden.flat[at]):
            continue
        if not isinstance(item, SCALARS):
            return None
        if item == item:
            scalars[at] = _as_numpy(item)
            zones.append(getattr(item, "tzinfo", None))
    if not scalars:
        dated = (item for item in objects.flat if isinstance(item, SCALARS))
        scalars = dict(enumerate(map(_as_numpy, dated)))
    dtypes = {scalar.dtype for scalar in scalars.values()}
    if len({dtype.kind for dtype in dtypes}) != 1:
        return None
    array = np.full(objects.size, "NaT", functools.reduce(finest, dtypes))
    for dtype in dtypes:
        places = [at for at, scalar in scalars.items() if scalar.dtype == dtype]
        array[places] = in_unit(np.array([scalars[at] for at in places]), array.dtype)
    return Times(array.reshape(objects.shape), common_zone(zones), hidden)


def _as_numpy(item: Any) -> Any:
    if hasattr(item, "to_numpy"):  # pandas' scalars, which may have nanoseconds
        return item.to_numpy()
    if getattr(item, "tzinfo", None) is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(item, datetime.timedelta):  # NumPy's own conversion wraps around
        return np.timedelta64(item // datetime.timedelta(microseconds=1), "us")
    return np.datetime64(item) if isinstance(item, datetime.date) else item


def common_zone(zones: list[Any]) -> Any:
    """The zone that all have, or UTC if they differ, or None if none has any."""
    named = {str(zone): zone for zone in zones}
    if len(named) < 2:
        return next(iter(named.values()), None)
    if None in named.values():
        raise TypeError(
            "dates with a time zone cannot meet dates without one; give all of them a zone, or none"
        )
    return datetime.UTC


def finest(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    """A unit that holds the times of both. Months and weeks have only days in common."""
    units = {np.datetime_data(dtype)[0] for dtype in (first, second)}
    if first.kind == "M" and len(units) > 1 and units & {"Y", "M"}:
        return np.result_type(first, "M8[D]", second)
    return np.result_type(first, second)


def in_unit(array: Array, dtype: np.dtype[Any]) -> Array:
    """The same times as `dtype`. Raises if it cannot hold one exactly."""
    if array.dtype == dtype:
        return array
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"cannot convert {array.dtype} to {dtype}")
    converted = array.astype(dtype)
    for lost in array[(converted.astype(array.dtype) != array) & ~np.isnat(array)][:1]:
        error = OverflowError if np.can_cast(array.dtype, dtype) else ValueError
        raise error(f"{lost} does not fit in {dtype}")
    return converted


def in_zone(instants: Array, zone: Any) -> Array:
    """Dates in UTC as a caller gets them. datetime64 has no zone, so objects keep it.

    NaT becomes None, which Arrow and Polars read too.
    """
    if zone is None:
        return instants
    present = ~np.isnat(instants)
    objects = np.full(instants.shape, None)
    try:
        pandas = importlib.import_module("pandas")
    except ImportError:
        objects[present] = _as_datetimes(instants[present], zone)
    else:
        objects[present] = pandas.DatetimeIndex(instants[present], tz="UTC").tz_convert(zone)
    return objects


def _as_datetimes(instants: Array, zone: Any) -> list[datetime.datetime]:
    if isinstance(zone, str) and re.fullmatch(r"(UTC)?[+-][\d:]+", zone):
        zone = datetime.datetime.strptime(zone.removeprefix("UTC"), "%z").tzinfo
    elif isinstance(zone, str):
        zone = importlib.import_module("zoneinfo").ZoneInfo(zone)
    try:
        ticks = in_unit(instants, np.dtype("M8[us]")).view(np.int64).tolist()
    except ValueError:
        raise ValueError(
            f"only pandas' timestamps can keep both nanoseconds and the time zone {zone}; install "
            "pandas, or remove the zone from the dates"
        ) from None
    return [(EPOCH + datetime.timedelta(microseconds=tick)).astimezone(zone) for tick in ticks]
