"""Columns and frames that have nulls, which become NaN as long as no integer is rounded."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

# What pandas, Polars and Arrow call the method that leaves a column's nulls out.
DROP_NULLS = ("dropna", "drop_nulls", "drop_null")


def as_nan(source: Any, array: Array) -> Array:
    """`array`, which NumPy made of `source`, with NaN for nulls. Raises if integers are rounded."""
    if array.dtype.kind not in "fO" or isinstance(_declared_type(source), np.dtype):
        return array
    array = from_objects(source, array)
    if array.dtype.kind != "f":
        return array
    columns = _flat_columns(source)
    with_nulls = [_integers_beside_nulls(column) for column in columns]
    if all(exact is None for exact in with_nulls):
        return array
    # Polars gives short integers as float32, which would round their sums.
    array = array.astype(np.float64, copy=False)
    for column, present in zip(columns, with_nulls, strict=True):
        # One column's nulls make floats of the other columns too.
        exact = np.asarray(column) if present is None else present
        if exact.dtype.kind in "iu" and (rounded := _first_rounded(exact, array.dtype)) is not None:
            raise ValueError(
                f"nulls make this column {array.dtype}, which cannot hold {rounded}; "
                "fill or drop the nulls, or convert it to floats first"
            )
    return array


def from_objects(source: object, array: Array) -> Array:
    """Nullable booleans, and frames of nullable columns, arrive as objects: make them numbers."""
    if array.dtype != object or not hasattr(source, "__array__") or array.ndim == 0:
        return array
    if isinstance(_declared_type(source), np.dtype):
        return array
    items = [math.nan if _is_null(item) else item for item in array.flat]
    if not all(isinstance(item, int | float | np.number | np.bool_) for item in items):
        return array
    return np.array(items).reshape(array.shape)


def masked_integers(column: Any, array: Array) -> tuple[Array, npt.NDArray[np.bool_]] | None:
    """An integer column's exact values and where its nulls are; None for any other column."""
    exact = _integers_beside_nulls(column) if array.dtype.kind == "f" else None
    if exact is None:
        return None
    missing = np.isnan(array)
    values = np.zeros(array.shape, exact.dtype)
    values[~missing] = exact.ravel()
    return values, missing


def as_masked(column: Any) -> Any:
    """An integer column with its nulls masked, which keeps it exact. Anything else as it is."""
    exact = masked_integers(column, np.asarray(column)) if is_nullable(column) else None
    return column if exact is None else np.ma.array(exact[0], mask=exact[1])


def is_nullable(column: object) -> bool:
    """Whether this is a column of a type that has nulls of its own."""
    declared = _declared_type(column)
    is_numpy = declared is None or isinstance(declared, np.dtype)
    return not is_numpy and any(hasattr(type(column), name) for name in DROP_NULLS)


def _is_null(item: object) -> bool:
    return item is None or type(item).__name__ == "NAType"


def _declared_type(column: Any) -> object:
    name = "dtype" if hasattr(type(column), "dtype") else "type"
    return getattr(column, name) if hasattr(type(column), name) else None


def _flat_columns(source: Any) -> list[Any]:
    """The columns of numbers in a frame or a column, which in Polars may hold arrays or structs."""
    declared = _declared_type(source) if is_nullable(source) else None
    if hasattr(declared, "inner") and hasattr(source, "arr"):
        parts: Iterable[Any] = [source.explode()]
    elif hasattr(declared, "fields") and hasattr(source, "struct"):
        parts = source.struct.unnest().get_columns()
    elif hasattr(type(source), "columns"):
        parts = _columns(source)
    else:
        return [source]
    return [column for part in parts for column in _flat_columns(part)]


def _columns(frame: Any) -> Iterable[Any]:
    if hasattr(type(frame), "items"):
        return [column for _, column in frame.items()]
    return [frame[column] if isinstance(column, str) else column for column in frame.columns]


def _integers_beside_nulls(column: Any) -> Array | None:
    if not is_nullable(column):
        return None
    if str(_declared_type(column)).lower().startswith(("float", "double", "halffloat")):
        return None
    drop = next(name for name in DROP_NULLS if hasattr(type(column), name))
    present = np.asarray(getattr(column, drop)())
    return present if present.dtype.kind in "iu" and len(present) < len(column) else None


def _first_rounded(integers: Array, floats: np.dtype[Any]) -> int | None:
    limit = 2 ** (np.finfo(floats).nmant + 1)
    large = integers[(integers > limit) | (integers < -limit)]
    return next((value for value in map(int, large) if int(floats.type(value)) != value), None)
