"""Turns keys of any kind into dense labels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, overload

import numpy as np

from ctensor._base import skipping
from ctensor._base.convert import as_tensor, unmask
from ctensor._base.foreign import Mask
from ctensor._base.tensor import TensorBase, host
from ctensor._cpu.segments.distinct import number_rows
from ctensor._ops.calling.types import Array, ArrayLike

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Keys: TypeAlias = "Tensor | Array"
KeyColumn: TypeAlias = "ArrayLike | list[Any]"


class Column(NamedTuple):
    items: Array  # what the kernel compares
    visible: Mask | None
    objects: Array | None = None  # if the items only number these


# fmt: off
@overload
def factorize(column: KeyColumn, /, *, sort: bool = True) -> tuple[Tensor, Keys]: ...
@overload
def factorize(first: KeyColumn, second: KeyColumn, /, *others: KeyColumn,
              sort: bool = True) -> tuple[Tensor, tuple[Keys, ...]]: ...
# fmt: on
def factorize(*columns: KeyColumn, sort: bool = True) -> tuple[Tensor, Keys | tuple[Keys, ...]]:
    """Number the distinct keys: returns each row's code, and the key of each code.

    columns: vectors of one length that hold integers, floats, booleans, dates, strings or
        hashable objects. With several, a key is a row of them, and `keys` is a tuple of vectors.
    sort: whether the keys ascend. Otherwise they are in order of first appearance.

    A row with NaN, NaT, None or a masked element gets the code -1, which `mode="drop"` skips.
    Keys are Tensors where one can hold them, and otherwise ndarrays.
    """
    if not columns:
        raise TypeError("factorize needs at least one column")
    read = [read_column(column, bool(sort)) for column in columns]
    if len(lengths := {len(column.items) for column in read}) > 1:
        raise ValueError(f"the columns must have one length, but have {sorted(lengths)}")
    visible = skipping.both(column.visible for column in read)
    codes, distinct = number_columns([column.items for column in read], visible, bool(sort))
    keys = [
        as_keys(found if column.objects is None else column.objects[found])
        for column, found in zip(read, distinct, strict=True)
    ]
    return as_tensor(codes), keys[0] if len(keys) == 1 else tuple(keys)


def number_columns(
    columns: list[Array], visible: Mask | None, sort: bool, wide: bool = False
) -> tuple[Array, list[Array]]:
    keys: list[Array] = []

    def allocate(count: int) -> list[Array]:
        keys.extend(np.empty(count, column.dtype) for column in columns)
        return keys

    masked = None if visible is None else np.logical_not(visible).view(np.uint8)
    return number_rows(columns, masked, sort, allocate, wide), keys


def number_matrix(rows: Array, wide: bool = False) -> tuple[Array, Array]:
    """Each row's rank among the distinct rows of an integer matrix, and those."""
    found: list[Array] = []

    def allocate(count: int) -> Array:
        found.append(np.empty((count, rows.shape[1]), rows.dtype))
        return found[0].T

    return number_rows(list(rows.T), None, True, allocate, wide), found[0]


def as_keys(keys: Array) -> Keys:
    return as_tensor(keys) if keys.dtype.kind in "biuf" else keys


def read_column(given: object, sort: bool) -> Column:
    array, visible = column_array(given)
    if array.ndim != 1:
        raise ValueError(
            f"a column must be a vector, but has shape {array.shape}; "
            "pass each column as its own argument, or ravel() it"
        )
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind in "OT":
        return number_objects(array, visible, sort)
    if array.dtype.kind not in "biufmMSU" or (array.dtype.kind == "f" and array.itemsize > 8):
        hint = "; pass each field as its own argument" if array.dtype.names else ""
        raise TypeError(f"cannot factorize keys of {array.dtype}{hint}")
    # The view is private, so no other thread can reshape it.
    return Column(array.astype(array.dtype.newbyteorder("="), copy=False).view(), visible)


def column_array(given: object) -> tuple[Array, Mask | None]:
    if isinstance(given, TensorBase):
        if given.is_cuda:
            from ctensor._ops.gpu.operands import unsupported

            raise unsupported("factorize (unlike Plan.from_keys)")
        return host(given), None
    if isinstance(given, list | tuple):
        kinds = set(map(type, given))
        if kinds in ({float}, {bool}):
            return np.array(given), None
        if kinds in ({str}, {bytes}):
            texts = np.array(given)
            if np.strings.str_len(texts).sum() == sum(map(len, given)):  # no trailing NUL was cut
                return texts, None
        if kinds == {int} and (integers := np.array(given)).dtype.kind in "iu":
            return integers, None
        # NumPy would make strings or floats of a mixture, and so merge keys or hide missing ones.
        mixes_integers = len(kinds) > 1 and any(map(is_numpy_integer, kinds))
        if mixes_integers or any(issubclass(kind, str | bytes | int | None) for kind in kinds):
            return np.fromiter(given, object, len(given)), None
    array, visible = unmask(given, nulls=True)
    return np.asarray(array), visible


def is_numpy_integer(kind: type) -> bool:
    return issubclass(kind, np.integer) and kind is not np.timedelta64


def is_missing(key: object) -> bool:
    return key is None or type(key).__name__ == "NAType" or bool(key != key)


def number_objects(array: Array, visible: Mask | None, sort: bool) -> Column:
    if visible is not None:
        array = array.astype(object)
        array[~visible] = None
    items: list[Any] = [None if item is np.ma.masked else item for item in array.tolist()]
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
    visible = None if len(keys) == len(numbers) else codes >= 0
    return Column(codes, visible, array_of_keys(keys, array.dtype))


def array_of_keys(keys: list[Any], dtype: np.dtype[Any]) -> Array:
    """Numbers get a dtype of their own, if one holds them all exactly."""
    if keys and all(isinstance(key, int | float | np.number | np.bool_) for key in keys):
        numbers = np.array(keys)
        # Only Python's integers compare exactly with floats.
        exact = [int(key) if is_numpy_integer(type(key)) else key for key in keys]
        if numbers.dtype.kind in "biuf" and numbers.itemsize <= 8 and numbers.tolist() == exact:
            return numbers
    return np.fromiter(keys, object, len(keys)).astype(dtype, copy=False)
