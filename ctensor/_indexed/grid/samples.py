"""Reads points, as an array's rows or a sequence's or table's columns, with masks and units."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctensor._array.alignment import Labels
from ctensor._array.calling.types import Array, ArrayLike, DType
from ctensor._array.convert import point_labels, same_labels, same_units, unmask
from ctensor._array.tensor import TensorBase
from ctensor._array.times import read_times

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


class Sample(NamedTuple):
    columns: list[Any]  # the coordinates on each axis, as tensors or ndarrays
    zones: list[Any]  # the time zone of each, or None
    shown: Array | None  # which points are not masked
    is_vector: bool


def read_points(sample: Any) -> Sample:
    """As `read_sample`, for Bins. Separate coordinates may have any one shape, and be dates."""
    sample = split_if_mixed(sample)
    is_split = is_sequence_of_columns(sample)
    times = [read_times(part) for part in (sample if is_split else [sample])]
    zones = [each and each.zone for each in times]
    if not is_split:
        columns, shown, is_vector = read_sample(times[0].array if times[0] else sample)
        return Sample(columns, zones * len(columns), shown, is_vector)
    parts = [each.array if each else part for each, part in zip(times, sample, strict=True)]
    arrays, masks = zip(*map(read_array, parts), strict=True)
    require_one_shape(arrays)
    return Sample(list(arrays), zones, all_shown(*masks), False)


def require_one_shape(columns: Sequence[Any]) -> None:
    shapes = [str(tuple(column.shape)) for column in columns]  # Dask's unknown lengths are NaN
    if len(set(shapes)) > 1:
        raise ValueError(
            f"coordinates must have one length or shape, but have shapes {', '.join(shapes)}"
        )


def labels_of_points(sample: Any) -> Labels:
    return same_labels(*sample) if is_sequence_of_columns(sample) else point_labels(sample)


def read_sample(sample: Any) -> tuple[list[Tensor | Array], Array | None, bool]:
    """The coordinates on each axis, which points are not masked, and whether it was one vector."""
    sample = split_if_mixed(sample)
    if is_sequence_of_columns(sample):
        columns, masks = zip(*map(read_array, sample), strict=True)
        if any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
            shapes = ", ".join(str(column.shape) for column in columns)
            raise ValueError(f"coordinates must be vectors of one length, but have shapes {shapes}")
        return list(columns), all_shown(*masks), False
    points, shown = read_array(sample)
    if points.ndim == 1:
        return [points], shown, True
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(f"a sample must have shape (n,) or (n, d), not {points.shape}")
    return list(points.T), None if shown is None else all_shown(*shown.T), False


def read_array(data: object) -> tuple[Tensor | Array, Array | None]:
    """A tensor as it is and anything else as an ndarray; and where it is not masked, if it is."""
    values, shown = unmask(data)
    return values if isinstance(values, TensorBase) else np.asarray(values), shown  # type: ignore[return-value]


def split_if_mixed(points: Any) -> Any:
    """A tuple of the columns, if one array of them would round integers to suit a float."""
    if isinstance(points, (np.ndarray, TensorBase)) or getattr(points, "ndim", 2) != 2:
        return points  # a Dask Series has `columns` too
    kind = type(points)
    if hasattr(kind, "column_names") and hasattr(kind, "schema"):  # Arrow
        names, dtypes = points.column_names, points.schema.types
    elif hasattr(kind, "columns") and hasattr(kind, "dtypes"):  # pandas and Polars
        names, dtypes = points.columns, points.dtypes
    else:
        return points
    return tuple(points[name] for name in names) if len(set(map(str, dtypes))) > 1 else points


def is_sequence_of_columns(sample: ArrayLike) -> bool:
    """As in NumPy, a list holds the axes' coordinates, where an array's rows are points."""
    if not isinstance(sample, list | tuple) or not sample:
        return False
    if isinstance(sample[0], list | tuple):
        return True
    return len(sample[0].shape if hasattr(sample[0], "shape") else np.shape(sample[0])) > 0


def all_shown(*masks: Array | None) -> Array | None:
    given = [mask for mask in masks if mask is not None]
    return functools.reduce(np.logical_and, given) if given else None


def common_dtype(columns: Sequence[Any]) -> DType:
    return np.result_type(*(column.dtype for column in columns))


def require_matching_units(sample: ArrayLike, *arguments: object) -> None:
    """Separate columns may have a unit each, which their own entry of an argument must share."""
    if not isinstance(sample, list | tuple) or not is_sequence_of_columns(sample):
        same_units(sample, *arguments)
        return
    for k, column in enumerate(sample):
        own = [
            given[k] if isinstance(given, list | tuple) and len(given) == len(sample) else given
            for given in arguments
        ]
        same_units(column, *own)
