"""Readers of the arguments that creation and shape functions have in common."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array import pytorch
from ctensor._array.calling.types import ArrayLike, DeviceLike, DTypeLike, Out, ShapeLike
from ctensor._array.convert import as_array, as_tensor, copy_of, is_plain, writable_target
from ctensor._array.foreign import unit_of
from ctensor._array.tensor import TensorBase, host, is_readonly, is_scalar
from ctensor._core.dtype import get_default_dtype

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def is_sealed(tensor: Tensor) -> bool:
    """Whether this is a read-only copy of one element, such as `t[1, 2]`."""
    return is_scalar(tensor) and is_readonly(tensor)


def viewable(data: ArrayLike) -> Tensor:
    """`data` as a tensor to take views of. A sealed element is copied, to make them writable."""
    tensor = as_tensor(data)
    return copy_of(tensor) if is_sealed(tensor) else tensor


def on_host(data: Any) -> Any:
    """An array's values as an ndarray that is only to be read. Numbers and quantities stay."""
    if not isinstance(data, TensorBase):
        if is_plain(data):
            return data
        array = as_array(data)
        has_own_rules = hasattr(data, "__array_function__") and unit_of(data) is not None
        return data if has_own_rules or array.dtype == object else array
    return host(copy_of(data, None, "cpu", "A") if data.is_cuda else data)


def detached(data: Any, depth: int = 32) -> Any:
    """`data` for an explicit conversion, which also reads PyTorch's tensors that require grad."""
    if pytorch.is_tensor(data):
        return pytorch.resolved(data)
    if depth and type(data) in (list, tuple) and not is_plain(data):
        return type(data)([detached(item, depth - 1) for item in data])
    return data


def to_be_saved(data: Any, what: str) -> Any:
    """`data`, detached. Raises if it has a unit, for which no file format has a place."""
    columns = getattr(data, "columns", None) if hasattr(type(data), "__array__") else None
    for part in columns.values() if isinstance(columns, Mapping) else (data,):  # astropy's Table
        if (unit := unit_of(part)) is not None:
            raise TypeError(
                f"a file would lose the unit '{unit}' of {what}; save the bare numbers, and the "
                "unit's name beside them"
            )
    return detached(data)


def is_integer(value: Any) -> bool:
    """Whether `value` is one integer, as opposed to a sequence, a dtype or an order."""
    try:
        operator.index(value)
    except TypeError:
        return False
    return True


def integers(value: Any) -> tuple[int, ...]:
    """An integer or a sequence of them, as a tuple."""
    if isinstance(value, tuple | list) or (hasattr(value, "__iter__") and not is_integer(value)):
        return tuple(map(operator.index, value))
    return (operator.index(value),)


def read_order(order: str | None, default: str, allowed: str = "CFAK") -> str:
    """One of NumPy's letters for a memory order."""
    if order is None:
        return default
    if not isinstance(order, str):
        raise TypeError(f"order must be a string, not {type(order).__name__}")
    if len(order) != 1 or order.upper() not in allowed:
        raise ValueError(f"order must be one of {', '.join(map(repr, allowed))}, not {order!r}")
    return order.upper()


def _holds_only_python_numbers(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return all(map(_holds_only_python_numbers, data))
    return type(data) in (bool, int, float, complex, type(None))


def with_default_float(values: np.ndarray, given: Any) -> np.ndarray:
    """`values`, whose dtype NumPy inferred from `given`, with Python's floats at default width."""
    default = get_default_dtype()
    if default == np.float64 or values.dtype.kind not in "fc":
        return values
    if not _holds_only_python_numbers(given):
        return values
    return values.astype(default if values.dtype.kind == "f" else np.complex64)


def refuse_autograd(requires_grad: bool) -> None:
    """Accept PyTorch's `requires_grad=False`, and explain why True cannot work."""
    if requires_grad:
        raise NotImplementedError("ctensor has no autograd, so requires_grad must be False")


def placement(
    dtype: DTypeLike | None, device: DeviceLike | None, out: Out, requires_grad: bool
) -> tuple[DTypeLike | None, DeviceLike | None]:
    """A constructor's dtype and device, which default to those of `out`."""
    refuse_autograd(requires_grad)
    if out is None:
        return dtype, device
    if pytorch.is_tensor(out):
        out = pytorch.values_of(out)
    if not isinstance(out, TensorBase | np.ndarray):
        return dtype, device
    return out.dtype if dtype is None else dtype, out.device if device is None else device


def given(**keywords: object) -> dict[str, Any]:
    """The keywords that are not None, to pass on."""
    return {name: value for name, value in keywords.items() if value is not None}


def size_arguments(arguments: tuple[Any, ...], *named: Any) -> tuple[ShapeLike, tuple[Any, ...]]:
    """Split `(2, 3, dtype)` or `((2, 3), dtype)` into the shape and the rest.

    `named` holds the values of the keywords that can give the shape instead.
    """
    shapes = [shape for shape in named if shape is not None]
    if len(shapes) + bool(arguments) != 1:
        raise TypeError("expected exactly one shape")
    if shapes:
        return shapes[0], ()
    if len(arguments) == 1 or isinstance(arguments[0], tuple | list):
        return arguments[0], arguments[1:]
    count = next((k for k, value in enumerate(arguments) if not is_integer(value)), len(arguments))
    return (arguments[:count], arguments[count:]) if count else (arguments[0], arguments[1:])


def only_sizes(arguments: tuple[Any, ...], *named: Any) -> ShapeLike:
    """`size_arguments` where nothing may follow the shape."""
    shape, rest = size_arguments(arguments, *named)
    if rest:
        raise TypeError(f"sizes must be integers, not {rest[0]!r}")
    return shape


def one_of(first: Any, second: Any, names: str) -> Any:
    """Whichever of two spellings of one argument was given, or None."""
    if first is not None and second is not None:
        raise TypeError(f"got both {names}; give only one")
    return second if first is None else first


@contextlib.contextmanager
def write_into(target: Any) -> Iterator[Tensor]:
    """A tensor whose writes reach `target`, if need be through a copy.

    Only the elements that changed go back, since another thread may be writing the others.
    """
    tensor = writable_target(target)
    if not isinstance(target, np.ndarray) or target.ctypes.data == tensor.data_ptr():
        yield tensor
        return
    items = f"V{tensor.itemsize}"
    before = host(tensor).copy().view(items)
    yield tensor
    np.copyto(np.asarray(target), host(tensor), where=host(tensor).view(items) != before)
