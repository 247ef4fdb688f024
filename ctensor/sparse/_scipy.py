"""SciPy's sparse arrays as tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctensor.sparse._checks import scipy_sparse
from ctensor.sparse._formats import COOTensor, CSRTensor


def from_scipy(matrix: Any) -> CSRTensor | COOTensor:
    """A SciPy sparse array or matrix as a tensor.

    Coalesced CSR gives a CSRTensor that shares all three arrays, and COO a COOTensor that shares
    the values. All else is copied into a CSRTensor, or into a COOTensor if it has one dimension.
    """
    if not scipy_sparse().issparse(matrix):
        raise TypeError(f"expected a SciPy sparse array or matrix, not {type(matrix).__name__}")
    if matrix.format == "coo" or matrix.ndim != 2:
        entries = matrix.tocoo(copy=False)
        coordinates = entries.coords if hasattr(entries, "coords") else (entries.row, entries.col)
        return COOTensor(np.stack(coordinates).T, entries.data, entries.shape)
    if matrix.format == "csc":
        # SciPy's own conversion trusts the indices.
        return compressed(matrix, matrix.shape[::-1]).T.to_csr()
    tensor = compressed(matrix.tocsr(copy=False), matrix.shape)
    # SciPy sorts and merges entries in place when it merely reads them.
    return tensor if matrix.format != "csr" or tensor._is_canonical() else tensor.copy()


def compressed(matrix: Any, shape: tuple[int, ...]) -> CSRTensor:
    # SciPy allows spare room after the last entry.
    used = slice(max(int(matrix.indptr[-1]), 0))
    return CSRTensor(matrix.indptr, matrix.indices[used], matrix.data[used], shape)
