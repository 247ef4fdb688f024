"""Diagonals and triangles."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ctensor._api.creation.sources import asarray
from ctensor._api.shape import axes, joining
from ctensor._api.shape.memory import as_strided
from ctensor._api.shape.reshaping import ravel
from ctensor._array.calling.arguments import write_into
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, Out, Target
from ctensor._array.convert import as_array, as_tensor, assign, copy_of, is_plain, new, same_units
from ctensor._array.dispatch import call
from ctensor._array.views import same_view

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def diagonal_view(tensor: Tensor, offset: int, row_axis: int, column_axis: int) -> Tensor:
    if tensor.ndim < 2:
        raise ValueError(f"a diagonal needs at least 2 dimensions, not {tensor.ndim}")
    pair = [normalize_axis_index(axis, tensor.ndim) for axis in (row_axis, column_axis)]
    if pair[0] == pair[1]:
        raise ValueError("the two axes of a diagonal cannot be the same")
    offset = operator.index(offset)
    corner = tensor.permute([d for d in range(tensor.ndim) if d not in pair] + pair)
    corner = corner[..., max(-offset, 0) :, max(offset, 0) :]
    *others, rows, columns = corner.shape
    *steps, down, across = corner.stride()
    length = min(rows, columns)
    return as_strided(corner, (*others, length), (*steps, down + across if length > 1 else 1))


@dialects
def diagonal(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    *,
    dim1: int | None = None,
    dim2: int | None = None,
) -> Tensor:
    """The view of the diagonal of two axes, which becomes the last axis.

    It is read-only, as in NumPy, unless the axes are named `dim1=` or `dim2=`, as in PyTorch.
    """
    view = diagonal_view(
        as_tensor(a), offset, axis1 if dim1 is None else dim1, axis2 if dim2 is None else dim2
    )
    return same_view(view, dim1 is None and dim2 is None)


def diag_embed(input: ArrayLike, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices in axes `dim1` and `dim2`, with the last axis of `input` on the diagonal."""
    values = as_tensor(input)
    if values.ndim == 0:
        raise ValueError("a diagonal needs at least 1 dimension")
    side = values.shape[-1] + abs(offset)
    result = new((*values.shape[:-1], side, side), values.dtype, values.device, zeroed=True)
    assign(diagonal_view(result, offset, -2, -1), values)
    return result if (dim1, dim2) == (-2, -1) else axes.moveaxis(result, (-2, -1), (dim1, dim2))


@dialects
def diag(
    v: ArrayLike, k: int | None = None, *, diagonal: int | None = None, out: Out = None
) -> Tensor:
    """A matrix with vector `v` on diagonal `k`, or that diagonal of matrix `v`, read-only."""
    if k is not None and diagonal is not None:
        raise TypeError("got both k and diagonal; give only one")
    tensor, offset = as_tensor(v), operator.index(k or diagonal or 0)
    if tensor.ndim not in (1, 2):
        raise ValueError(f"diag() takes a vector or a matrix, not {tensor.ndim} dimensions")
    if tensor.ndim == 1:
        return deliver(diag_embed(tensor, offset), out, resize=True)
    view = diagonal_view(tensor, offset, 0, 1)
    return deliver(same_view(view, True) if diagonal is None else copy_of(view), out, resize=True)


@dialects(offset="k")
def diagflat(v: ArrayLike, k: int | None = None, *, offset: int | None = None) -> Tensor:
    """A matrix with all the elements of `v` on diagonal `k`."""
    return diag_embed(ravel(v), k or 0)


def fill_diagonal(a: Target, val: ArrayLike, wrap: bool = False) -> None:
    """Write `val`, repeated as needed, along the main diagonal of `a`.

    With `wrap`, the diagonal of a tall matrix starts again after a gap of one row.
    """
    same_units(a, val)
    with write_into(a) as target:
        if target.ndim < 2 or (target.ndim > 2 and len(set(target.shape)) > 1):
            raise ValueError(f"expected a matrix or equal extents, but the shape is {target.shape}")
        length, period = min(target.shape), target.shape[1] + 1
        starts = range(0, len(target), period) if wrap else [0]
        counts = [min(length, len(target) - start) for start in starts]
        values = ravel(
            asarray(val if is_plain(val) else as_array(val), target.dtype, device=target.device)
        )
        if values.size == 0:
            return
        pieces = joining.resize(values, sum(counts)).split(counts)
        for start, piece in zip(starts, pieces, strict=True):
            assign(as_strided(target[start:], len(piece), sum(target.stride())), piece)


def _triangle(m: ArrayLike, k: int, lower: bool) -> Tensor:
    tensor = as_tensor(m)
    if tensor.ndim == 0:
        raise ValueError("a 0-d tensor has no triangle")
    rows, columns = tensor.shape[-2:][0], tensor.shape[-1]
    below = asarray(np.tri(rows, columns, max(-rows, min(k, columns)), bool), device=tensor.device)
    zero = new((), tensor.dtype, tensor.device, zeroed=True)
    return call(np.where, below, *((tensor, zero) if lower else (zero, tensor)))


@dialects(diagonal="k")
def tril(
    m: ArrayLike, k: int | None = None, *, diagonal: int | None = None, out: Out = None
) -> Tensor:
    """A copy with zeros above diagonal `k` of the last two axes."""
    return deliver(_triangle(m, operator.index(k or 0), lower=True), out, resize=True)


@dialects(diagonal="k")
def triu(
    m: ArrayLike, k: int | None = None, *, diagonal: int | None = None, out: Out = None
) -> Tensor:
    """A copy with zeros below diagonal `k` of the last two axes."""
    return deliver(_triangle(m, operator.index(k or 0) - 1, lower=False), out, resize=True)
