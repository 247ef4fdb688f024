"""The Numba peer of the N rows: loops on every core, over edges sorted beforehand by node."""

import numpy as np
from numba import njit, prange

loop = njit(cache=True, parallel=True, fastmath=True)


@loop
def attend(out, starts, order, source, scores, features):
    heads, width = features.shape[1:]
    for node in prange(len(out)):
        peaks, totals = np.full(heads, -1e30, np.float32), np.zeros(heads, np.float32)
        for k in range(starts[node], starts[node + 1]):
            for head in range(heads):
                peaks[head] = max(peaks[head], scores[order[k], head])
        out[node] = 0
        for k in range(starts[node], starts[node + 1]):
            for head in range(heads):
                weight = np.exp(scores[order[k], head] - peaks[head])
                totals[head] += weight
                for column in range(width):
                    out[node, head, column] += weight * features[source[k], head, column]
        if starts[node] < starts[node + 1]:
            for head in range(heads):
                for column in range(width):
                    out[node, head, column] /= totals[head]


@loop
def dots(out, a, i, b, j):
    for k in prange(len(i)):
        total = np.float32(0)
        for column in range(a.shape[1]):
            total += a[i[k], column] * b[j[k], column]
        out[k] = total
