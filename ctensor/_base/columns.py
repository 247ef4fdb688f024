"""How pandas, Arrow and Polars encode a column. `np.asarray` misreads several of the encodings."""

from __future__ import annotations

import importlib
import sys
from typing import Any, NamedTuple

from ctensor._base.alignment import is_xarray


class Categorical(NamedTuple):
    """Two columns. A row is missing if its code is null or negative, or its category is null."""

    codes: Any
    categories: Any
    is_ordered: bool


def decoded(data: Any) -> Any:
    """`data` without xarray's wrapping; if it is Arrow's, with a value or a null for each row."""
    data = data.data if is_xarray(data) else data
    arrow = sys.modules.get("pyarrow")
    if arrow is None:
        return data
    if isinstance(data, arrow.Table | arrow.RecordBatch):
        return arrow.table([decoded(column) for column in data.columns], data.column_names)
    column = _in_arrow(data)
    if column is None:
        return data
    if isinstance(column.type, arrow.RunEndEncodedType):
        return decoded(importlib.import_module("pyarrow.compute").run_end_decode(column))
    if isinstance(column.type, arrow.DictionaryType):
        chunks = [decoded(chunk.dictionary).take(chunk.indices) for chunk in _chunks(column)]
        return arrow.chunked_array(chunks)
    if isinstance(getattr(column.type, "storage_type", None), arrow.DictionaryType):
        return decoded(arrow.chunked_array([chunk.storage for chunk in _chunks(column)]))
    return data


def as_categorical(data: Any) -> Categorical | None:
    """A column's own codes and categories, if it has them."""
    data = data.data if is_xarray(data) else data
    dtype = data.dtype if hasattr(type(data), "dtype") else None
    if hasattr(dtype, "ordered"):  # pandas'
        codes = getattr(data, "array", data).codes
        return Categorical(codes, dtype.categories, bool(dtype.ordered))  # type: ignore[union-attr]
    if type(dtype).__name__ == "Enum":  # Polars'
        return Categorical(data.to_physical(), dtype.categories, True)  # type: ignore[union-attr]
    column = _in_arrow(data)
    if column is not None and getattr(column.type, "ordered", False):
        whole = sys.modules["pyarrow"].chunked_array(_chunks(column)).combine_chunks()
        return Categorical(whole.indices, whole.dictionary, True)
    return None


def _in_arrow(data: Any) -> Any:
    """The Arrow column that `data` is, or that pandas keeps it in; otherwise None."""
    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(data, arrow.Array | arrow.ChunkedArray):
        return data
    if hasattr(type(data), "dtype") and hasattr(data.dtype, "pyarrow_dtype"):
        return getattr(data, "array", data).__arrow_array__()
    return None


def _chunks(column: Any) -> list[Any]:
    """At least one chunk, so that an empty column keeps its type."""
    if not hasattr(column, "chunks"):
        return [column]
    return column.chunks or [column.combine_chunks()]
