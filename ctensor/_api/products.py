"""Matrix products, and the linear algebra that NumPy and PyTorch keep at the top level."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack

import numpy as np

from ctensor._api.conversion import as_floating, at_least_single, with_dtype
from ctensor._api.wrapping import on_tensors, over_everything, wraps_numpy
from ctensor._array import matched_axes
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import (
    ArrayLike,
    Axes,
    Axis,
    Casting,
    DTypeLike,
    Order,
    Out,
    Scalar,
)
from ctensor._array.convert import as_tensor, is_plain
from ctensor._array.dispatch import call, is_sparse
from ctensor._array.foreign_calls import require_product_units

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "addmm", "addmv", "baddbmm", "bmm", "cross", "det", "dist", "dot", "einsum", "ger", "inner",
    "inverse", "kron", "matrix_power", "mm", "mv", "norm", "outer", "pinverse", "slogdet",
    "tensordot", "trace", "vdot",
]  # fmt: skip

_sum = over_everything(on_tensors(np.sum))
_vector_norm = over_everything(on_tensors(np.linalg.vector_norm))


class SlogdetResult(NamedTuple):
    """The fields of NumPy's own result, for type checkers."""

    sign: Tensor
    logabsdet: Tensor


@wraps_numpy(np.dot, other="b")
def dot(a: ArrayLike, b: ArrayLike, out: Out = None) -> Tensor: ...
@wraps_numpy(np.vdot, other=1)
def vdot(a: ArrayLike, b: ArrayLike, /) -> Tensor: ...
@wraps_numpy(np.inner, other=1)
def inner(a: ArrayLike, b: ArrayLike, /) -> Tensor: ...
@wraps_numpy(np.outer, vec2="b")
def outer(a: ArrayLike, b: ArrayLike, out: Out = None) -> Tensor: ...
@wraps_numpy(np.kron, other="b")
def kron(a: ArrayLike, b: ArrayLike) -> Tensor: ...
@wraps_numpy(np.cross, other="b")
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: Axis = -1,
    axisb: Axis = -1,
    axisc: Axis = -1,
    axis: Axis | None = None,
) -> Tensor: ...
@wraps_numpy(np.trace)
def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: Axis = 0,
    axis2: Axis = 1,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Tensor: ...
@wraps_numpy(np.tensordot, axis="axes")
def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[Axes] = 2) -> Tensor: ...
@wraps_numpy(np.linalg.det)
def det(a: ArrayLike) -> Tensor: ...
@wraps_numpy(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> SlogdetResult: ...
@wraps_numpy(np.linalg.matrix_power)
def matrix_power(a: ArrayLike, n: int) -> Tensor: ...


ger = outer


@dialects
def cross_method(self: Tensor, other: ArrayLike, axis: int | None = None) -> Tensor:
    """PyTorch's cross product, by default along the first axis of size 3."""
    if axis is None and 3 in self.shape and as_tensor(other).ndim == self.ndim:
        axis = self.shape.index(3)
    return cross(self, other, axis=axis)


class EinsumOptions(TypedDict, total=False):
    """The keywords of `numpy.einsum`."""

    out: Out
    dtype: DTypeLike | None
    order: Order
    casting: Casting
    optimize: bool | str | Sequence[object]


def einsum(
    *operands: ArrayLike | Sequence[int | EllipsisType], **options: Unpack[EinsumOptions]
) -> Tensor:
    """`numpy.einsum` for tensors. After the subscripts, PyTorch's list of operands works too."""
    if len(operands) == 2 and isinstance(operands[0], str) and "," in operands[0]:
        subscripts, rest = operands
        operands = (subscripts, *rest) if isinstance(rest, list | tuple) else operands
    return call(np.einsum, *operands, **options)


def _require_aligned(total: object, a: object, b: object) -> None:
    if not is_plain(total, a, b):
        matched_axes.require_product(total, a, b)


def _product(name: str, a: Any, b: Any, ndims: tuple[int, int], out: Out) -> Tensor:
    _require_aligned(None, a, b)
    # A sparse operand has a shape too, and multiplies through its own operators.
    a, b = (x if is_sparse(x) else as_tensor(x) for x in (a, b))
    if (len(a.shape), len(b.shape)) != ndims or a.shape[:-2] != b.shape[:-2]:
        raise ValueError(
            f"{name} multiplies a {ndims[0]}-D by a {ndims[1]}-D tensor and does not broadcast, "
            f"but the shapes are {a.shape} and {b.shape}; matmul takes any"
        )
    return deliver(a @ b, out)


@dialects
def mm(a: ArrayLike, /, mat2: ArrayLike, *, out: Out = None) -> Tensor:
    """The product of two matrices."""
    return _product("mm", a, mat2, (2, 2), out)


@dialects
def bmm(a: ArrayLike, /, mat2: ArrayLike, *, out: Out = None) -> Tensor:
    """The products of two equally long stacks of matrices."""
    return _product("bmm", a, mat2, (3, 3), out)


@dialects
def mv(a: ArrayLike, /, vec: ArrayLike, *, out: Out = None) -> Tensor:
    """The product of a matrix and a vector."""
    return _product("mv", a, vec, (2, 1), out)


def _blended(x: ArrayLike, product: Tensor, beta: Scalar, alpha: Scalar, out: Out) -> Tensor:
    if beta == 0:  # as in BLAS, x is then not read, so its NaNs do not spread
        return call(np.multiply, product, alpha, out=out)
    return call(np.add, as_tensor(x) * beta, product * alpha, out=out)


@dialects
def addmm(
    x: ArrayLike,
    /,
    mat1: ArrayLike,
    mat2: ArrayLike,
    *,
    beta: Scalar = 1,
    alpha: Scalar = 1,
    out: Out = None,
) -> Tensor:
    """`beta * x + alpha * mm(mat1, mat2)`."""
    _require_aligned(x, mat1, mat2)
    require_product_units(x, mat1, mat2, in_numpy=False)
    return _blended(x, mm(mat1, mat2), beta, alpha, out)


@dialects
def addmv(
    x: ArrayLike,
    /,
    mat: ArrayLike,
    vec: ArrayLike,
    *,
    beta: Scalar = 1,
    alpha: Scalar = 1,
    out: Out = None,
) -> Tensor:
    """`beta * x + alpha * mv(mat, vec)`."""
    _require_aligned(x, mat, vec)
    require_product_units(x, mat, vec, in_numpy=False)
    return _blended(x, mv(mat, vec), beta, alpha, out)


@dialects
def baddbmm(
    x: ArrayLike,
    /,
    batch1: ArrayLike,
    batch2: ArrayLike,
    *,
    beta: Scalar = 1,
    alpha: Scalar = 1,
    out: Out = None,
) -> Tensor:
    """`beta * x + alpha * bmm(batch1, batch2)`."""
    _require_aligned(x, batch1, batch2)
    require_product_units(x, batch1, batch2, in_numpy=False)
    return _blended(x, bmm(batch1, batch2), beta, alpha, out)


@dialects
def inverse(x: ArrayLike, /, *, out: Out = None) -> Tensor:
    """The inverse of a matrix, or of each in a stack."""
    return deliver(call(np.linalg.inv, x), out)


@dialects
def pinverse(x: ArrayLike, /, rcond: float = 1e-15) -> Tensor:
    """The pseudo-inverse, which ignores singular values below `rcond` times the largest."""
    return call(np.linalg.pinv, x, rcond)


@dialects
def norm(
    x: ArrayLike,
    /,
    p: float | Literal["fro", "nuc"] | None = "fro",
    axis: Axes | None = None,
    keepdims: bool = False,
    out: Out = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """PyTorch's `norm`: the `p`-norm of the elements as one vector, or with "nuc" a matrix's.

    NumPy's `norm` is `ctensor.linalg.norm`.
    """
    tensor = as_floating(with_dtype(x, dtype))
    axis = tuple(axis) or None if type(axis) is list else axis  # to PyTorch, no axes means all
    if p == "nuc":
        return deliver(call(np.linalg.norm, tensor, p, axis, keepdims), out)
    order = 2 if p is None or p == "fro" else p
    if order == 2:  # from functions that every device has
        magnitudes = abs(tensor) if tensor.dtype.kind == "c" else at_least_single(tensor)
        total = _sum(magnitudes * magnitudes, axis=axis, keepdims=keepdims)
        result = call(np.sqrt, total)
        return deliver(result if tensor.itemsize > 2 else with_dtype(result, tensor.dtype), out)
    return deliver(_vector_norm(tensor, axis=axis, keepdims=keepdims, ord=order), out)


@dialects
def dist(x: ArrayLike, /, other: ArrayLike, p: float = 2) -> Tensor:
    """The `p`-norm of `x - other`."""
    return norm(call(np.subtract, x, other), p)


@dialects
def norm_method(
    self: Tensor,
    /,
    p: float | Literal["fro", "nuc"] | None = "fro",
    axis: Axes | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    *,
    out: Out = None,
) -> Tensor:
    """`ctensor.norm` of this tensor."""
    return norm(self, p, axis, keepdims, out, dtype)
