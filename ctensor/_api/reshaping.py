"""The same elements, read in some order into another shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ctensor._api.conversion import model_of
from ctensor._array.calling.arguments import given, integers, is_integer, read_order, viewable
from ctensor._array.calling.dialect import dialects, sizes
from ctensor._array.calling.types import ArrayLike, Axes, DTypeLike, Order, ShapeLike
from ctensor._array.convert import copy_of
from ctensor._array.tensor import TensorBase
from ctensor._array.views import permuted, reinterpreted, reshaped, reversed_axes, same_view

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "expand_dims", "flatten", "ndim", "numel", "ravel",
    "reshape", "shape", "size", "squeeze", "unflatten", "unsqueeze",
]  # fmt: skip


def _reads_by_columns(tensor: Tensor, order: str) -> bool:
    return order == "F" or (
        order == "A" and tensor.is_contiguous("F") and not tensor.is_contiguous()
    )


def _reshape_by_rows(tensor: Tensor, shape: ShapeLike, copy: bool | None = None) -> Tensor:
    view = reshaped(tensor, shape)
    if view is not None:
        return copy_of(view) if copy else view
    if copy is not None and not copy:
        raise ValueError(
            f"strides {tensor.stride()} over shape {tensor.shape} allow no view of shape {shape}; "
            "reshape() copies when it must, unless it is given copy=False"
        )
    return _reshape_by_rows(copy_of(tensor), shape)


@dialects
def reshape(
    a: ArrayLike, shape: ShapeLike, order: Order | None = "C", *, copy: bool | None = None
) -> Tensor:
    """The elements, read and placed in `order`, in a new shape. One extent may be -1.

    The result is a view when the strides allow it. `copy=True` always copies; False never does.
    """
    tensor = viewable(a)
    if order != "C" and _reads_by_columns(tensor, read_order(order, "C", "CFA")):
        return reversed_axes(_reshape_by_rows(reversed_axes(tensor), integers(shape)[::-1], copy))
    return _reshape_by_rows(tensor, shape, copy)


def reshape_method(
    self: Tensor,
    *extents: ShapeLike,
    shape: ShapeLike | None = None,
    order: Order | None = "C",
    copy: bool | None = None,
) -> Tensor:
    """The elements in a new shape, given as `(2, 3)` or `2, 3`: a view if the strides allow it."""
    if bool(extents) == (shape is not None):
        raise TypeError("reshape() takes exactly one shape")
    wanted = sizes(extents) if shape is None else shape
    if order == "C":
        return _reshape_by_rows(viewable(self), wanted, copy)
    return reshape(self, wanted, order, copy=copy)


def view(
    self: Tensor,
    *extents: ShapeLike | DTypeLike,
    dtype: DTypeLike | None = None,
    size: ShapeLike | None = None,
) -> Tensor:
    """The same memory in a new shape, `view(2, 3)`, or as another dtype. It never copies."""
    if len(extents) + (size is not None) + (dtype is not None) > max(len(extents), 1):
        raise TypeError("view() takes either a shape or a dtype")
    if len(extents) == 1 and not isinstance(extents[0], tuple | list | int):
        named: Any = extents[0]
        if isinstance(named, str | type) or not (is_integer(named) or hasattr(named, "__iter__")):
            extents, dtype = (), named
    if extents or size is not None:
        return _reshape_by_rows(
            viewable(self), sizes(extents) if size is None else size, copy=False
        )
    return same_view(self) if dtype is None else reinterpreted(self, dtype)


def _axes_in_memory_order(tensor: Tensor) -> list[int]:
    """NumPy's order K: longest stride first. An axis that never moves says nothing of its place."""
    steps = [abs(s) if n > 1 else 0 for n, s in zip(tensor.shape, tensor.stride(), strict=True)]
    axes: list[int] = []
    for axis in reversed(range(tensor.ndim)):
        place = 0
        for position, other in enumerate(axes):
            if steps[axis] and steps[other]:
                if steps[other] <= steps[axis]:
                    break
                place = position + 1
        axes.insert(place, axis)
    return axes


def _in_reading_order(tensor: Tensor, order: Order | None) -> Tensor:
    """The view whose row-major order is the tensor's `order`."""
    letter = read_order(order, "C")
    if letter == "K":
        return permuted(tensor, _axes_in_memory_order(tensor))
    return reversed_axes(tensor) if _reads_by_columns(tensor, letter) else tensor


@dialects
def ravel(a: ArrayLike, order: Order | None = "C") -> Tensor:
    """The elements in order C, F, A or K as a contiguous vector: a view if they already are one."""
    tensor = _in_reading_order(viewable(a), order)
    return _reshape_by_rows(tensor if tensor.is_contiguous() else copy_of(tensor), -1)


def flatten(input: ArrayLike, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The axes from `start_dim` to `end_dim` merged into one: a view if the strides allow it."""
    tensor = viewable(input)
    extents = tensor.shape or (1,)
    first = normalize_axis_index(start_dim, len(extents))
    stop = normalize_axis_index(end_dim, len(extents)) + 1
    if first >= stop:
        raise ValueError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    merged = (*extents[:first], math.prod(extents[first:stop]), *extents[stop:])
    return _reshape_by_rows(tensor, merged)


def flatten_method(
    self: Tensor,
    *args: Order | int | None,
    order: Order | None = None,
    start_dim: int | None = None,
    end_dim: int | None = None,
) -> Tensor:
    """A copy as a vector, in `order` C, F, A or K.

    With `start_dim` or `end_dim`, as in `flatten(1)`, those axes merge, as a view if possible.
    """
    merges = start_dim is not None or end_dim is not None
    chosen: Callable[..., Tensor] = (
        flatten if merges or (args and is_integer(args[0])) else _flat_copy
    )
    if order is None and not merges:
        return chosen(self, *args)
    return chosen(self, *args, **given(order=order, start_dim=start_dim, end_dim=end_dim))


def _flat_copy(tensor: Tensor, order: Order | None = "C") -> Tensor:
    return _reshape_by_rows(copy_of(_in_reading_order(tensor, order)), -1)


def unflatten(input: ArrayLike, dim: int, sizes: ShapeLike) -> Tensor:
    """A view with axis `dim` split into `sizes`, of which one may be -1."""
    tensor = viewable(input)
    dim = normalize_axis_index(dim, tensor.ndim)
    parts = integers(sizes)
    known = math.prod(part for part in parts if part != -1)
    if parts.count(-1) == 1 and known > 0:
        parts = tuple(tensor.shape[dim] // known if part == -1 else part for part in parts)
    if not parts or min(parts) < 0 or math.prod(parts) != tensor.shape[dim]:
        raise ValueError(f"cannot split an axis of size {tensor.shape[dim]} into {sizes}")
    return _reshape_by_rows(tensor, (*tensor.shape[:dim], *parts, *tensor.shape[dim + 1 :]))


def squeeze_where_possible(a: ArrayLike, axis: Axes | None = None) -> Tensor:
    """A view without those axes in `axis` (all by default) whose extent is 1."""
    tensor = viewable(a)
    named = (
        range(tensor.ndim)
        if axis is None
        else normalize_axis_tuple(integers(axis), max(tensor.ndim, 1))
    )
    key = [0 if n == 1 and d in named else slice(None) for d, n in enumerate(tensor.shape)]
    return tensor[(*key, ...)]


@dialects(with_dim=squeeze_where_possible)
def squeeze(a: ArrayLike, axis: Axes | None = None) -> Tensor:
    """A view without the axes of extent 1, or without those in `axis`.

    Naming a longer axis is an error with `axis`, and does nothing with `dim`.
    """
    tensor = viewable(a)
    if axis is not None:
        for d in normalize_axis_tuple(integers(axis), max(tensor.ndim, 1)):
            if tensor.ndim and tensor.shape[d] != 1:
                raise ValueError(f"cannot squeeze out axis {d}, whose size is {tensor.shape[d]}")
    return squeeze_where_possible(tensor, axis)


@dialects
def expand_dims(a: ArrayLike, axis: Axes = 0) -> Tensor:
    """A view with an axis of extent 1 at each position, counted in the result, of `axis`."""
    tensor = viewable(a)
    added = integers(axis)
    added = normalize_axis_tuple(added, tensor.ndim + len(added))
    extents = list(tensor.shape)
    for d in sorted(added):
        extents.insert(d, 1)
    return _reshape_by_rows(tensor, extents)


unsqueeze = expand_dims


def _each_at_least(arrays: tuple[ArrayLike, ...], *keys: object) -> Tensor | tuple[Tensor, ...]:
    tensors = [viewable(array) for array in arrays]
    results = tuple(x[keys[x.ndim]] if x.ndim < len(keys) else x for x in tensors)
    return results[0] if len(results) == 1 else results


@overload
def atleast_1d(array: ArrayLike, /) -> Tensor: ...
@overload
def atleast_1d(first: ArrayLike, second: ArrayLike, /, *more: ArrayLike) -> tuple[Tensor, ...]: ...
@dialects
def atleast_1d(*arrays: ArrayLike) -> Tensor | tuple[Tensor, ...]:
    """Each argument as a tensor with at least one axis."""
    return _each_at_least(arrays, None)


@overload
def atleast_2d(array: ArrayLike, /) -> Tensor: ...
@overload
def atleast_2d(first: ArrayLike, second: ArrayLike, /, *more: ArrayLike) -> tuple[Tensor, ...]: ...
@dialects
def atleast_2d(*arrays: ArrayLike) -> Tensor | tuple[Tensor, ...]:
    """Each argument as a tensor with at least two axes; a vector becomes a row."""
    return _each_at_least(arrays, (None, None), None)


@overload
def atleast_3d(array: ArrayLike, /) -> Tensor: ...
@overload
def atleast_3d(first: ArrayLike, second: ArrayLike, /, *more: ArrayLike) -> tuple[Tensor, ...]: ...
@dialects
def atleast_3d(*arrays: ArrayLike) -> Tensor | tuple[Tensor, ...]:
    """Each argument with at least three axes: (n,) becomes (1, n, 1), and (m, n) (m, n, 1)."""
    return _each_at_least(arrays, (None, None, None), (None, ..., None), (..., None))


@dialects
def shape(a: ArrayLike) -> tuple[int, ...]:
    """The extent of each axis."""
    return a.shape if isinstance(a, TensorBase) else model_of(a).shape


@dialects
def ndim(a: ArrayLike) -> int:
    """The number of axes."""
    return len(shape(a))


@dialects
def size(a: ArrayLike, axis: Axes | None = None) -> int:
    """The number of elements, in all or along `axis`."""
    extents = shape(a)
    if axis is None:
        return math.prod(extents)
    return math.prod([extents[d] for d in normalize_axis_tuple(integers(axis), len(extents))])


def numel(input: ArrayLike) -> int:
    """The number of elements."""
    return size(input)
