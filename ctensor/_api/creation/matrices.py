"""Special matrices, and the indices of their diagonals and triangles."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, SupportsIndex, cast

import numpy as np

from ctensor._api.creation.filled import zeros
from ctensor._api.creation.sources import asarray, model_of
from ctensor._api.shape.matrices import diagonal_view
from ctensor._array.calling.arguments import on_host, placement
from ctensor._array.calling.deriving import Function
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import ArrayLike, DeviceLike, DType, DTypeLike, Order, Out
from ctensor._array.convert import assign
from ctensor._array.dispatch import call
from ctensor._core.dtype import as_dtype

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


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
