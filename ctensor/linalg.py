"""Linear algebra: `numpy.linalg` for tensors, and the Array API's `linalg` extension."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from numpy.linalg import LinAlgError

from ctensor._api.products import det, matrix_power, slogdet
from ctensor._api.reshaping import ndim as _ndim
from ctensor._api.wrapping import (
    implemented_by,
    on_tensors,
    over_everything,
    with_zero_d_dim,
    wraps_numpy,
)
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike, Axes, Axis, DTypeLike, Out
from ctensor._array.convert import as_tensor
from ctensor._array.views import view_through

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip


# The fields of NumPy's own results, for type checkers.
class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _vecdot_with_dim(x1: ArrayLike, x2: ArrayLike, /, *, axis: int) -> Tensor:
    """PyTorch counts the axis after broadcasting, and NumPy in each operand."""
    ndim = max(_ndim(x1), _ndim(x2))
    return vecdot(x1, x2, axis=np.lib.array_utils.normalize_axis_index(axis, ndim) - ndim)


@wraps_numpy(np.linalg.cholesky)
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Tensor: ...
@wraps_numpy(np.linalg.cond)
def cond(x: ArrayLike, p: float | Literal["fro", "nuc"] | None = None) -> Tensor: ...
@wraps_numpy(np.linalg.cross, other="x2")
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: Axis = -1) -> Tensor: ...
@wraps_numpy(np.linalg.eig)
def eig(a: ArrayLike) -> EigResult: ...
@wraps_numpy(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: Literal["L", "U"] = "L") -> EigResult: ...
@wraps_numpy(np.linalg.eigvals)
def eigvals(a: ArrayLike) -> Tensor: ...
@wraps_numpy(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: Literal["L", "U"] = "L") -> Tensor: ...
@wraps_numpy(np.linalg.inv)
def inv(a: ArrayLike) -> Tensor: ...
@wraps_numpy(np.linalg.lstsq)
def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]: ...
@wraps_numpy(np.linalg.matmul, other="x2")
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor: ...
@wraps_numpy(np.linalg.matrix_norm)
def matrix_norm(
    x: ArrayLike, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro"
) -> Tensor: ...
@wraps_numpy(np.linalg.matrix_rank)
def matrix_rank(
    A: ArrayLike,
    tol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = None,
) -> Tensor: ...
@wraps_numpy(np.linalg.multi_dot)
def multi_dot(arrays: ArrayLike, *, out: Out = None) -> Tensor: ...
@wraps_numpy(np.linalg.norm)
def norm(
    x: ArrayLike,
    ord: float | Literal["fro", "nuc"] | None = None,
    axis: Axes | None = None,
    keepdims: bool = False,
) -> Tensor: ...
@wraps_numpy(np.linalg.outer)
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor: ...
@wraps_numpy(np.linalg.pinv)
def pinv(
    a: ArrayLike, rcond: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike = ...
) -> Tensor: ...
@overload
def qr(a: ArrayLike, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(a: ArrayLike, mode: Literal["r"]) -> Tensor: ...
@overload
def qr(a: ArrayLike, mode: Literal["raw"]) -> tuple[Tensor, Tensor]: ...
@wraps_numpy(np.linalg.qr)
def qr(*args: Any, **keywords: Any) -> Any: ...
@wraps_numpy(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> Tensor: ...
@overload
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    hermitian: bool = False,
) -> SVDResult: ...
@overload
def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Tensor: ...
@wraps_numpy(np.linalg.svd)
def svd(*args: Any, **keywords: Any) -> Any: ...
@wraps_numpy(np.linalg.svdvals)
def svdvals(x: ArrayLike, /) -> Tensor: ...
@wraps_numpy(np.linalg.tensordot, axis="axes")
def tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: int | Sequence[Axes] = 2) -> Tensor: ...
@wraps_numpy(np.linalg.tensorinv)
def tensorinv(a: ArrayLike, ind: int = 2) -> Tensor: ...
@wraps_numpy(np.linalg.tensorsolve)
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Axes | None = None) -> Tensor: ...
@wraps_numpy(np.linalg.trace)
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor: ...
@implemented_by(dialects(with_dim=_vecdot_with_dim, x="x1", y="x2")(on_tensors(np.linalg.vecdot)))
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: Axis = -1) -> Tensor: ...
@implemented_by(with_zero_d_dim(np.linalg.vector_norm, over_everything))
def vector_norm(
    x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor: ...


@dialects
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """A read-only view of one diagonal of each matrix in a stack."""
    return view_through(np.linalg.diagonal, as_tensor(x), offset=offset)


@dialects
def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """A view with the last two axes exchanged."""
    return view_through(np.linalg.matrix_transpose, as_tensor(x))


def __dir__() -> list[str]:
    return list(__all__)
