"""How pandas, Arrow and Polars encode a column. `np.asarray` misreads several of the encodings."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from ctensor._array.alignment import is_xarray


def decoded(data: Any) -> Any:
    """`data` without xarray's wrapping; if it is Arrow's, with a value or a null for each row."""
    data = data.data if is_xarray(data) else data
    arrow = sys.modules.get("pyarrow")
    if arrow is None:
        return data
    if isinstance(data, arrow.Table | arrow.RecordBatch):
        return arrow.table([decoded(column) for column in data.columns], data.column_names)
    column = in_arrow(data)
    if column is None:
        return data
    if isinstance(column.type, arrow.RunEndEncodedType):
        return decoded(importlib.import_module("pyarrow.compute").run_end_decode(column))
    if isinstance(column.type, arrow.DictionaryType):
        chunks = [
            without_views(chunk.dictionary).take(chunk.indices) for chunk in chunks_of(column)
        ]
        return arrow.chunked_array(chunks)
    if isinstance(getattr(column.type, "storage_type", None), arrow.DictionaryType):
        return decoded(arrow.chunked_array([chunk.storage for chunk in chunks_of(column)]))
    # pandas would cut nanoseconds off these, where Arrow refuses to.
    return column if arrow.types.is_time64(column.type) else data


def without_views(column: Any) -> Any:
    """Arrow cannot `take` from string views, which is what Polars gives it."""
    name = str(column.type)
    is_view = name in ("string_view", "binary_view")
    return column.cast("large_" + name.removesuffix("_view")) if is_view else column


def in_arrow(data: Any) -> Any:
    """The Arrow column that `data` is, or that pandas keeps it in; otherwise None."""
    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(data, arrow.Array | arrow.ChunkedArray):
        return data
    if hasattr(type(data), "dtype") and hasattr(data.dtype, "pyarrow_dtype"):
        return getattr(data, "array", data).__arrow_array__()
    return None


def chunks_of(column: Any) -> list[Any]:
    """At least one chunk, so that an empty column keeps its type."""
    if not hasattr(column, "chunks"):
        return [column]
    return column.chunks or [column.combine_chunks()]
