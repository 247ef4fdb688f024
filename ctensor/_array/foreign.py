"""The one way in for other libraries' arrays, and for lists that hold them.

Each is recognised by its protocols and attributes, so no library is imported. Tensors, plain
ndarrays and numbers never get this far: `convert.pyx` takes them.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ctensor._array import alignment, columns, nulls, pytorch
from ctensor._array.dlpack import array_over

Array: TypeAlias = npt.NDArray[Any]
Mask: TypeAlias = npt.NDArray[np.bool_]

NESTING = alignment.NESTING


def read(data: object, destination: np.dtype[Any] | None = None) -> Array:
    """The values of `data` as a plain ndarray. Raises if that would lose a mask or a digit.

    It also raises for a null that the dtype of its `destination` could not hold.
    """
    if destination is not None:
        nulls.require_room(data, destination)
    array, hidden = split(data)
    if hidden is not None:
        raise masked_error(data)
    return array


def with_nan(data: object, dtype: np.dtype[Any] | None) -> Array:
    """For an explicit conversion to `dtype`: the values, with NaN for what is masked or null."""
    array, hidden = split(data, mask_nulls=True, detach=True)
    if dtype is not None:
        if hidden is not None and dtype.kind in "biu":
            raise nulls.no_room_error(dtype)
        nulls.require_room(data, dtype)
    return array if hidden is None else nulls.with_nan(array, hidden, may_round=dtype is not None)


def has_missing(data: object) -> bool:
    return nulls.has_any(data) or split(data, detach=True)[1] is not None


def masked_error(data: object) -> TypeError:
    return TypeError(
        f"this call cannot honour the masked elements of a {type(data).__name__}; "
        "replace them with filled(), or make them NaN with ct.asarray()"
    )


def split(data: Any, mask_nulls: bool = False, detach: bool = False) -> tuple[Array, Mask | None]:
    """The values of `data`, shared where possible, and its mask if that hides anything.

    mask_nulls: mask the nulls of integers and booleans, which otherwise become NaN.
    detach: read a PyTorch tensor even though its gradient is being recorded.
    """
    data = columns.decoded(data)
    if isinstance(data, np.ndarray):
        return np.asarray(data), hidden_in(data)
    if isinstance(data, list | tuple):
        return _split_items(data, mask_nulls, detach)
    if pytorch.is_tensor(data):
        if not detach:
            pytorch.require_no_gradient(data)
        return pytorch.values_of(data), None
    if is_lazy(data):
        return split(data.compute(), mask_nulls)  # its own conversion drops its chunks' masks
    if hasattr(type(data), "magnitude"):  # a quantity may wrap a masked array
        return np.asarray(data), hidden_in(data.magnitude)
    if hasattr(type(data), "__dlpack__") and not hasattr(data, "__array__"):
        return array_over(data), None
    array = np.asanyarray(data)  # a netCDF variable turns into a masked array
    if type(array) is not np.ndarray:
        return np.asarray(array), hidden_in(array)
    array, hidden = nulls.split(data, array)
    return (
        (array, hidden) if hidden is None or mask_nulls else (nulls.with_nan(array, hidden), None)
    )


def is_lazy(data: Any) -> bool:
    """Whether Dask has yet to compute `data`. pint and xarray have its methods in any case."""
    return hasattr(type(data), "__dask_graph__") and data.__dask_graph__() is not None


def _split_items(items: Any, mask_nulls: bool, detach: bool) -> tuple[Array, Mask | None]:
    unit_of(items)  # raises if the units differ, or if the nesting has no end
    alignment.labels_of(items)  # raises if the labels differ
    parts = [_split_item(item, mask_nulls, detach) for item in items]
    array = np.asarray([values for values, _ in parts])
    if all(hidden is None for _, hidden in parts):
        return array, None
    mask = np.zeros(array.shape, bool)
    for position, (_, hidden) in enumerate(parts):
        mask[position] = False if hidden is None else hidden
    return array, mask


def _split_item(item: Any, mask_nulls: bool, detach: bool) -> tuple[object, Mask | None]:
    if isinstance(item, alignment.NUMBERS):
        return item, None
    if item is np.ma.masked:  # a float, which must not make its neighbours floats
        return False, np.ones((), bool)
    array, hidden = split(item, mask_nulls, detach)
    return array[()] if array.dtype == object else array, hidden  # an object stays unwrapped


def hidden_in(array: object) -> Mask | None:
    """The mask of a masked ndarray, NumPy's or astropy's, unless it hides nothing."""
    mask = getattr(array, "mask", None) if isinstance(array, np.ndarray) else None
    if not isinstance(mask, np.ndarray | np.bool_):
        return None
    if mask.dtype.names:  # a record is hidden if any of its fields is
        mask = mask != np.zeros((), mask.dtype)
    return np.asarray(mask) if mask.any() else None


def unit_of(data: Any, depth: int = NESTING) -> Any:
    """The unit object that `data` carries, or None. A unit's mere name is a label."""
    if data is None or isinstance(data, alignment.NUMBERS) or type(data) is np.ndarray:
        return None
    if isinstance(data, list | tuple):
        return same_units(*alignment.arrays_in(data, depth), depth=depth - 1)
    if alignment.is_xarray(data):
        data = data.data
    # A frame answers to the names of its columns, so only its class is asked.
    holder = data if isinstance(data, np.ndarray) else type(data)
    for name in ("unit", "units"):
        if hasattr(holder, name) and not isinstance(unit := getattr(data, name), str):
            return unit
    return None


def same_units(*operands: object, depth: int = NESTING) -> Any:
    """The one unit among `operands`, or None. Bare numbers are taken to be in that unit."""
    common = None
    for operand in operands:
        unit = unit_of(operand, depth)
        if common is None:
            common = unit
        elif unit is not None and unit != common:
            raise units_error(common, unit)
    return common


def units_error(first: object, second: object) -> TypeError:
    return TypeError(
        f"the operands' units differ ('{first}' and '{second}'); convert one of them with to()"
    )


def target_array(target: object) -> Array:
    """A plain ndarray through which another library's array can be overwritten."""
    if pytorch.is_tensor(target):
        return pytorch.writable_values_of(target)
    if not isinstance(target, np.ndarray):
        kind = type(target)
        library = kind.__module__.partition(".")[0]
        name = kind.__name__ if library == "builtins" else f"{library}'s {kind.__name__}"
        raise TypeError(
            f"cannot write into {name}: out=, like an array that is changed in place, must be a "
            "Tensor or an ndarray, or a PyTorch tensor"
        )
    if hidden_in(target) is not None:
        raise hidden_target_error()
    return np.asarray(target)


def hidden_target_error() -> TypeError:
    return TypeError(
        "the target's mask would hide what is written; write into its data, and set its mask"
    )
