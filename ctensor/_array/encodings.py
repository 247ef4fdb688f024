"""A column of keys as integer codes, from its own library and without an object for each row."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ctensor._array.alignment import is_xarray
from ctensor._array.columns import chunks_of, decoded, in_arrow, without_views
from ctensor._array.foreign import Array
from ctensor._array.nulls import declared_type
from ctensor._array.times import Times, in_zone, read_times, zone_of

# The Arrow types whose values NumPy would read as objects, by the start of their names.
ARROW_OBJECTS = (
    "string", "large_string", "binary", "large_binary", "fixed_size_binary", "decimal128",
    "decimal256", "time32", "time64",
)  # fmt: skip
ARROW_TIMES = ("timestamp", "duration", "date")  # so would these, through pandas


class Encoded(NamedTuple):
    codes: Array  # integers, with -1 for a null; or dates or durations, with NaT
    decode: Callable[[Array], Any]  # from a few codes to a column of their values
    # Whether each key has one code, and those sort as the keys should. Nulls are then not decoded.
    is_ordered: bool


def encoded(data: Any) -> Encoded | None:
    """None for anything but a column that has codes, or whose keys are objects."""
    data = data.data if is_xarray(data) else data
    dtype = declared_type(data)
    if hasattr(type(data), "to_physical"):
        return _of_polars(data) or _of_zoned(data)
    if (column := in_arrow(data)) is not None:
        if column is data:
            found = _of_arrow(column, ARROW_OBJECTS)
            return _decoding_to(_with_zone, found) or _of_zoned(column)
        found = _of_arrow(column, ARROW_OBJECTS + ARROW_TIMES)
        return _decoding_to(sys.modules["pandas"].arrays.ArrowExtensionArray, found)
    if type(dtype).__module__.partition(".")[0] == "pandas":
        return _of_pandas(getattr(data, "array", data), dtype) or _of_zoned(data)
    return None


def ranked(values: Any) -> Encoded | None:
    """What `decode` gave, in order, if its library can sort it. Python's sort is far slower."""
    if hasattr(type(values), "to_physical"):
        return _of_polars(values)
    if hasattr(type(values), "categories"):  # pandas, which may keep their strings in Arrow
        if not _is_arrow_text(values.categories.dtype):
            return None
        values = values.astype(values.categories.dtype).__arrow_array__()
    column = in_arrow(values)
    if column is None or not str(column.type).startswith(ARROW_OBJECTS):
        return None
    ranks = np.asarray(importlib.import_module("pyarrow.compute").rank(column, tiebreaker="dense"))
    codes = np.where(np.asarray(column.is_null()), -1, ranks.astype(np.int64))
    rows = np.empty(len(codes) + 2, np.int64)  # one with each code
    rows[codes] = np.arange(len(codes))
    return Encoded(codes, lambda used: column.take(rows[used]), True)


def _decoding_to(convert: Callable[[Any], Any], found: Encoded | None) -> Encoded | None:
    return found and found._replace(decode=lambda codes: convert(found.decode(codes)))


def _zoned(column: Any) -> Times | None:
    """Dates with a zone. NumPy shows Arrow's and Polars' in UTC, which only suits that zone."""
    return None if zone_of(declared_type(column)) in (None, "UTC") else read_times(column)


def _with_zone(column: Any) -> Any:
    times = _zoned(column)
    return column if times is None else in_zone(times.array, times.zone)


def _of_zoned(column: Any) -> Encoded | None:
    if (times := _zoned(column)) is None or times.array.ndim != 1:
        return None
    return Encoded(times.array, lambda instants: in_zone(instants, times.zone), True)


def _of_pandas(array: Any, dtype: Any) -> Encoded | None:
    pandas = sys.modules["pandas"]

    def periods(ticks: Array) -> Any:
        return pandas.arrays.PeriodArray(ticks.view(np.int64), dtype=dtype)

    if isinstance(dtype, pandas.CategoricalDtype):
        from_codes = pandas.Categorical.from_codes
        return Encoded(array.codes, lambda x: from_codes(x, dtype=dtype), bool(dtype.ordered))
    if isinstance(dtype, pandas.PeriodDtype):
        return Encoded(array.view(np.int64).view("m8[s]"), periods, True)
    return _of_arrow(array.__arrow_array__(), ARROW_OBJECTS) if _is_arrow_text(dtype) else None


def _is_arrow_text(dtype: Any) -> bool:
    return isinstance(dtype, sys.modules["pandas"].StringDtype) and dtype.storage != "python"


def _of_arrow(column: Any, as_objects: tuple[str, ...]) -> Encoded | None:
    arrow = sys.modules["pyarrow"]
    if not arrow.types.is_dictionary(column.type):
        column = decoded(column)
        if not str(column.type).startswith(as_objects):
            return None
        column = importlib.import_module("pyarrow.compute").dictionary_encode(without_views(column))
    # Each chunk has a dictionary, which may be its own, repeat a value or hold a null.
    chunks, dictionaries, starts, total = chunks_of(column), [], [], 0
    for at, chunk in enumerate(chunks):
        if at == 0 or not chunk.dictionary.equals(chunks[at - 1].dictionary):
            dictionaries.append(without_views(chunk.dictionary))
            total += len(chunk.dictionary)
        starts.append(total - len(chunk.dictionary))
    dictionary, parts = dictionaries[0], [chunk.indices for chunk in chunks]
    if len(dictionaries) > 1 or column.type.ordered:
        merged = arrow.concat_arrays(dictionaries).dictionary_encode()
        parts = [merged.indices[at:].take(part) for part, at in zip(parts, starts, strict=True)]
        dictionary = merged.dictionary
    codes = arrow.chunked_array(parts)
    if not arrow.types.is_signed_integer(codes.type):
        codes = codes.cast("int32" if len(dictionary) < 2**31 else "int64")
    return Encoded(
        np.asarray(codes.fill_null(-1) if codes.null_count else codes),
        lambda used: dictionary.take(arrow.array(used, mask=used < 0)),
        column.type.ordered,
    )


def _of_polars(column: Any) -> Encoded | None:
    polars, kind = sys.modules["polars"], type(column.dtype).__name__
    index = np.int32 if len(column) < 2**31 else np.int64
    if kind == "Enum":
        return Encoded(_polars_codes(column.to_physical()), column.dtype.categories.gather, True)
    if kind == "Categorical":  # its categories are shared with other columns, and may be many
        codes = _polars_codes(column.to_physical())
        rows = np.empty(int(codes.max(initial=0)) + 2, index)  # one with each code, and with -1
        rows[codes] = np.arange(len(codes), dtype=index)
        return Encoded(codes, lambda used: column.gather(rows[used]).cast(str), False)
    if kind in ("String", "Binary", "Decimal", "Time"):
        distinct = column.unique().drop_nulls().sort()
        ranks = polars.Series(np.arange(len(distinct), dtype=index))
        codes = column.replace_strict(distinct, ranks, default=-1, return_dtype=ranks.dtype)
        return Encoded(codes.to_numpy(), distinct.gather, True)
    return None


def _polars_codes(codes: Any) -> Array:
    if codes.null_count():
        codes = codes.cast(sys.modules["polars"].Int32).fill_null(-1)
    return np.asarray(codes.to_numpy())
