"""How pandas, Arrow and Polars encode a column. `np.asarray` misreads several of the encodings."""

from __future__ import annotations

import importlib
import itertools
import sys
from typing import Any, NamedTuple

from ctensor._array.alignment import is_xarray


class Categorical(NamedTuple):
    """Each row's code, null or negative if it is missing, and the distinct categories in order."""

    codes: Any
    categories: Any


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
        chunks = [_categories(chunk).take(chunk.indices) for chunk in _chunks(column)]
        return arrow.chunked_array(chunks)
    if isinstance(getattr(column.type, "storage_type", None), arrow.DictionaryType):
        return decoded(arrow.chunked_array([chunk.storage for chunk in _chunks(column)]))
    # pandas would cut nanoseconds off these, where Arrow refuses to.
    return column if arrow.types.is_time64(column.type) else data


def in_declared_order(data: Any) -> Categorical | None:
    """The codes and categories of a column whose library knows best how its values sort."""
    data = data.data if is_xarray(data) else data
    dtype: Any = data.dtype if hasattr(type(data), "dtype") else None
    if getattr(dtype, "ordered", False):  # pandas'
        return Categorical(getattr(data, "array", data).codes, dtype.categories)
    if getattr(dtype, "tz", None) is not None:  # which saves making an object of each time
        return Categorical(*sys.modules["pandas"].factorize(data, sort=True))
    if type(dtype).__name__ == "Enum":  # Polars'
        return Categorical(data.to_physical(), dtype.categories)
    column = in_arrow(data)
    if column is None or not getattr(column.type, "ordered", False):
        return None
    # Each chunk has a dictionary of its own, which may repeat a value or hold a null.
    arrow, chunks = sys.modules["pyarrow"], _chunks(column)
    merged = arrow.concat_arrays([_categories(chunk) for chunk in chunks]).dictionary_encode()
    starts = itertools.accumulate((len(chunk.dictionary) for chunk in chunks), initial=0)
    codes = [
        merged.indices[at:].take(chunk.indices) for chunk, at in zip(chunks, starts, strict=False)
    ]
    return Categorical(arrow.chunked_array(codes), merged.dictionary)


def _categories(chunk: Any) -> Any:
    """The dictionary of a chunk. Arrow cannot `take` from views, which is what Polars gives it."""
    name = str(chunk.dictionary.type)
    is_view = name in ("string_view", "binary_view")
    return (
        chunk.dictionary.cast("large_" + name.removesuffix("_view"))
        if is_view
        else chunk.dictionary
    )


def in_arrow(data: Any) -> Any:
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
