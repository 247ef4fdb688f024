"""Reads dates and durations, which no tensor can hold, from any library's arrays."""

from __future__ import annotations

import datetime
import importlib
import re
from typing import Any, NamedTuple

import numpy as np

from ctensor._array import alignment, columns, foreign, nulls
from ctensor._array.foreign import Array, Mask

NAT = np.iinfo(np.int64).min  # the ticks of NaT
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


def read_times(data: Any) -> Times | None:
    """None, unless `data` holds dates or durations. Numbers are not read to find that out."""
    types = _types_in(data, alignment.NESTING)
    if not any(map(_may_be_time, types)):
        return None
    if isinstance(data, list | tuple) and any(isinstance(item, SCALARS) for item in data):
        return _of_objects(np.fromiter(data, object, len(data)), None)
    labels, data = alignment.labels_of(data), columns.decoded(data)
    if (column := columns.in_arrow(data)) is not None:
        data = column
    elif getattr(getattr(data, "dtype", None), "tz", None) is not None:
        data = np.asarray(data, data.dtype.base)  # pandas would make an object of each
    array, hidden = foreign.split(data)
    if array.dtype == object:
        times = _of_objects(array, hidden)
        return times and times._replace(labels=labels)
    if array.dtype.kind not in "mM":
        return None
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if hidden is not None:
        array = np.where(hidden, np.array("NaT", array.dtype), array)
    zones = [getattr(kind, "tz", None) or getattr(kind, "time_zone", None) for kind in types]
    return Times(array, common_zone(zones), hidden, labels)


def _types_in(data: Any, depth: int) -> list[Any]:
    """The types that `data` declares for its values, or for those of each of its columns."""
    kind = type(data)
    if isinstance(data, SCALARS):
        return [np.dtype(object)]
    if isinstance(data, list | tuple):  # its first item tells whether the others are worth a look
        first = next((item for item in data if item is not None), None)
        alignment.require_depth(depth)
        types = _types_in(first, depth - 1)
        if isinstance(first, SCALARS) or not any(map(_may_be_time, types)):
            return types
        return [found for item in data for found in _types_in(item, depth - 1)]
    if hasattr(kind, "column_names") and hasattr(kind, "schema"):
        types = list(data.schema.types)
    elif hasattr(kind, "columns") and hasattr(kind, "dtypes"):
        types = list(data.dtypes)
    else:
        types = [nulls.declared_type(data)]
    for name in INNER_TYPES:
        types = [getattr(each, name, each) for each in types]
    return types


def _may_be_time(kind: Any) -> bool:
    return kind.kind in "mMO" if isinstance(kind, np.dtype) else bool(TYPE_NAMES.match(str(kind)))


def _of_objects(objects: Array, hidden: Mask | None) -> Times | None:
    scalars: dict[int, Any] = {}
    zones = []
    for at, item in enumerate(objects.flat):
        if nulls.is_null(item) or (hidden is not None and hidden.flat[at]):
            continue
        if not isinstance(item, SCALARS):
            if isinstance(item, float) and item != item:
                continue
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
    array = np.full(objects.size, "NaT", np.result_type(*dtypes))
    for dtype in dtypes:
        places = [at for at, scalar in scalars.items() if scalar.dtype == dtype]
        array[places] = in_unit(np.array([scalars[at] for at in places]), array.dtype)
    return Times(array.reshape(objects.shape), common_zone(zones), hidden)


def _as_numpy(item: Any) -> Any:
    if hasattr(item, "to_numpy"):  # pandas' scalars, which may have nanoseconds
        return item.to_numpy()
    if getattr(item, "tzinfo", None) is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    is_date = isinstance(item, datetime.date | np.datetime64)
    return np.datetime64(item) if is_date else np.timedelta64(item)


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
    """Dates in UTC as they are shown to a caller: datetime64 has no zone, so objects keep it."""
    if zone is None:
        return instants
    try:
        pandas = importlib.import_module("pandas")
    except ImportError:
        raise TypeError(
            f"only pandas' timestamps can keep the time zone {zone}; install pandas, or remove the "
            "zone from the dates"
        ) from None
    local = pandas.DatetimeIndex(instants.ravel()).tz_localize("UTC").tz_convert(zone)
    return np.asarray(local, object).reshape(instants.shape)
