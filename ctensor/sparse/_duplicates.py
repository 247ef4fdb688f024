"""Sorts entries and sums the duplicates among them, always in the order in which they came."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.convert import as_tensor, copy_of, new
from ctensor._array.dispatch import call
from ctensor._array.tensor import host
from ctensor._array.views import permuted
from ctensor._cpu.backend import HOST
from ctensor._indexed.plan import Plan
from ctensor._indexed.scatter import scatter_into
from ctensor.sparse._checks import cast, index_dtype

if TYPE_CHECKING:
    from ctensor._cpu.backend import SlotMap
    from ctensor._tensor import Tensor

# Sorting by row costs memory for every row, so it is for tensors with no more rows than this.
ROWS_PER_ENTRY = 4
MAX_EXTENT = 2**32 - 1  # the most rows or columns that the kernel sorts


def summing_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype in which to add values of `dtype`; the total is then cast back."""
    if dtype.kind == "b":
        return np.dtype(np.int64)
    return np.dtype(np.float32) if dtype.kind not in "iu" and dtype.itemsize == 2 else dtype


def total_dtype(dtype: np.dtype) -> np.dtype:
    """As `summing_dtype`, for a plain loop: floats add up in double precision."""
    dtype = summing_dtype(dtype)
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


def sort_pairs(
    rows: np.ndarray, cols: np.ndarray, shape: tuple[int, ...]
) -> tuple[SlotMap, np.ndarray, np.ndarray]:
    """The slot map, the indptr and the indices of the CSR matrix that has these entries."""
    if shape[1] <= MAX_EXTENT:
        slots, indptr, indices = HOST.sort_pairs(rows, cols, shape[0], shape[1])
    else:
        used, ranks = np.unique(cols, return_inverse=True)
        if len(used) and not 0 <= used[0] <= used[-1] < shape[1]:
            raise IndexError("an index is out of bounds")
        slots, indptr, indices = HOST.sort_pairs(rows, ranks, shape[0], len(used))
        indices = used[indices]
    return slots, indptr.astype(index_dtype(rows.dtype, len(indices)), copy=False), indices


def sum_into_slots(slots: SlotMap, values: np.ndarray, sums: np.ndarray) -> None:
    """Overwrite `sums`, through temporaries only where the kernel cannot take an array as it is."""
    dtype = summing_dtype(sums.dtype)
    direct = sums.dtype == dtype and sums.flags.c_contiguous
    if direct and not np.may_share_memory(values, sums):
        slots.sum(values, sums)
    else:
        staged = np.empty(len(sums), dtype)
        slots.sum(values, staged)
        sums[...] = staged.astype(sums.dtype, copy=False)


def compress(
    rows: Tensor, cols: Tensor, values: Tensor, shape: tuple[int, ...]
) -> tuple[Tensor, Tensor, Tensor]:
    """The indptr, the sorted indices and the summed values of these triplets."""
    if shape[1] <= MAX_EXTENT:
        terms = host(cast(values, summing_dtype(values.dtype)))
        offsets, columns, totals = map(
            as_tensor, HOST.sum_triplets(host(rows), host(cols), terms, shape[0], shape[1])
        )
        offsets = cast(offsets, index_dtype(rows.dtype, len(columns)))
        return offsets, columns, cast(totals, values.dtype)
    slots, indptr, indices = sort_pairs(host(rows), host(cols), shape)
    sums = new((len(indices),), values.dtype)
    sum_into_slots(slots, host(values), host(sums))
    return as_tensor(indptr), as_tensor(indices), sums


def sum_duplicates(
    indices: Tensor, values: Tensor, shape: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """The sorted, distinct `indices`, (n,) or (n, ndim), and the sum of the values at each."""
    if not len(indices):
        return copy_of(indices), copy_of(values)
    is_matrix = indices.shape[1:] == (2,) and values.ndim == 1 and not values.is_cuda
    if is_matrix and shape[0] <= min(ROWS_PER_ENTRY * len(values), MAX_EXTENT):
        indptr, cols, sums = compress(indices[:, 0], indices[:, 1], values, shape)
        rows = HOST.csr_rows((host(indptr), host(cols), host(sums), shape[1]), indices.dtype)
        return stack_coordinates([rows, host(cols)]), sums
    plan = Plan.from_keys(indices)
    keys, dtype = as_tensor(plan.keys), summing_dtype(values.dtype)
    sums = new((len(keys), *values.shape[1:]), total_dtype(dtype), values.device, zeroed=True)
    scatter_into(sums, plan, cast(values, dtype), summation="serial")
    return copy_of(keys, indices.dtype), cast(cast(sums, dtype), values.dtype)


def stack_coordinates(coordinates: Any) -> Tensor:
    """One array per axis as COO indices, laid out so that each axis stays contiguous."""
    return permuted(as_tensor(call(np.stack, list(coordinates))), (1, 0))
