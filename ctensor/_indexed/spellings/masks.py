"""Boolean masks on any device, and the NumPy functions that find non-zero elements."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, cast, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ctensor._array import nulls
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike, Out
from ctensor._array.convert import as_tensor, copy_of, is_plain, new, same_labels_from
from ctensor._array.dispatch import call
from ctensor._array.views import permuted
from ctensor._cpu.backend import HOST
from ctensor._indexed.gather import gather, take
from ctensor._indexed.spellings.operands import as_table, flat

if TYPE_CHECKING:
    from ctensor._cpu.backend import PackedMask
    from ctensor._tensor import Tensor


def packed(mask: Tensor) -> PackedMask:
    return HOST.pack_mask(mask if mask.is_contiguous() else copy_of(mask))


def true_places(mask: Tensor) -> tuple[Tensor, ...]:
    """One vector of coordinates for each axis of a mask, which has at least one."""
    if mask.is_cuda:
        return tuple(call(np.nonzero, mask))
    bits = packed(mask)
    places = new((mask.ndim, bits.count), np.int64)
    bits.locate(places)
    return tuple([places[axis] for axis in range(mask.ndim)])


def select_where(tensor: Tensor, mask: Tensor) -> Tensor:
    """`tensor[mask]`, for a mask of the tensor's shape."""
    if mask.ndim == 0:
        tensor, mask = tensor[None], mask[None]
    if tensor.is_cuda or mask.is_cuda:
        return gather(tensor, true_places(mask), tuple(range(mask.ndim)), 0)
    bits = packed(mask)
    selected = new(bits.count, tensor.dtype)
    bits.select(tensor, selected)
    return selected


def truth_of(data: ArrayLike) -> Tensor:
    if not is_plain(data):
        nulls.require_truth_values(data)
    tensor = as_tensor(data)
    return tensor if tensor.dtype.kind == "b" else call(np.not_equal, tensor, 0)


@overload
def nonzero(a: ArrayLike, *, as_tuple: Literal[True] | None = None) -> tuple[Tensor, ...]: ...
@overload
def nonzero(a: ArrayLike, *, as_tuple: Literal[False]) -> Tensor: ...
@overload
def nonzero(
    *args: object, input: ArrayLike, as_tuple: Literal[True] | None = None
) -> tuple[Tensor, ...]: ...
@overload
def nonzero(*args: object, input: ArrayLike, as_tuple: Literal[False]) -> Tensor: ...
@dialects
def nonzero(a: ArrayLike, *, as_tuple: bool | None = None) -> Tensor | tuple[Tensor, ...]:
    """The coordinates of the non-zero elements, as one int64 vector for each axis.

    `as_tuple` picks PyTorch's forms: False gives the matrix of `argwhere`, and True also takes a
    0-d tensor, as a vector.
    """
    if as_tuple is not None and not as_tuple:
        return argwhere(a)
    mask = truth_of(a)
    if mask.ndim == 0 and as_tuple is None:
        raise ValueError("nonzero needs at least one dimension; use atleast_1d first")
    return true_places(mask if mask.ndim else mask[None])


@dialects
def argwhere(a: ArrayLike) -> Tensor:
    """The coordinates of the non-zero elements, as an int64 matrix with one row for each."""
    mask = truth_of(a)
    if mask.ndim == 0:
        return argwhere(mask[None])[:, :0]
    if mask.is_cuda:
        return call(np.stack, true_places(mask), axis=1)
    bits = packed(mask)
    places = new((bits.count, mask.ndim), np.int64)
    bits.locate(permuted(places, (1, 0)))
    return places


@dialects
def flatnonzero(a: ArrayLike) -> Tensor:
    """The positions, in C order, of the non-zero elements."""
    return true_places(flat(truth_of(a)))[0]


@dialects(input="a")
def compress(
    condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Out = None
) -> Tensor:
    """The slices along `axis` whose entry in the vector `condition` is true.

    With `axis=None`, the elements in C order. A short `condition` counts as padded with False.
    """
    same_labels_from(axis or 0, a, condition)
    mask, tensor = (
        truth_of(condition),
        as_tensor(as_table(a, lambda x: compress(condition, x, axis))),
    )
    if mask.ndim != 1:
        raise ValueError(f"condition must be 1-D, not of shape {mask.shape}")
    if axis is None or tensor.ndim == 0:
        tensor = flat(tensor)
    axis = normalize_axis_index(axis or 0, tensor.ndim)
    if out is None and mask.shape == tensor.shape:
        return select_where(tensor, mask)
    return cast("Tensor", take(tensor, true_places(mask)[0], axis, out))
