"""Reads a column of keys into a vector that the kernels can compare, and finds its missing rows."""

from __future__ import annotations

import collections
import datetime
import itertools
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ctensor._array import nulls
from ctensor._array.calling.types import Array
from ctensor._array.convert import unmask
from ctensor._array.devices import unsupported
from ctensor._array.encodings import Encoded
from ctensor._array.foreign import Mask
from ctensor._array.tensor import TensorBase, host
from ctensor._array.times import EPOCH

SAMPLED_TEXTS = 4096
MOST_PADDING = 4  # strings get a fixed width if that takes at most so many times their characters


class Column(NamedTuple):
    items: Array  # what the kernel compares
    missing: Mask | None  # the rows without a key, except that floats show them as NaN
    decode: Callable[[Array], Array] | None = None  # if the items only stand for the keys


class Instant(NamedTuple):
    """Python compares two times of one zone by their clocks, which repeat an hour each autumn."""

    since_epoch: datetime.timedelta


def read_column(given: Any, sort: bool) -> Column:
    array, visible = column_array(given)
    if array.ndim != 1:
        if array.ndim:
            found = f"has shape {array.shape}; pass each column as its own argument, or ravel() it"
        else:
            found = f"is {reprlib.repr(given)}; pass the keys in a list, and options by keyword"
        raise ValueError(f"a column must be a vector, but {found}")
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind in "OT":
        return number_objects(array, visible, sort)
    if array.dtype.kind not in "biufmMSU" or (array.dtype.kind == "f" and array.itemsize > 8):
        hint = "; pass each field as its own argument" if array.dtype.names else ""
        if array.dtype.kind == "c":
            hint = "; pass the real and imaginary parts as two columns"
        raise TypeError(f"cannot factorize keys of {array.dtype}{hint}")
    # The view is private, so no other thread can reshape it.
    items = array.astype(array.dtype.newbyteorder("="), copy=False).view()
    missing = None if visible is None else ~visible
    if items.dtype.kind == "f" and missing is not None:
        return Column(np.where(missing, np.nan, items), None)
    if items.dtype.kind in "mM":
        missing = np.isnat(items) if missing is None else missing | np.isnat(items)
    return Column(items, if_any(missing))


def if_any(missing: Mask | None) -> Mask | None:
    return missing if missing is not None and missing.any() else None


def read_ordered(column: Encoded) -> Column:
    codes = column.codes.view()
    missing = np.isnat(codes) if codes.dtype.kind in "mM" else codes < 0
    return Column(codes, if_any(missing), lambda found: column_array(column.decode(found))[0])


def encoded_texts(given: Any) -> Encoded | None:
    """Strings in a list or among objects, numbered by one pass through a dict."""
    is_list = isinstance(given, list | tuple)
    if not is_list:
        dtype = given.dtype if hasattr(type(given), "dtype") else None
        if getattr(dtype, "kind", None) not in ("O", "T") or np.ndim(given) != 1:
            return None
        given, visible = unmask(given, nulls=True)
        if visible is not None:
            return None
    if not isinstance(next(itertools.filterfalse(nulls.is_gap, given), None), str | bytes):
        return None
    numbers: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
    sample = given[:: len(given) // SAMPLED_TEXTS + 1]
    try:
        if is_list and len(set(sample)) > 0.95 * len(sample):  # so few repeats do not repay a dict
            return None
        codes = np.fromiter(map(numbers.__getitem__, given), np.int32, len(given))
    except (TypeError, OverflowError):
        return None
    if not all(isinstance(key, str | bytes) or nulls.is_gap(key) for key in numbers):
        return None
    distinct = np.fromiter(numbers, object, len(numbers))
    if is_list:
        return Encoded(codes, lambda used: distinct[used].tolist(), False)
    return Encoded(codes, lambda used: distinct[used].astype(given.dtype), False)


def fixed_width(texts: Sequence[Any]) -> Array | None:
    """None if that would waste much memory, or cut off a final NUL."""
    total = sum(map(len, texts))
    if max(map(len, texts)) > MOST_PADDING * (total / len(texts) + 8):
        return None
    array = np.array(texts)
    return array if np.strings.str_len(array).sum() == total else None


def column_array(given: Any) -> tuple[Array, Mask | None]:
    if isinstance(given, TensorBase):
        if given.is_cuda:
            raise unsupported("factorize (unlike Plan.from_keys)")
        return host(given), None
    if hasattr(type(given), "to_physical"):  # Polars
        if str(given.dtype) == "String":  # its fixed-width strings would lose a final NUL
            return given.to_numpy(), None
        if str(given.dtype) == "Time" and (given.to_physical() % 1000 != 0).any():
            raise ValueError("these times of day have nanoseconds; factorize their to_physical()")
    if isinstance(given, list | tuple):
        kinds = set(map(type, given))
        if kinds in ({float}, {bool}):
            return np.array(given), None
        if kinds in ({str}, {bytes}) and (texts := fixed_width(given)) is not None:
            return texts, None
        if kinds == {int} and (integers := np.array(given)).dtype.kind in "iu":
            return integers, None
        # NumPy would make strings or floats of a mixture, and so merge keys or hide missing ones.
        mixes_integers = len(kinds) > 1 and any(map(is_numpy_integer, kinds))
        if mixes_integers or not all(map(is_read_by_numpy, kinds)):
            return np.fromiter(given, object, len(given)), None
    array, visible = unmask(given, nulls=True)
    return np.asarray(array), visible


def is_numpy_integer(kind: type) -> bool:
    return issubclass(kind, np.integer) and kind is not np.timedelta64


def is_read_by_numpy(kind: type) -> bool:
    is_array = hasattr(kind, "__array__") and not issubclass(kind, str | bytes)
    return is_array or issubclass(kind, float | complex | list)


def is_missing(key: object) -> bool:
    return nulls.is_null(key) or key is np.ma.masked or bool(key != key)


def comparable(key: Any) -> Any:
    """A stand-in that is equal, and sorts, as the key should. None if the key is missing."""
    if isinstance(key, tuple):  # a row, whose missing parts sort last
        return tuple((part is None, part) for part in map(comparable, key))
    if isinstance(key, np.ndarray) and key is not np.ma.masked:
        return key  # which is refused as unhashable
    if is_missing(key):
        return None
    if isinstance(key, datetime.datetime) and key.utcoffset() is not None:
        return Instant(key - EPOCH)
    return int(key) if is_numpy_integer(type(key)) else key


def number_objects(array: Array, visible: Mask | None, sort: bool) -> Column:
    """Numbers each item through a dict, and -1 those that are missing."""
    given: list[Any] = array.tolist()
    for at in () if visible is None else np.flatnonzero(~visible):
        given[at] = None
    confused = tuple | datetime.datetime | np.integer | np.ndarray
    is_confused = any(issubclass(kind, confused) for kind in set(map(type, given)))
    items = list(map(comparable, given)) if is_confused else given
    try:
        numbers = dict.fromkeys(items, -1)
        present = [key for key in numbers if not is_missing(key)]
    except TypeError as error:
        raise TypeError(f"keys must be hashable: {error}") from None
    try:
        keys = sorted(present) if sort else present
    except TypeError as error:
        raise TypeError(f"the keys cannot be sorted ({error}); pass sort=False") from None
    numbers.update(zip(keys, range(len(keys)), strict=True))
    codes = np.fromiter(map(numbers.__getitem__, items), np.int64, len(items))
    missing = None if len(keys) == len(numbers) else codes < 0
    if is_confused:
        firsts = dict(zip(reversed(items), reversed(given), strict=True))
        keys = [firsts[key] for key in keys]
    return Column(codes, missing, array_of_keys(keys, array.dtype).take)


def array_of_keys(keys: list[Any], dtype: np.dtype[Any]) -> Array:
    """Numbers among objects get a dtype of their own, if one holds them all exactly."""
    is_number = (isinstance(key, int | float | np.number | np.bool_) for key in keys)
    if keys and all(is_number):
        numbers = np.array(keys)
        # Only Python's integers compare exactly with floats.
        exact = [int(key) if is_numpy_integer(type(key)) else key for key in keys]
        if numbers.dtype.kind in "biuf" and numbers.itemsize <= 8 and numbers.tolist() == exact:
            return numbers
    return np.fromiter(keys, object, len(keys)).astype(dtype, copy=False)
