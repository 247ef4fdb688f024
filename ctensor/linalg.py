"""Linear algebra: `numpy.linalg` for tensors, and the Array API's `linalg` extension."""

from __future__ import annotations

import typing as _typing

import numpy as _np
from numpy.linalg import LinAlgError

from ctensor._api.math import zero_d as _zero_d
from ctensor._api.shape.reshaping import ndim as _ndim
from ctensor._array.calling.dialect import dialects as _dialects
from ctensor._array.calling.lifting import lifted as _lifted
from ctensor._array.calling.lifting import on_tensors as _on_tensors
from ctensor._array.convert import as_tensor as _as_tensor
from ctensor._array.views import view_through as _view_through

if _typing.TYPE_CHECKING:
    from ctensor._array.calling.types import ArrayLike
    from ctensor._tensor import Tensor

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip


def _vecdot_with_dim(x1: ArrayLike, x2: ArrayLike, /, *, axis: int) -> Tensor:
    """PyTorch counts the axis after broadcasting, and NumPy in each operand."""
    ndim = max(_ndim(x1), _ndim(x2))
    return vecdot(x1, x2, axis=_np.lib.array_utils.normalize_axis_index(axis, ndim) - ndim)


cholesky = _lifted(_np.linalg.cholesky)
cond = _lifted(_np.linalg.cond)
cross = _lifted(_np.linalg.cross, other="x2")
det = _lifted(_np.linalg.det)
eigvals = _lifted(_np.linalg.eigvals)
eigvalsh = _lifted(_np.linalg.eigvalsh)
inv = _lifted(_np.linalg.inv)
matmul = _lifted(_np.linalg.matmul, other="x2")
matrix_norm = _lifted(_np.linalg.matrix_norm)
matrix_power = _lifted(_np.linalg.matrix_power)
matrix_rank = _lifted(_np.linalg.matrix_rank)
multi_dot = _lifted(_np.linalg.multi_dot)
norm = _lifted(_np.linalg.norm)
outer = _lifted(_np.linalg.outer)
pinv = _lifted(_np.linalg.pinv)
solve = _lifted(_np.linalg.solve)
svdvals = _lifted(_np.linalg.svdvals)
tensorinv = _lifted(_np.linalg.tensorinv)
tensorsolve = _lifted(_np.linalg.tensorsolve)
trace = _lifted(_np.linalg.trace)
vecdot = _dialects(with_dim=_vecdot_with_dim, x="x1", y="x2")(_on_tensors(_np.linalg.vecdot))
vector_norm = _zero_d.lifted_along(_np.linalg.vector_norm, _zero_d.over_everything)
tensordot = _lifted(_np.linalg.tensordot, axis="axes")

eig = _lifted(_np.linalg.eig)
eigh = _lifted(_np.linalg.eigh)
lstsq = _lifted(_np.linalg.lstsq)
qr = _lifted(_np.linalg.qr)
slogdet = _lifted(_np.linalg.slogdet)
svd = _lifted(_np.linalg.svd)


@_dialects
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """A read-only view of one diagonal of each matrix in a stack."""
    return _view_through(_np.linalg.diagonal, _as_tensor(x), offset=offset)


@_dialects
def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """A view with the last two axes exchanged."""
    return _view_through(_np.linalg.matrix_transpose, _as_tensor(x))


def __dir__() -> list[str]:
    return list(__all__)
