"""Diagonals, triangles and special matrices, and their indices."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any, SupportsIndex, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ctensor._api import joining
from ctensor._api.axes import moveaxis
from ctensor._api.conversion import asarray, model_of
from ctensor._api.creation import zeros
from ctensor._api.memory import as_strided
from ctensor._api.reshaping import ravel
from ctensor._api.wrapping import Function
from ctensor._array.calling.arguments import on_host, placement, write_into
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, DeviceLike, DType, DTypeLike, Order, Out, Target
from ctensor._array.convert import as_array, as_tensor, assign, copy_of, is_plain, new, same_units
from ctensor._array.dispatch import call
from ctensor._array.views import same_view
from ctensor._core.dtype import as_dtype

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "diag", "diag_embed", "diag_indices", "diag_indices_from", "diagflat", "diagonal", "eye",
    "fill_diagonal", "identity", "tri", "tril", "tril_indices", "tril_indices_from", "triu",
    "triu_indices", "triu_indices_from", "vander",
]  # fmt: skip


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
    return result if (dim1, dim2) == (-2, -1) else moveaxis(result, (-2, -1), (dim1, dim2))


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


def eye(
    N: SupportsIndex,
    M: SupportsIndex | None = None,
    k: int | type | DType = 0,
    dtype: DTypeLike | None = None,
    order: Order = "C",
    *,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """An `N` by `M` matrix with ones on diagonal `k`, and zeros elsewhere."""
    if isinstance(k, type | np.dtype) and dtype is None:  # MindSpore's third argument
        dtype, k = k, 0
    dtype, device = placement(dtype, device, out, requires_grad)
    result = zeros((N, N if M is None else M), dtype, order, device=device)
    assign(diagonal_view(result, cast(int, k), 0, 1), 1)
    return deliver(result, out, resize=True)


def identity(
    n: SupportsIndex, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Tensor:
    """The `n` by `n` identity matrix."""
    return eye(n, dtype=dtype, device=device)


def tri(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """An `N` by `M` matrix with ones on and below diagonal `k`, and zeros above."""
    return asarray(np.tri(on_host(N), on_host(M), on_host(k), as_dtype(dtype)), device=device)


def _refusing_pytorchs_order(function: Function) -> Function:
    """Read as NumPy's `(n, k, m)`, PyTorch's `(rows, columns, offset)` names no real diagonal."""

    @functools.wraps(function)
    def checking(*args: Any, **keywords: Any) -> object:
        if len(args) > 1 and "m" not in keywords:
            n, k, m = args[0], args[1], args[2] if len(args) > 2 else None
            columns = n if m is None else m
            # Diagonal 1 of a single column is how NumPy lists the pairs among one item.
            if k >= max(columns, 2) or columns < 0:
                name = function.__name__
                raise TypeError(
                    f"{name}{args} asks for diagonal {k} of {columns} columns; if you mean that, "
                    f"write k={k}. For PyTorch's (rows, columns, offset), write "
                    f"stack({name}({n}, k={m or 0}, m={k}))"
                )
        return function(*args, **keywords)

    return cast(Function, checking)


@_refusing_pytorchs_order
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, Tensor]:
    """The rows and columns on and below diagonal `k` of an `n` by `m` matrix."""
    return call(np.tril_indices, n, k, m)


@_refusing_pytorchs_order
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, Tensor]:
    """The rows and columns on and above diagonal `k` of an `n` by `m` matrix."""
    return call(np.triu_indices, n, k, m)


def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    """The index of the main diagonal of a tensor whose `ndim` extents are all `n`."""
    return call(np.diag_indices, n, ndim)


def diag_indices_from(arr: ArrayLike) -> tuple[Tensor, ...]:
    """`diag_indices` for the shape of `arr`."""
    return call(np.diag_indices_from, model_of(arr))


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Tensor, Tensor]:
    """`tril_indices` for the shape of `arr`."""
    return call(np.tril_indices_from, model_of(arr), k)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Tensor, Tensor]:
    """`triu_indices` for the shape of `arr`."""
    return call(np.triu_indices_from, model_of(arr), k)


@dialects
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose `N` columns are powers of vector `x`. CPU only."""
    return call(np.vander, x, N, increasing)
