"""NumPy's named spellings of gather and scatter."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ctensor._array.calling.arguments import one_of
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike, Out, Scalar, Target
from ctensor._array.convert import (
    as_tensor,
    cast_for_assignment,
    copy_of,
    new,
    same_labels,
    same_labels_except,
    same_units,
    unmask,
)
from ctensor._array.tensor import TensorBase
from ctensor._array.views import reshaped, stretched
from ctensor._core.overflow import Deferred
from ctensor._indexed import excerpts
from ctensor._indexed.access import as_index
from ctensor._indexed.bounds import integers_from_python
from ctensor._indexed.gather import coordinates, gather, take
from ctensor._indexed.scatter import scatter, sum_by_label, write_changes
from ctensor._indexed.spellings.masks import compress
from ctensor._indexed.spellings.operands import (
    ARRAYS,
    as_operand,
    as_table,
    destination,
    flat,
    native,
)
from ctensor._indexed.types import Mode, TakeMode

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def along_axis(shape: tuple[int, ...], indices: ArrayLike, axis: int) -> tuple[Any, Any, bool]:
    """The `indices`, `axes` and `along` that pair each index with its own line of a table."""
    try:
        index = as_index(indices)
    except TypeError as error:
        if unmask(indices)[1] is not None:
            raise
        raise IndexError(str(error)) from None
    axis = normalize_axis_index(axis, len(shape))
    if index.ndim != len(shape):
        raise ValueError(f"indices has {index.ndim} dimensions, but the tensor has {len(shape)}")
    lines = (*shape[:axis], index.shape[axis], *shape[axis + 1 :])
    if index.shape == lines:
        return (index,), (axis,), True
    if all(extent in (1, wanted) for extent, wanted in zip(index.shape, lines, strict=True)):
        return (stretched(index, lines),), (axis,), True
    # The table itself is broadcast, so several lines of the index share one of its own.
    grid: list[Any] = list(np.indices((*shape[:axis], 1, *shape[axis + 1 :]), sparse=True))
    grid[axis] = index
    return tuple(grid), tuple(range(len(shape))), False


@dialects
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    """Pick from each line along `axis` by the matching line of `indices`, as `argsort` gives it.

    The other axes broadcast. With `axis=None`, `indices` is a vector of positions in C order.
    """
    if axis is not None:
        same_labels_except(axis, arr, indices)
    table = as_table(arr, take_along_axis, indices, axis)
    if axis is None:
        (index,), _, _ = along_axis((int(table.size),), indices, 0)
        return take(table, index)
    index, axes, along = along_axis(table.shape, indices, axis)
    return gather(table, index, axes, 0, along=along)


@dialects
def put_along_axis(arr: Target, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Assign `values` to the places that `take_along_axis` reads. The last duplicate wins."""
    same_labels(indices, values)
    target = destination(arr)
    if axis is None:
        index, _, _ = along_axis((int(target.size),), indices, 0)
        put_flat(target, index[0], values, "raise")
    else:
        index, axes, along = along_axis(target.shape, indices, axis)
        scatter(target, index, axes, 0, values, "set", along=along, assigning=True)


def as_numbers(index: ArrayLike) -> Tensor:
    """An integer tensor, in which booleans count as 0 and 1."""
    data = index if isinstance(index, ARRAYS) else integers_from_python(index, "index")
    return copy_of(as_tensor(data), np.uint8) if data.dtype.kind == "b" else as_index(data)


@overload
def put(a: Target, ind: ArrayLike, v: ArrayLike, mode: TakeMode = "raise") -> None: ...
@overload
def put(a: ArrayLike, ind: ArrayLike, v: ArrayLike, *, accumulate: bool) -> Tensor: ...
@overload
def put(*args: ArrayLike, source: ArrayLike, **others: ArrayLike) -> Tensor: ...
@dialects
def put(
    a: Any,
    ind: ArrayLike | None = None,
    v: ArrayLike | None = None,
    mode: TakeMode | bool = "raise",
    *,
    index: ArrayLike | None = None,
    source: ArrayLike | None = None,
    accumulate: bool | None = None,
) -> Tensor | None:
    """Assign `v`, repeated or cut to length, to the C-order positions `ind`.

    `mode` is "raise", "wrap" or "clip". The last duplicate wins. With `index=`, `source=` or
    `accumulate=` it is PyTorch's, which returns a copy and leaves `a` as it is.
    """
    ind, v = one_of(ind, index, "ind and index"), one_of(v, source, "v and source")
    if ind is None or v is None:
        raise TypeError("put() needs positions and values")
    same_units(a, v)
    same_labels(ind, v)
    if isinstance(mode, bool):  # PyTorch's fourth argument
        mode, accumulate = "raise", one_of(mode, accumulate, "a fourth argument and accumulate")
    if index is not None or source is not None or accumulate is not None:
        if mode != "raise":
            raise TypeError("PyTorch's form of put() takes no mode")
        return copy_of(as_tensor(a), order="K").put_(ind, v, bool(accumulate))
    target = destination(a)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    places = flat(as_numbers(ind))
    model = target if isinstance(target, TensorBase) else new((), target.dtype)
    values = flat(cast_for_assignment(v, model))
    if len(values) == 0:
        return None
    if 1 < len(values) < len(places):
        values = flat(stretched(values, (-(-len(places) // len(values)), len(values))))
    put_flat(target, places, values[: len(places)], mode)
    return None


def put_flat(
    target: Target, index: Tensor, values: ArrayLike, mode: str, add: bool = False
) -> None:
    if isinstance(target, TensorBase):
        vector: Any = reshaped(target, -1)
    else:
        vector = target.reshape(-1) if target.flags.c_contiguous or target.ndim == 1 else None
    op = "sum" if add else "set"
    if vector is not None:
        scatter(vector, (index,), (0,), 0, values, op, mode=mode, assigning=not add)
    elif excerpts.are_few(index.numel(), index.numel(), int(target.size)):
        places = coordinates(index, target.shape, mode)
        scatter(target, places, 0, 0, values, op, assigning=not add)
    else:
        excerpt = excerpts.Excerpt(target)
        cells = excerpt.read(native(target.dtype))
        result = copy_of(cells)
        with Deferred(b"scatter"):
            put_flat(result, index, values, mode, add)
            write_changes(excerpt, cells, result)


@dialects
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in the vector `x`, or the sum of its `weights`.

    Counts are int64. Sums are float64, added in order, so they have the bits of NumPy's.
    """
    same_labels(x, weights)
    data, visible = unmask(x, nulls=True)
    values = weights if weights is None or type(weights) is np.ndarray else as_operand(weights)
    return sum_by_label(as_numbers(data), values, operator.index(minlength), visible)


# The Tensor methods whose arguments differ from those of the functions.


@dialects(index="indices")
def take_method(
    self: Tensor,
    indices: ArrayLike,
    axis: int | None = None,
    out: Out = None,
    mode: Mode = "raise",
    *,
    fill_value: Scalar = 0,
) -> Tensor:
    """The slices along `axis` that `indices` names; with `axis=None`, elements in C order."""
    return take(self, indices, axis, cast("Tensor", out), mode, fill_value=fill_value)


@overload
def put_method(
    self: Tensor, indices: ArrayLike, values: ArrayLike, mode: TakeMode = "raise"
) -> None: ...
@overload
def put_method(
    self: Tensor, indices: ArrayLike, values: ArrayLike, *, accumulate: bool
) -> Tensor: ...
@overload
def put_method(
    self: Tensor, *, index: ArrayLike, source: ArrayLike, accumulate: bool = False
) -> Tensor: ...
def put_method(
    self: Tensor,
    indices: ArrayLike | None = None,
    values: ArrayLike | None = None,
    mode: TakeMode = "raise",
    *,
    index: ArrayLike | None = None,
    source: ArrayLike | None = None,
    accumulate: bool | None = None,
) -> Tensor | None:
    """Assign `values`, repeated or cut to length, to the C-order positions `indices`.

    With `index=`, `source=` or `accumulate=` it is PyTorch's, which returns a copy.
    """
    either: Callable[..., Tensor | None] = put
    return either(self, indices, values, mode, index=index, source=source, accumulate=accumulate)


def put_(self: Tensor, index: ArrayLike, source: ArrayLike, accumulate: bool = False) -> Tensor:
    """Write, or add, one element of `source` at each of the C-order positions `index`."""
    same_labels(index, source)
    places, values = flat(as_numbers(index)), flat(as_tensor(source))
    if len(places) != len(values):
        raise ValueError(f"got {len(places)} positions, but {len(values)} values")
    put_flat(destination(self), places, values, "raise", accumulate)
    return self


def compress_method(
    self: Tensor, condition: ArrayLike, axis: int | None = None, out: Out = None
) -> Tensor:
    """The slices along `axis` whose entry in the vector `condition` is true."""
    return compress(condition, self, axis, out)
