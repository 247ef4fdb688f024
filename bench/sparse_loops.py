"""The Numba peer of the sparse rows: plain serial loops with no bounds checks."""

import numpy as np

from bench.loops import loop


@loop
def triplets_to_csr(indptr, indices, sums, rows, cols, values):
    """A counting sort by row, then an insertion sort of each row. Returns the distinct entries."""
    ends = np.zeros(len(indptr), np.int64)
    for row in rows:
        ends[row + 1] += 1
    ends = np.cumsum(ends)
    for k in range(len(rows)):
        place = ends[rows[k]]
        indices[place], sums[place] = cols[k], values[k]
        ends[rows[k]] += 1
    indptr[0] = start = kept = 0
    for row in range(len(indptr) - 1):
        for k in range(start + 1, ends[row]):
            col, value, hole = indices[k], sums[k], k
            while hole > start and indices[hole - 1] > col:
                indices[hole], sums[hole] = indices[hole - 1], sums[hole - 1]
                hole -= 1
            indices[hole], sums[hole] = col, value
        for k in range(start, ends[row]):
            if k > start and indices[k] == indices[kept - 1]:
                sums[kept - 1] += sums[k]
            else:
                indices[kept], sums[kept] = indices[k], sums[k]
                kept += 1
        start, indptr[row + 1] = ends[row], kept
    return kept


@loop
def sum_into_slots(sums, slots, values):
    sums[:] = 0
    for k in range(len(slots)):
        sums[slots[k]] += values[k]


@loop
def times_vector(out, indptr, indices, values, vector):
    for row in range(len(out)):
        total = 0.0
        for k in range(indptr[row], indptr[row + 1]):
            total += values[k] * vector[indices[k]]
        out[row] = total


@loop
def times_matrix(out, indptr, indices, values, matrix):
    for row in range(len(out)):
        out[row] = 0
        for k in range(indptr[row], indptr[row + 1]):
            value, other = values[k], indices[k]
            for column in range(matrix.shape[1]):
                out[row, column] += value * matrix[other, column]
