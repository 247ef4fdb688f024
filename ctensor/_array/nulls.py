"""Columns and frames that have nulls, which become NaN as long as no integer is rounded."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ctensor._array.alignment import NESTING, arrays_in
from ctensor._array.columns import decoded

Array: TypeAlias = npt.NDArray[Any]
Mask: TypeAlias = npt.NDArray[np.bool_]

# What pandas, Polars and Arrow call the method that leaves a column's nulls out.
DROP_NULLS = ("dropna", "drop_nulls", "drop_null")
EXACT_INTEGERS = 2**53  # float64 holds every integer up to this
NUMBER = int | float | np.number | np.bool_


def split(source: Any, array: Array) -> tuple[Array, Mask | None]:
    """The values of a column or frame that NumPy has read as `array`, and a mask or None.

    Integers and booleans stay exact, with their nulls masked. Among floats, nulls are NaN.
    """
    if array.dtype.kind not in "fO" or isinstance(declared_type(source), np.dtype):
        return array, None
    if array.dtype == object and hasattr(source, "__array__") and array.ndim:
        array = _as_floats(array)
    parts = _flat_columns(source) if array.dtype.kind == "f" else []
    if not any(map(_is_masked, parts)):
        return array, None
    present = [_without_nulls(part) for part in parts]
    dtype = np.result_type(*present)
    if dtype.kind not in "biu":  # one column's floats make floats of the other columns too
        for values in present:
            require_exact(values)
        return array.astype(np.float64, copy=False), None
    missing, exact = np.isnan(array), np.zeros(array.shape, dtype)
    # Several parts are the columns of a matrix, and a single one may have any shape.
    for k, values in enumerate(present):
        place = (..., k) if len(parts) > 1 else ...
        exact[place][~missing[place]] = values.ravel()
    return exact, missing


def with_nan(values: Array, hidden: Mask, may_round: bool = False) -> Array:
    """A copy with NaN where it is `hidden`. Raises if that would round an integer."""
    if not may_round and values.dtype.kind in "iu":
        require_exact(values[~hidden])
    floats = values.astype(np.float64 if values.dtype.kind in "biu" else values.dtype)
    floats[hidden] = math.nan
    return floats


def require_exact(values: Array) -> None:
    """Raise if float64 would round one of these, should they be integers."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return
    large = values[(values > EXACT_INTEGERS) | (values < -EXACT_INTEGERS)]
    floats = large.astype(np.float64)
    fits = floats < np.iinfo(values.dtype).max  # which itself rounds up, out of the dtype's range
    for value in large[np.where(fits, floats, 0).astype(values.dtype) != large][:1]:
        raise ValueError(
            f"nulls or masked elements make these integers float64, which cannot hold {value}; "
            "fill or drop the nulls, or convert the values to floats first"
        )


def require_exact_sums(values: Array, hidden: Mask) -> None:
    """Raise if float64 could round a sum of these integers."""
    if np.abs(values, dtype=np.float64).sum(where=~hidden) >= EXACT_INTEGERS:
        raise ValueError(
            "nulls make these integers float64, which could round their sums; skip the nulls with "
            "skipna=True or nansum(), fill them, or convert the values to floats first"
        )


def has_any(source: Any) -> bool:
    """Whether a column, a frame or a list of them has a null, by its own account."""
    return any(map(_has_nulls, _columns_in(source)))


def require_room(source: object, dtype: np.dtype[Any]) -> None:
    """Raise if `source` has a null, and `dtype` has no NaN to stand for it."""
    if dtype.kind in "biu" and has_any(source):
        raise no_room_error(dtype)


def no_room_error(dtype: np.dtype[Any]) -> ValueError:
    return ValueError(
        f"{dtype} has no NaN for masked elements or nulls; fill them first, or use floats"
    )


def require_truth_values(source: object) -> None:
    """Raise for a null among booleans or integers, which as NaN would count as true."""
    if any(map(_is_masked, _columns_in(source))):
        raise ValueError(
            "a null is neither true nor false; replace the nulls with fillna() or fill_null()"
        )


def is_null(item: object) -> bool:
    return item is None or type(item).__name__ == "NAType"


def is_gap(item: object) -> bool:
    """Whether it is a null or NaN, either of which marks a gap among objects."""
    return is_null(item) or (isinstance(item, float) and item != item)


def is_nullable(column: object) -> bool:
    declared = declared_type(column)
    is_numpy = declared is None or isinstance(declared, np.dtype)
    return not is_numpy and any(hasattr(type(column), name) for name in DROP_NULLS)


def _has_nulls(column: Any) -> bool:
    if not is_nullable(column):
        return False
    if not hasattr(type(column), "null_count"):  # pandas keeps no count
        return bool(column.isna().any())
    return bool(column.null_count() if callable(column.null_count) else column.null_count)


def _is_masked(column: Any) -> bool:
    """Whether a column of numbers has nulls that NaN cannot stand for without a change of dtype."""
    floats = "float", "double", "halffloat"
    return _has_nulls(column) and not str(declared_type(column)).lower().startswith(floats)


def _without_nulls(column: Any) -> Array:
    if is_nullable(column):
        column = next(getattr(column, name) for name in DROP_NULLS if hasattr(type(column), name))()
    values = np.asarray(column)
    if values.dtype == object:  # Python's numbers, or no values at all
        return np.array([math.nan if is_null(item) else item for item in values.flat])
    return values


def _as_floats(objects: Array) -> Array:
    """Nullable booleans, and frames of nullable columns, arrive as objects: make them numbers."""
    if not all(isinstance(item, NUMBER) or is_null(item) for item in objects.flat):
        return objects
    items = [math.nan if is_null(item) else item for item in objects.flat]
    return np.array(items).reshape(objects.shape)


def declared_type(column: Any) -> object:
    name = "dtype" if hasattr(type(column), "dtype") else "type"
    return getattr(column, name) if hasattr(type(column), name) else None


def _columns_in(source: Any, depth: int = NESTING) -> list[Any]:
    if not isinstance(source, list | tuple):
        return _flat_columns(decoded(source))
    return [column for item in arrays_in(source, depth) for column in _columns_in(item, depth - 1)]


def _flat_columns(source: Any) -> list[Any]:
    """The columns of numbers in a frame or a column, which in Polars may hold arrays or structs."""
    declared = declared_type(source) if is_nullable(source) else None
    if hasattr(declared, "inner") and hasattr(source, "arr"):
        parts: Iterable[Any] = [source.explode()]
    elif hasattr(declared, "fields") and hasattr(source, "struct"):
        parts = source.struct.unnest().get_columns()
    elif hasattr(type(source), "columns"):
        dtypes = source.dtypes if hasattr(type(source), "dtypes") else [None]
        parts = () if all(isinstance(dtype, np.dtype) for dtype in dtypes) else columns_of(source)
    else:
        return [source]
    return [column for part in parts for column in _flat_columns(decoded(part))]


def columns_of(frame: Any) -> Iterable[Any]:
    if hasattr(type(frame), "items"):
        return [column for _, column in frame.items()]
    if hasattr(type(frame), "get_columns"):
        return list(frame.get_columns())
    return [frame[column] if isinstance(column, str) else column for column in frame.columns]
