"""Matrix products with a sparse operand."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.calling.out import deliver
from ctensor._array.convert import as_tensor, copy_of, new
from ctensor._array.dispatch import call
from ctensor._array.tensor import TensorBase, host
from ctensor._array.views import reversed_axes
from ctensor._cpu.backend import HOST
from ctensor._indexed.gather import take
from ctensor.sparse._checks import (
    FrozenStructure,
    cast,
    index_dtype,
    read_dense,
    require_cpu,
    require_same_device,
)
from ctensor.sparse._duplicates import summing_dtype, total_dtype
from ctensor.sparse._tensor import SparseBase, scatter_sum

if TYPE_CHECKING:
    from ctensor._tensor import Tensor
    from ctensor.sparse._formats import CSRTensor

SHORT_SUM = 128  # terms that single precision adds to within 1e-5


def ready_array(operand: object) -> np.ndarray | None:
    """The memory of a CPU tensor or of a plain ndarray, and None for anything else."""
    if type(operand) is np.ndarray:
        return operand
    return host(operand) if isinstance(operand, TensorBase) and not operand.is_cuda else None


def direct_product(
    matrix: Any, dense: object, out: Any = None, transposed: bool = False
) -> Tensor | None:
    """`matrix @ dense` or `matrix.T @ dense`, for CSR on the CPU and operands of a kernel's dtype.

    For anything else it returns None. Solvers come here at every step, so it converts nothing.
    """
    operand, target = ready_array(dense), None if out is None else ready_array(out)
    if operand is None or (target is None and out is not None) or not matrix._IS_CSR:
        return None
    values, kept = matrix._values, matrix._kept
    if kept is None or kept[0] is not values:  # another thread may have replaced them meanwhile
        if values.is_cuda:
            return None
        trusted = type(matrix._structure) is FrozenStructure
        matrix._kept = kept = values, HOST.csr_multiplier(matrix._arrays(), trusted)
    try:
        product = kept[1].times(operand, transposed != matrix._transposed, target)
    except IndexError:
        matrix._validate()
        raise
    if product is None:
        return None
    if out is None:
        return as_tensor(product)
    return out if product is target else deliver(as_tensor(product), out)


def matmul(left: Any, right: Any) -> Any:
    """`left @ right`, where at least one is sparse; NotImplemented for a foreign operand."""
    product = None
    if isinstance(left, SparseBase):
        product = direct_product(left, right)
    elif getattr(left, "ndim", None) == 1:
        product = direct_product(right, left, transposed=True)
    if product is not None:
        return product
    if not isinstance(left, SparseBase):
        left = read_dense(left)
    elif not isinstance(right, SparseBase):
        right = read_dense(right)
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
        return csr_times_csr(left._values_as(dtype).to_csr(), right._values_as(dtype).to_csr())
    # x @ A is (A.T @ x.T).T
    product = reversed_axes(transposed_product(right, copy_of(reversed_axes(left))))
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


def scattered_product(sparse: SparseBase, dense: Tensor, transposed: bool) -> Tensor:
    """`sparse @ dense`, or `sparse.T @ dense`, by one weighted scatter on any device."""
    coordinates, shape = sparse._coordinates(), sparse.shape
    if transposed:
        coordinates, shape = coordinates[::-1], shape[::-1]
    product = new((*shape[:-1], *dense.shape[1:]), dense.dtype, dense.device, zeroed=True)
    weights = cast(sparse._values, dense.dtype)
    if not len(weights):
        return product
    if sparse.ndim == 2:
        scatter_sum(product, coordinates[:1], dense, source=coordinates[1], weights=weights)
    else:
        first = new((len(weights),), np.int32, dense.device, zeroed=True)
        scatter_sum(product[None], (first,), dense, source=coordinates[0], weights=weights)
    return product


def rows_times_dense(rows: SparseBase, dense: Tensor, transposed: bool) -> Tensor:
    """The product of a 2-D RowTensor, through a dense product of the rows that it stores."""
    (indices,) = rows._coordinates()
    values = cast(rows._values, dense.dtype)
    if transposed:
        return dense_product(reversed_axes(values), take(dense, indices, axis=0))
    product = new((rows.shape[0], *dense.shape[1:]), dense.dtype, dense.device, zeroed=True)
    scatter_sum(product, (indices,), dense_product(values, dense))
    return product


def dense_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` in one dtype. Long sums, which BLAS adds in turn, take double precision."""
    dtype = total_dtype(left.dtype) if len(right) > SHORT_SUM else left.dtype
    return cast(call(np.matmul, cast(left, dtype), cast(right, dtype)), left.dtype)


def csr_times_csr(left: CSRTensor, right: CSRTensor) -> CSRTensor:
    """The product of matrices of one dtype. It reads, and checks, only the rows that it needs."""
    return result_of(
        left, right, run_on_both(HOST.csr_times_csr, left, right, product_dtype(left.dtype))
    )


def merge_csr(left: CSRTensor, right: CSRTensor, ufunc: np.ufunc) -> CSRTensor:
    """Add, subtract or multiply matrices of one dtype."""
    offsets = max(left._structure[0].dtype, right._structure[0].dtype)
    options = ufunc, product_dtype(left.dtype), index_dtype(offsets, left.nnz + right.nnz)
    # The merge itself finds out whether the rows are sorted, and they nearly always are.
    parts = run_on_both(HOST.csr_merge, left, right, *options)
    if parts is None:
        first, second = (m if m._is_canonical() else m.coalesce() for m in (left, right))
        parts = run_on_both(HOST.csr_merge, first, second, *options)
    if parts is None:
        raise IndexError("an index array changed during the call")
    return result_of(left, right, parts)


def run_on_both(
    kernel: Callable[..., Any], left: CSRTensor, right: CSRTensor, *options: Any
) -> Any:
    try:
        return left._run(kernel, right._arrays(), *options)
    except IndexError:
        right._validate()
        raise


def result_of(left: CSRTensor, right: CSRTensor, parts: tuple[np.ndarray, ...]) -> CSRTensor:
    """A kernel's arrays as a matrix, in the dtypes of its operands."""
    indptr, indices, values = map(as_tensor, parts)
    offsets = max(left._structure[0].dtype, right._structure[0].dtype)
    cols = max(left._structure[1].dtype, right._structure[1].dtype)
    structure = cast(indptr, index_dtype(offsets, len(indices))), cast(indices, cols)
    return left._of(structure, cast(values, left.dtype), (left.shape[0], right.shape[1]))
