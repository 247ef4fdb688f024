"""Matrix products with a sparse operand."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.convert import as_tensor, copy_of, new
from ctensor._array.dispatch import call
from ctensor._array.tensor import TensorBase, host
from ctensor._array.views import permuted
from ctensor._cpu.sparse.merge import merge
from ctensor._cpu.sparse.transposed import transposed_times_vector
from ctensor._cpu.sparse.with_dense import times_dense
from ctensor._cpu.sparse.with_sparse import times_sparse
from ctensor._indexed.indexed import take
from ctensor.sparse._checks import (
    FrozenStructure,
    cast,
    index_dtype,
    read_dense,
    require_cpu,
    require_same_device,
)
from ctensor.sparse._duplicates import summing_dtype
from ctensor.sparse._tensor import SparseBase, scatter_sum

if TYPE_CHECKING:
    from ctensor._tensor import Tensor
    from ctensor.sparse._formats import CSRTensor

# From this many columns on, `matrix.T @ dense` is faster if the transpose is made first.
COLUMNS_WORTH_TRANSPOSING = 4


class TransposedOperand:
    """What `a.T` is in `a.T @ x`, where nothing but the product sees it."""

    __slots__ = ("matrix",)

    def __init__(self, matrix: CSRTensor) -> None:
        self.matrix = matrix

    def __matmul__(self, other: object) -> object:
        product = self._times_vector(other)
        return self.matrix._transpose() @ other if product is None else product  # type: ignore[operator]

    def dot(self, other: Any) -> object:
        product = self._times_vector(other)
        return self.matrix._transpose().dot(other) if product is None else product

    def _times_vector(self, other: object) -> Tensor | None:
        is_dense = isinstance(other, TensorBase) or type(other) is np.ndarray
        fits = is_dense and other.shape == self.matrix.shape[:1]  # type: ignore[attr-defined]
        return matmul(other, self.matrix) if fits else None


def ready_array(operand: object) -> np.ndarray | None:
    """The memory of a CPU tensor or of a plain ndarray, and None for anything else."""
    if type(operand) is np.ndarray:
        return operand
    return host(operand) if isinstance(operand, TensorBase) and not operand.is_cuda else None


def direct_product(
    matrix: SparseBase, dense: object, out: Any = None, transposed: bool = False
) -> Tensor | None:
    """`matrix @ dense` or `matrix.T @ dense`, or None if anything would need converting first.

    Solvers come here at every step, so it does as little as it can around the kernel.
    """
    operand, target = ready_array(dense), None if out is None else ready_array(out)
    if not matrix._IS_CSR or operand is None or matrix._values.is_cuda:
        return None
    if target is None and out is not None:
        return None
    indptr, indices = structure = matrix._structure
    arrays = host(indptr), host(indices), host(matrix._values), matrix._shape[1], operand
    try:
        if transposed:
            product = transposed_times_vector(*arrays)
        else:
            check_first = out is not None and type(structure) is not FrozenStructure
            product = times_dense(*arrays, target, check_first)
    except IndexError:
        matrix._validate()
        raise
    if product is None:
        return None
    return as_tensor(product) if out is None else out


def matmul(left: Any, right: Any) -> Any:
    """`left @ right`, where at least one is sparse; NotImplemented for a foreign operand."""
    if isinstance(left, SparseBase):
        product = direct_product(left, right)
    else:
        product = direct_product(right, left, transposed=True)
    if product is not None:
        return product
    left, right = (x if isinstance(x, SparseBase) else read_dense(x) for x in (left, right))
    if left is None or right is None:
        return NotImplemented
    require_same_device(left, right)
    if not (0 < left.ndim < 3 and 0 < right.ndim < 3):
        raise ValueError(
            f"a sparse product takes vectors and matrices, not {left.shape} and {right.shape}"
        )
    if left.shape[-1] != right.shape[0]:
        raise ValueError(
            f"cannot multiply shapes {left.shape} and {right.shape}: "
            f"{left.shape[-1]} columns meet {right.shape[0]} rows"
        )
    dtype = np.promote_types(left.dtype, right.dtype)
    if not isinstance(right, SparseBase):
        return cast(left._values_as(dtype)._times(cast(right, product_dtype(dtype))), dtype)
    if isinstance(left, SparseBase):
        require_cpu(left, "a product of two sparse tensors")
        for operand in left, right:
            operand._require_matrix("a product of two sparse tensors")
        first, second = (operand._values_as(dtype).to_csr() for operand in (left, right))
        return csr_times_csr(first, second)
    # x @ A is (A.T @ x.T).T
    product = reverse_axes(transposed_product(right, copy_of(reverse_axes(left))))
    return product if product.is_contiguous() else copy_of(product)


def adjoint_product(matrix: CSRTensor, dense: Tensor) -> Tensor:
    """The conjugate transpose of `matrix` times `dense`."""
    if dense.ndim > 2 or dense.shape[:1] != matrix.shape[:1]:
        raise ValueError(
            f"cannot multiply the transpose of shape {matrix.shape} by shape {dense.shape}"
        )
    if matrix.dtype.kind == "c":
        conjugate = call(np.conjugate, dense) if dense.dtype.kind == "c" else dense
        return call(np.conjugate, transposed_product(matrix, conjugate))
    product = direct_product(matrix, dense, transposed=True)
    return transposed_product(matrix, dense) if product is None else product


def transposed_product(sparse: SparseBase, dense: Tensor) -> Tensor:
    """`sparse.T @ dense`, for shapes that fit."""
    require_same_device(sparse, dense)
    dtype = np.promote_types(sparse.dtype, dense.dtype)
    columns = cast(dense, product_dtype(dtype))
    return cast(sparse._values_as(dtype)._times(columns, transposed=True), dtype)


def product_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype in which to compute. Integers wrap to the same result in 64 bits."""
    return np.dtype(np.int64) if dtype.kind in "iu" and dtype.itemsize < 8 else summing_dtype(dtype)


def reverse_axes(dense: Tensor) -> Tensor:
    return permuted(dense, range(dense.ndim)[::-1])


def scattered_product(sparse: SparseBase, dense: Tensor, transposed: bool) -> Tensor:
    """`sparse @ dense`, or `sparse.T @ dense`, by one weighted scatter on any device."""
    coordinates, shape = sparse._coordinates(), sparse.shape
    if transposed:
        coordinates, shape = coordinates[::-1], shape[::-1]
    product = new((*shape[:-1], *dense.shape[1:]), dense.dtype, dense.device, zeroed=True)
    weights = cast(sparse._values, dense.dtype)
    if not sparse.nnz:
        return product
    if sparse.ndim == 2:
        scatter_sum(product, coordinates[:1], dense, source=coordinates[1], weights=weights)
    else:
        first = new((sparse.nnz,), np.int32, dense.device, zeroed=True)
        scatter_sum(product[None], (first,), dense, source=coordinates[0], weights=weights)
    return product


def kernel_arrays(matrix: CSRTensor, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    indptr, indices = matrix._structure
    return host(indptr), host(indices), np.ascontiguousarray(host(matrix._values), dtype)


def csr_times_dense(matrix: CSRTensor, dense: Tensor, transposed: bool) -> Tensor:
    if transposed and dense.ndim == 2 and not 0 < dense.shape[1] < COLUMNS_WORTH_TRANSPOSING:
        matrix, transposed = matrix._transpose(summed=False), False
    indptr, indices, values = kernel_arrays(matrix, dense.dtype)
    indices = np.ascontiguousarray(indices, np.promote_types(indices.dtype, np.int32))
    arrays, operand = (indptr, indices, values, matrix.shape[1]), host(dense)
    with matrix._explaining_bad_indices():
        if not transposed:
            return as_tensor(times_dense(*arrays, np.ascontiguousarray(operand), None, False))
        vectors = np.ascontiguousarray(np.atleast_2d(operand.T))
        products = [as_tensor(transposed_times_vector(*arrays, vector)) for vector in vectors]
    return products[0] if dense.ndim == 1 else call(np.stack, products, axis=1)


def rows_times_dense(rows: SparseBase, dense: Tensor, transposed: bool) -> Tensor:
    """The product of a 2-D RowTensor, through a dense product of the rows that it stores."""
    (indices,) = rows._coordinates()
    values = cast(rows._values, dense.dtype)
    if transposed:
        return call(np.matmul, reverse_axes(values), take(dense, indices, axis=0))
    product = new((rows.shape[0], *dense.shape[1:]), dense.dtype, dense.device, zeroed=True)
    scatter_sum(product, (indices,), call(np.matmul, values, dense))
    return product


def csr_times_csr(left: CSRTensor, right: CSRTensor) -> CSRTensor:
    """The product of matrices of one dtype. It reads, and checks, only the rows that it needs."""
    dtype = product_dtype(left.dtype)
    operands = kernel_arrays(left, dtype), kernel_arrays(right, dtype)
    with left._explaining_bad_indices(), right._explaining_bad_indices():
        return result_of(left, right, times_sparse(*operands, right.shape[1]))


def merge_csr(left: CSRTensor, right: CSRTensor, ufunc: np.ufunc) -> CSRTensor:
    """Add, subtract or multiply matrices of one dtype."""
    dtype = product_dtype(left.dtype)
    offsets = max(left._structure[0].dtype, right._structure[0].dtype)

    def attempt(first: CSRTensor, second: CSRTensor) -> tuple[np.ndarray, ...] | None:
        operands = kernel_arrays(first, dtype), kernel_arrays(second, dtype)
        with first._explaining_bad_indices(), second._explaining_bad_indices():
            return merge(
                *operands, first.shape[1], ufunc, index_dtype(offsets, first.nnz + second.nnz)
            )

    parts = attempt(left, right) or attempt(
        *(matrix if matrix._is_canonical() else matrix.coalesce() for matrix in (left, right))
    )
    if parts is None:
        raise IndexError("an index array changed during the call")
    return result_of(left, right, parts)


def result_of(left: CSRTensor, right: CSRTensor, parts: tuple[np.ndarray, ...]) -> CSRTensor:
    """A kernel's arrays as a matrix, in the dtypes of its operands."""
    indptr, indices, values = map(as_tensor, parts)
    offsets, cols = (
        max(a.dtype, b.dtype) for a, b in zip(left._structure, right._structure, strict=True)
    )
    structure = cast(indptr, index_dtype(offsets, len(indices))), cast(indices, cols)
    return left._of(structure, cast(values, left.dtype), (left.shape[0], right.shape[1]))
