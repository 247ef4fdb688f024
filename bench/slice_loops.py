"""The Numba peer for statistics of whole slices, on every core."""

import numpy as np
from numba import njit, prange

loop = njit(cache=True, parallel=True)


@loop
def largest_rows(out, starts, columns, features):
    for node in prange(len(out)):
        row = out[node]
        row[:] = -np.inf if starts[node] < starts[node + 1] else 0
        for edge in range(starts[node], starts[node + 1]):
            sent = features[columns[edge]]
            for column in range(len(row)):
                row[column] = max(row[column], sent[column])


@loop
def means_skipping_nan(out, labels, series):
    for place in prange(len(series)):
        sums, counts = np.zeros(out.shape[1]), np.zeros(out.shape[1])
        for step in range(len(labels)):
            value = series[place, step]
            if not np.isnan(value):
                sums[labels[step]] += value
                counts[labels[step]] += 1
        out[place] = sums / counts
