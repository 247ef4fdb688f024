"""Exchange with SciPy, which is imported only here and only when needed."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from ctensor.sparse._checks import require_cpu
from ctensor.sparse._coo import COOTensor
from ctensor.sparse._csr import CSRTensor
from ctensor.sparse._tensor import SparseBase


def scipy_sparse() -> Any:
    try:
        return importlib.import_module("scipy.sparse")
    except ImportError as error:
        raise ImportError("this conversion needs SciPy: pip install scipy") from error


def from_scipy(matrix: Any) -> CSRTensor | COOTensor:
    """A SciPy sparse array or matrix as a tensor.

    CSR gives a CSRTensor that shares all three arrays, and COO a COOTensor that shares the values.
    The other formats are copied into a CSRTensor, or into a COOTensor if they have one dimension.
    """
    if not scipy_sparse().issparse(matrix):
        raise TypeError(f"expected a SciPy sparse array or matrix, not {type(matrix).__name__}")
    if matrix.format == "coo" or matrix.ndim != 2:
        entries = matrix.tocoo(copy=False)
        coordinates = entries.coords if hasattr(entries, "coords") else (entries.row, entries.col)
        return COOTensor(np.stack(coordinates).T, entries.data, entries.shape)
    if matrix.format == "csc":
        # SciPy's own conversion trusts the indices.
        return compressed(matrix, matrix.shape[::-1]).T
    return compressed(matrix.tocsr(copy=False), matrix.shape)


def compressed(matrix: Any, shape: tuple[int, ...]) -> CSRTensor:
    # SciPy allows spare room after the last entry.
    used = slice(max(int(matrix.indptr[-1]), 0))
    return CSRTensor(matrix.indptr, matrix.indices[used], matrix.data[used], shape)


def to_scipy(sparse: SparseBase) -> Any:
    require_cpu(sparse, "to_scipy")
    module = scipy_sparse()
    if sparse.dtype.itemsize == 2 and sparse.dtype.kind not in "iu":
        raise TypeError(f"SciPy has no sparse arrays of {sparse.dtype}; call astype('float32')")
    if not isinstance(sparse, CSRTensor):
        entries = sparse.to_coo()
        coordinates = tuple(axis.numpy() for axis in entries._coordinates())
        return module.coo_array((entries.values.numpy(), coordinates), shape=sparse.shape)
    # SciPy sorts and merges entries in place when it merely reads them, so it may share only a
    # matrix on which that has nothing to do.
    shared = sparse._is_canonical()
    if not shared:
        sparse._validate()
    parts = (sparse.values.numpy(), sparse.indices.numpy(), sparse.indptr.numpy())
    return module.csr_array(parts, shape=sparse.shape, copy=not shared)
