"""The serial Numba peer: the plain serial loops that a user would write, with no bounds checks."""

import numpy as np
from numba import njit

loop = njit(cache=True, nogil=True)


@loop
def add(target, index, values):
    for k in range(len(index)):
        target[index[k]] += values[k]


@loop
def maximum(target, index, values):
    for k in range(len(index)):
        target[index[k]] = max(target[index[k]], values[k])


@loop
def add_rows(target, index, values):
    for k in range(len(index)):
        row = index[k]
        for column in range(values.shape[1]):
            target[row, column] += values[k, column]


@loop
def add_pairs(target, i, j, values):
    for k in range(len(i)):
        target[i[k], j[k]] += values[k]


@loop
def add_messages(target, destination, source, weights, features):
    for k in range(len(destination)):
        row, other, weight = destination[k], source[k], weights[k]
        for column in range(features.shape[1]):
            target[row, column] += weight * features[other, column]


@loop
def take(out, table, index):
    for k in range(len(index)):
        out[k] = table[index[k]]


@loop
def take_rows(out, table, index):
    for k in range(len(index)):
        row = index[k]
        for column in range(table.shape[1]):
            out[k, column] = table[row, column]


@loop
def take_pairs(out, table, i, j):
    for k in range(len(i)):
        out[k] = table[i[k], j[k]]


@loop
def take_down_columns(out, table, index):
    for row in range(index.shape[0]):
        for column in range(index.shape[1]):
            out[row, column] = table[index[row, column], column]


@loop
def compress(out, values, mask):
    kept = 0
    for k in range(len(mask)):
        if mask[k]:
            out[kept] = values[k]
            kept += 1


@loop
def copy(out, source):
    for place in np.ndindex(out.shape):
        out[place] = source[place]


@loop
def summarize(index, values, size):
    """Each group's count, sum, sum of squares, lowest and highest value."""
    state = np.zeros((size, 5))
    state[:, 3], state[:, 4] = np.inf, -np.inf
    for k in range(len(index)):
        group, value = index[k], values[k]
        state[group, 0] += 1
        state[group, 1] += value
        state[group, 2] += value * value
        state[group, 3] = min(state[group, 3], value)
        state[group, 4] = max(state[group, 4], value)
    return state


@loop
def statistics(index, values, size):
    """Mean, variance, minimum and maximum in one pass, by the cheap sum-of-squares formula."""
    state = summarize(index, values, size)
    mean = state[:, 1] / state[:, 0]
    return mean, state[:, 2] / state[:, 0] - mean * mean, state[:, 3], state[:, 4]


@loop
def argmax(index, values, size):
    best, place = np.full(size, -np.inf), np.full(size, -1)
    for k in range(len(index)):
        group = index[k]
        if values[k] > best[group]:
            best[group], place[group] = values[k], k
    return best, place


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
