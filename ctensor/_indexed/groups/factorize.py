"""Turns keys of any kind into dense labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np

from ctensor._array.calling.types import Array, ArrayLike
from ctensor._array.convert import as_tensor, same_labels
from ctensor._array.encodings import Encoded, encoded, ranked
from ctensor._array.foreign import Mask
from ctensor._array.tensor import host
from ctensor._cpu.backend import HOST
from ctensor._indexed.gather import take
from ctensor._indexed.groups.key_columns import (
    Column,
    encoded_texts,
    if_any,
    read_column,
    read_ordered,
)

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Keys: TypeAlias = "Tensor | Array"
KeyColumn: TypeAlias = "ArrayLike | list[Any]"


# fmt: off
@overload
def factorize(column: KeyColumn, /, *, sort: bool = True,
              dropna: bool = False) -> tuple[Tensor, Keys]: ...
@overload
def factorize(first: KeyColumn, second: KeyColumn, /, *others: KeyColumn, sort: bool = True,
              dropna: bool = False) -> tuple[Tensor, tuple[Keys, ...]]: ...
# fmt: on
def factorize(
    *columns: KeyColumn, sort: bool = True, dropna: bool = False
) -> tuple[Tensor, Keys | tuple[Keys, ...]]:
    """Number the distinct keys from 0, so that you can group by names, dates or large ids.

    Returns `codes, keys`. `codes` has each row's number, and is an index for `aggregate`.
    `keys[code]` is the key that a number stands for.

    columns: one or more vectors of the same length. They may hold integers, floats, booleans,
        dates, strings or hashable objects. With several columns, each combination that occurs gets
        a code, and `keys` is a tuple with a vector for each column.
    sort: number the keys in ascending order, or in the order that an ordered categorical
        declares. If False, number them in the order in which they first appear.
    dropna: give the code -1 to rows with a missing key. `mode="drop"` then skips those rows.

    NaN, NaT, None, nulls and masked elements are missing keys. Without `dropna` they form one more
    group, which sorts last. `keys` shows it as NaN, NaT or None, or as a masked element among
    integers and booleans. -0.0 and 0.0 are the same key.

    `codes` is an int32 tensor, or int64 from 2^31 rows on. `keys` is a tensor for numbers, and
    otherwise a NumPy array. The call runs on the CPU. Its temporary memory is a table of at most
    8 MiB, or 10 bytes a row if the keys do not fit in that. Each distinct key takes 8 more bytes,
    or 40 with `sort`.

    >>> codes, cities = ct.factorize(["Oslo", "Lima", "Lima", "Oslo"])
    >>> codes.tolist(), cities.tolist()
    ([1, 0, 0, 1], ['Lima', 'Oslo'])
    >>> ct.aggregate(codes, [10, 1, 2, 30]).tolist()
    [3, 40]
    """
    if not columns:
        raise TypeError("factorize needs at least one column")
    same_labels(*(column for column in columns if not isinstance(column, list | tuple)))
    codes, found = number_keys(columns, bool(sort), bool(dropna))
    keys = [
        as_tensor(each) if type(each) is np.ndarray and each.dtype.kind in "biuf" else each
        for each in found
    ]
    return as_tensor(codes), keys[0] if len(keys) == 1 else tuple(keys)


def number_keys(columns: Sequence[Any], sort: bool, dropna: bool) -> tuple[Array, list[Array]]:
    """`factorize`, in ndarrays. A column may be `Encoded` already."""
    read = []
    for column in columns:
        coded = column if isinstance(column, Encoded) else encoded(column) or encoded_texts(column)
        if coded is None:
            read.append(read_column(column, sort))
        elif coded.is_ordered:
            read.append(read_ordered(coded))
        else:
            codes, keys = number_encoded(coded, sort, dropna)
            if len(columns) == 1:
                return codes, [keys]
            read.append(Column(codes, if_any(codes < 0), keys.take))
    return number_rows(read, sort, dropna)


def number_encoded(column: Encoded, sort: bool, dropna: bool) -> tuple[Array, Array]:
    """Only the values that occur are decoded. Those may repeat, or be missing."""
    codes, (used,) = number_columns([column.codes.view()], None if sort else False, False)
    values = column.decode(used)
    in_order = ranked(values)
    read = read_column(values, sort) if in_order is None else read_ordered(in_order)
    ranks, (keys,) = number_rows([read], sort, dropna)
    if (ranks != np.arange(len(ranks))).any():
        codes = host(take(ranks.astype(codes.dtype), codes))
    return codes, keys


def number_rows(read: list[Column], sort: bool, dropna: bool) -> tuple[Array, list[Array]]:
    if len({len(column.items) for column in read}) > 1:
        lengths = [len(column.items) for column in read]
        raise ValueError(f"the columns must have the same length, but have lengths {lengths}")
    masks = [column.missing for column in read if column.missing is not None]
    dropped = np.logical_or.reduce(masks) if dropna and masks else None
    fields = [[column.items] if dropna else fields_of(column) for column in read]
    codes, distinct = number_columns(
        [field for each in fields for field in each], sort, dropna, dropped
    )
    found = iter(distinct)
    return codes, [
        keys_of(column, *(next(found) for _ in each))
        for column, each in zip(read, fields, strict=True)
    ]


def fields_of(column: Column) -> list[Array]:
    """What the kernel compares. A leading flag makes the missing rows one key, and the last."""
    items, missing, _ = column
    if missing is None:
        return [items]
    # A value that occurs anyway does not widen the range, on which the fastest method depends.
    return [missing, np.where(missing, items[np.argmin(missing)], items)]


def keys_of(column: Column, *fields: Array) -> Array:
    """A column's keys, from the distinct values of its fields."""
    *flags, found = fields
    present = ~flags[0] if flags else ...
    keys = found[present] if column.decode is None else column.decode(found[present])
    if flags:
        kind = keys.dtype.kind
        if kind in "biu":
            shown: Array = np.ma.array(np.zeros(len(found), keys.dtype), mask=True)
        else:  # None becomes NaN among floats, and NaT among dates
            shown = np.full(len(found), None, keys.dtype if kind in "fmM" else object)
        shown[present] = keys
        keys = shown
    return keys


def number_columns(
    columns: list[Array],
    sort: bool | None,
    dropna: bool,
    dropped: Mask | None = None,
    wide: bool = False,
) -> tuple[Array, list[Array]]:
    """Each row's code, and the keys. Rows that are `dropped`, or with `dropna` hold NaN, get -1."""
    keys: list[Array] = []

    def allocate(count: int) -> list[Array]:
        keys.extend(np.empty(count, column.dtype) for column in columns)
        return keys

    masked = None if dropped is None else dropped.view(np.uint8)
    return HOST.number_rows(columns, masked, sort, dropna, allocate, wide), keys


def number_matrix(rows: Array, wide: bool = False) -> tuple[Array, Array]:
    """Each row's rank among the distinct rows of an integer matrix, and those."""
    found: list[Array] = []

    def allocate(count: int) -> Array:
        found.append(np.empty((count, rows.shape[1]), rows.dtype))
        return found[0].T

    return HOST.number_rows(list(rows.T), None, True, False, allocate, wide), found[0]
