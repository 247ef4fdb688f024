"""Matrix products, and the linear algebra that PyTorch keeps at the top level."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.convert import as_tensor
from ctensor._base.dispatch import call, is_sparse
from ctensor._ops.calling.arguments import named_operand
from ctensor._ops.calling.dialect import any_dialect
from ctensor._ops.calling.lifting import (
    at_least_single,
    at_top_level,
    deliver,
    floating,
    lifted,
    lifted_any,
    with_dtype,
)

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

dot = lifted(np.dot)
vdot = lifted(np.vdot)
inner = lifted(np.inner)
outer = ger = lifted(np.outer)
kron = lifted(np.kron)
cross = lifted(np.cross)
trace = lifted(np.trace)
tensordot = lifted(np.tensordot, plural=True)
det = at_top_level(lifted(np.linalg.det))
slogdet = at_top_level(lifted_any(np.linalg.slogdet))
matrix_power = at_top_level(lifted(np.linalg.matrix_power))


def einsum(*operands: Any, **options: Any) -> Tensor:
    """`numpy.einsum` for tensors. After the subscripts, PyTorch's list of operands works too."""
    if len(operands) == 2 and isinstance(operands[0], str) and "," in operands[0]:
        operands = (operands[0], *operands[1]) if type(operands[1]) in (list, tuple) else operands
    return call(np.einsum, *operands, **options)


def _product(name: str, a: Any, b: Any, ndims: tuple[int, int], out: Any) -> Tensor:
    # A sparse operand has a shape too, and multiplies through its own operators.
    a, b = (x if is_sparse(x) else as_tensor(x) for x in (a, b))
    if (len(a.shape), len(b.shape)) != ndims or a.shape[:-2] != b.shape[:-2]:
        raise ValueError(
            f"{name} multiplies a {ndims[0]}-D by a {ndims[1]}-D tensor and does not broadcast, "
            f"but the shapes are {a.shape} and {b.shape}; matmul takes any"
        )
    return deliver(a @ b, out)


@named_operand
def mm(a: Any, /, mat2: Any, *, out: Any = None) -> Tensor:
    """The product of two matrices."""
    return _product("mm", a, mat2, (2, 2), out)


@named_operand
def bmm(a: Any, /, mat2: Any, *, out: Any = None) -> Tensor:
    """The products of two equally long stacks of matrices."""
    return _product("bmm", a, mat2, (3, 3), out)


@named_operand
def mv(a: Any, /, vec: Any, *, out: Any = None) -> Tensor:
    """The product of a matrix and a vector."""
    return _product("mv", a, vec, (2, 1), out)


def _blended(x: Any, product: Tensor, beta: Any, alpha: Any, out: Any) -> Tensor:
    if beta == 0:  # as in BLAS, x is then not read, so its NaNs do not spread
        return call(np.multiply, product, alpha, out=out)
    return call(np.add, as_tensor(x) * beta, product * alpha, out=out)


def addmm(
    x: Any, /, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1, out: Any = None
) -> Tensor:
    """`beta * x + alpha * mm(mat1, mat2)`."""
    return _blended(x, mm(mat1, mat2), beta, alpha, out)


def addmv(
    x: Any, /, mat: Any, vec: Any, *, beta: Any = 1, alpha: Any = 1, out: Any = None
) -> Tensor:
    """`beta * x + alpha * mv(mat, vec)`."""
    return _blended(x, mv(mat, vec), beta, alpha, out)


def baddbmm(
    x: Any, /, batch1: Any, batch2: Any, *, beta: Any = 1, alpha: Any = 1, out: Any = None
) -> Tensor:
    """`beta * x + alpha * bmm(batch1, batch2)`."""
    return _blended(x, bmm(batch1, batch2), beta, alpha, out)


@named_operand
def inverse(x: Any, /, *, out: Any = None) -> Tensor:
    """The inverse of a matrix, or of each in a stack."""
    return deliver(call(np.linalg.inv, x), out)


def pinverse(x: Any, /, rcond: float = 1e-15) -> Tensor:
    """The pseudo-inverse, which ignores singular values below `rcond` times the largest."""
    return call(np.linalg.pinv, x, rcond)


@any_dialect
def norm(
    x: Any,
    /,
    p: Any = "fro",
    axis: Any = None,
    keepdims: bool = False,
    out: Any = None,
    dtype: Any = None,
) -> Tensor:
    """PyTorch's `norm`: the `p`-norm of the elements as one vector, or with "nuc" a matrix's.

    NumPy's `norm` is `ctensor.linalg.norm`.
    """
    tensor = floating(with_dtype(x, dtype))
    axis = tuple(axis) if type(axis) is list else axis
    if p == "nuc":
        return deliver(call(np.linalg.norm, tensor, p, axis, keepdims), out)
    order = 2 if p is None or p == "fro" else p
    if order == 2:  # from functions that every device has
        magnitudes = abs(tensor) if tensor.dtype.kind == "c" else at_least_single(tensor)
        total = call(np.sum, magnitudes * magnitudes, axis=axis, keepdims=keepdims)
        result = call(np.sqrt, total)
        return deliver(result if tensor.itemsize > 2 else with_dtype(result, tensor.dtype), out)
    return deliver(
        call(np.linalg.vector_norm, tensor, axis=axis, keepdims=keepdims, ord=order), out
    )


def dist(x: Any, /, other: Any, p: Any = 2) -> Tensor:
    """The `p`-norm of `x - other`."""
    return norm(call(np.subtract, x, other), p)
