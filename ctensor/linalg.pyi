from collections.abc import Sequence
from typing import Literal, NamedTuple, overload, type_check_only

from numpy.linalg import LinAlgError

from ctensor._api.math.numerics import SlogdetResult
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike, Axes, Axis, DTypeLike, Out
from ctensor._tensor import Tensor

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip

@type_check_only
class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor

@type_check_only
class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor

@type_check_only
class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor

@dialects
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Tensor: ...
@dialects
def cond(x: ArrayLike, p: float | Literal["fro", "nuc"] | None = None) -> Tensor: ...
@dialects
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: Axis = -1) -> Tensor: ...
@dialects
def det(a: ArrayLike) -> Tensor: ...
@dialects
def eigvals(a: ArrayLike) -> Tensor: ...
@dialects
def eigvalsh(a: ArrayLike, UPLO: Literal["L", "U"] = "L") -> Tensor: ...
@dialects
def inv(a: ArrayLike) -> Tensor: ...
@dialects
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor: ...
@dialects
def matrix_norm(
    x: ArrayLike, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro"
) -> Tensor: ...
@dialects
def matrix_power(a: ArrayLike, n: int) -> Tensor: ...
@dialects
def matrix_rank(
    A: ArrayLike,
    tol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = None,
) -> Tensor: ...
@dialects
def multi_dot(arrays: ArrayLike, *, out: Out = None) -> Tensor: ...
@dialects
def norm(
    x: ArrayLike,
    ord: float | Literal["fro", "nuc"] | None = None,
    axis: Axes | None = None,
    keepdims: bool = False,
) -> Tensor: ...
@dialects
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor: ...
@dialects
def pinv(
    a: ArrayLike, rcond: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike = ...
) -> Tensor: ...
@dialects
def solve(a: ArrayLike, b: ArrayLike) -> Tensor: ...
@dialects
def svdvals(x: ArrayLike, /) -> Tensor: ...
@dialects
def tensorinv(a: ArrayLike, ind: int = 2) -> Tensor: ...
@dialects
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Axes | None = None) -> Tensor: ...
@dialects
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor: ...
@dialects
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: Axis = -1) -> Tensor: ...
@dialects
def vector_norm(
    x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor: ...
@dialects
def tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: int | Sequence[Axes] = 2) -> Tensor: ...
@dialects
def eig(a: ArrayLike) -> EigResult: ...
@dialects
def eigh(a: ArrayLike, UPLO: Literal["L", "U"] = "L") -> EigResult: ...
@dialects
def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]: ...
@overload
def qr(a: ArrayLike, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(a: ArrayLike, mode: Literal["r"]) -> Tensor: ...
@overload
def qr(a: ArrayLike, mode: Literal["raw"]) -> tuple[Tensor, Tensor]: ...
@dialects
def slogdet(a: ArrayLike) -> SlogdetResult: ...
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
@dialects
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor: ...
@dialects
def matrix_transpose(x: ArrayLike, /) -> Tensor: ...
