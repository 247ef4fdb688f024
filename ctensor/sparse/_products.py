"""Matrix products with a sparse operand."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.convert import as_tensor, copy_of, new
from ctensor._base.dispatch import call
from ctensor._base.indexed import take
from ctensor._base.tensor import host
from ctensor._base.views import permuted
from ctensor._cpu.sparse.with_dense import times_dense
from ctensor._cpu.sparse.with_sparse import combine
from ctensor.sparse._checks import cast, index_dtype, read_dense, require_cpu, require_same_device
from ctensor.sparse._duplicates import summing_dtype
from ctensor.sparse._tensor import SparseBase, scatter_sum

if TYPE_CHECKING:
    from ctensor._tensor import Tensor
    from ctensor.sparse._formats import CSRTensor

# A product of CSR matrices keeps a dense row of scratch. Past this, unused columns are cut out.
COLUMNS_PER_ENTRY = 8


def matmul(left: Any, right: Any) -> Any:
    """`left @ right`, where at least one is sparse; NotImplemented for a foreign operand."""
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
            operand._validate()
        first, second = (operand._values_as(dtype).to_csr() for operand in (left, right))
        return combine_csr("matmul", first, second)
    # x @ A is (A.T @ x.T).T, and A.T needs no sorting when its entries are scattered.
    columns = copy_of(reverse_axes(left), product_dtype(dtype))
    product = reverse_axes(right._values_as(dtype)._times(columns, transposed=True))
    return cast(product, dtype) if product.is_contiguous() else copy_of(product, dtype)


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
    arrays, operand = kernel_arrays(matrix, dense.dtype), np.ascontiguousarray(host(dense))
    with matrix._explaining_bad_indices():
        return as_tensor(times_dense(*arrays, matrix.shape[1], operand, transposed))


def rows_times_dense(rows: SparseBase, dense: Tensor, transposed: bool) -> Tensor:
    """The product of a 2-D RowTensor, through a dense product of the rows that it stores."""
    (indices,) = rows._coordinates()
    values = cast(rows._values, dense.dtype)
    if transposed:
        return call(np.matmul, reverse_axes(values), take(dense, indices, axis=0))
    product = new((rows.shape[0], *dense.shape[1:]), dense.dtype, dense.device, zeroed=True)
    scatter_sum(product, (indices,), call(np.matmul, values, dense))
    return product


def combine_csr(operation: str, left: CSRTensor, right: CSRTensor) -> CSRTensor:
    """The "add", "multiply" or "matmul" of valid matrices of one dtype."""
    dtype = product_dtype(left.dtype)
    right_indptr, cols, right_values = kernel_arrays(right, dtype)
    width, used = right.shape[1], None
    if operation == "matmul" and width > COLUMNS_PER_ENTRY * right.nnz:
        used, cols = np.unique(cols, return_inverse=True)
        width = len(used)
    indptr, indices, values = combine(
        operation, kernel_arrays(left, dtype), (right_indptr, cols, right_values), width
    )
    offsets_dtype = index_dtype(max(left.indptr.dtype, right.indptr.dtype), len(indices))
    cols_dtype = max(left.indices.dtype, right.indices.dtype)
    structure = (
        cast(as_tensor(indptr), offsets_dtype),
        cast(as_tensor(indices if used is None else used[indices]), cols_dtype),
    )
    return left._of(structure, cast(as_tensor(values), left.dtype), (left.shape[0], right.shape[1]))
